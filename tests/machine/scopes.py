"""What each walk covers."""

import os
from itertools import product

from latchwork.machine.call import CallState, CallStatus, Effect
from tests.machine.walk import Scope

# Adds messages and late faults to every walk, which then take minutes.
FULL = os.environ.get("WALK") == "full"

READ = (Effect.READ, CallStatus.CLEARED)
WRITE = (Effect.WRITE, CallStatus.CLEARED)
GATED_WRITE = (Effect.WRITE, CallStatus.PROPOSED)
IRREVERSIBLE = (Effect.IRREVERSIBLE, CallStatus.PROPOSED)
INVENTED = (Effect.READ, CallStatus.REFUSED)
KINDS = (READ, WRITE, GATED_WRITE, IRREVERSIBLE, INVENTED)
# No tool makes this call. It needs no check, like a read or a write, and can do all that they can.
UNGATED = (Effect.IRREVERSIBLE, CallStatus.CLEARED)


def turns(size, kinds, resources):
    calls = [
        CallState(effect.value, effect, status, resource)
        for resource in resources
        for effect, status in kinds
    ]
    return list(product(calls, repeat=size))


_EVERY_STATUS = frozenset(CallStatus)
# To the machine one result is like another.
_ONE_RESULT = _EVERY_STATUS - {CallStatus.FAILED, CallStatus.REFUSED, CallStatus.UNCONFIRMED}

ONE_CALL = Scope(
    turns=[(), *turns(1, KINDS, ["a"])],
    ceilings=[{}, {"steps": 1}, {"tool_calls": 0}, {"tool:irreversible": 0}],
    delays=True,
)
ONE_ROW = Scope(
    turns=turns(1, KINDS, ["a"]),
    ceilings=[{}],
    statuses=_EVERY_STATUS - {CallStatus.FAILED, CallStatus.UNCONFIRMED, CallStatus.PENDING},
    messages=FULL,
    late_faults=FULL,
)
# Timers, `start_at` and callbacks, for a mutation that needs no approval.
ONE_WAITING_ROW = Scope(
    turns=turns(1, [UNGATED], ["a"]),
    ceilings=[{}],
    statuses=_ONE_RESULT - {CallStatus.PROPOSED, CallStatus.AWAITING},
    delays=True,
    messages=FULL,
    late_faults=FULL,
)
TWO_CALLS = Scope(
    turns=turns(2, KINDS, ["a", "b", None]),
    ceilings=[{}, {"tool_calls": 0}, {"tool_calls": 1}, {"tool:irreversible": 1}],
    statuses=_ONE_RESULT,
    edits=("a", "b"),
    messages=FULL,
    late_faults=FULL,
)
# The machine asks only whether a call has its result, waits for a person or must follow another. So
# these two kinds stand for all, and a call that awaits a person for one that is blocked.
THREE_CALLS = Scope(
    turns=turns(3, [IRREVERSIBLE, UNGATED], ["a", "b", "c", None]),
    ceilings=[{}, *({"tool_calls": room} for room in range(3))],
    statuses=_ONE_RESULT - {CallStatus.BLOCKED, CallStatus.PENDING},
    messages=FULL,
    late_faults=FULL,
)
