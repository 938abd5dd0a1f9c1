"""Take each guard out of the machine's source, and see the walk catch it for the right reason."""

import inspect
from dataclasses import replace

import pytest

from latchwork.machine import advance, call, poll, schedule
from tests.machine import referee
from tests.machine.referee import Broken
from tests.machine.rows import WithRows
from tests.machine.scopes import (
    IRREVERSIBLE,
    ONE_CALL,
    ONE_ROW,
    ONE_WAITING_ROW,
    TWO_CALLS,
    WRITE,
    turns,
)
from tests.machine.walk import AnyAnswer, walk

ONE = AnyAnswer(ONE_CALL)
TWO = AnyAnswer(replace(TWO_CALLS, turns=turns(2, [WRITE, IRREVERSIBLE], ["a", "b", None])))
ROWS = WithRows(replace(ONE_ROW, turns=turns(1, [IRREVERSIBLE], ["a"]), messages=True))
WAITS = WithRows(ONE_WAITING_ROW)


def taken_for_cleared(status):
    return f"CallStatus.CLEARED if call.status == {status!r} else call.status"


# The promise, a walk, the function, its guard, and what is left without it.
MUTANTS = {
    "a proposed call skips its gates": (
        (referee.APPROVED, ONE),
        (schedule._move_calls, "_COMMAND_FOR[call.status]", "Start"),
    ),
    "an edit counts as an approval": (
        (referee.APPROVED, ONE),
        (advance._update_call, "call.status", taken_for_cleared("proposed")),
    ),
    "stale facts are ignored": (
        (referee.APPROVED, ONE),
        (advance._update_call, "call.status", taken_for_cleared("awaiting")),
    ),
    "a busy call is started again": (
        (referee.ONCE, ONE),
        (schedule._may_move, "call.occupation is not WorkState.IDLE", "False"),
    ),
    "an unknown outcome is retried": (
        (referee.ONCE, ONE),
        (advance._update_call, "call.status", taken_for_cleared("unknown")),
    ),
    "mutations overtake": (
        (referee.ORDER, TWO),
        (schedule._may_move, "may_start_after(call, run.calls[:position])", "True"),
    ),
    "no resource counts as another": (
        (referee.ORDER, TWO),
        (call._on_other_resources, "None not in (one.resource, other.resource)", "True"),
    ),
    "an edited resource is forgotten": (
        (referee.ORDER, TWO),
        (advance._update_call, "resource=call.resource,", ""),
    ),
    "the model is asked before every result is in": (
        (referee.RESULT, ONE),
        (schedule._decide, "all(call.settled for call in run.calls)", "True"),
    ),
    "a doubt counts as a result": (
        (referee.RESULT, ONE),
        (call.has_result, "effect is not Effect.IRREVERSIBLE", "True"),
    ),
    "a cancel answers a call that is still running": (
        (referee.RESULT, ONE),
        (schedule._close, "_has_work_under_way(run)", "False"),
    ),
    "no ceiling on steps": (
        (referee.CEILING, ONE),
        (schedule._decide, 'run.reached("steps")', "None"),
    ),
    "no ceiling on calls": (
        (referee.CEILING, ONE),
        (schedule._move_calls, '"tool_calls", f"tool:{call.tool}"', 'f"tool:{call.tool}",'),
    ),
    "calls are not counted": (
        (referee.CEILING, TWO),
        (schedule._move_calls, "run.count(*counters)", "run"),
    ),
    "no ceiling per tool": (
        (referee.CEILING, ONE),
        (schedule._move_calls, 'f"tool:{call.tool}"', ""),
    ),
    "calls start in a halted run": (
        (referee.STOPPED, ONE),
        (schedule._may_move, "current_halt(run)", "False"),
    ),
    "calls start beside a doubt": (
        (referee.STOPPED, TWO),
        (schedule._may_move, "current_halt(run)", "run.halt"),
    ),
    "calls start after a cancel": (
        (referee.STOPPED, ONE),
        (schedule._may_move, "if run.cancelling", "if False"),
    ),
    "a cancel does not wait for a retry": (
        (referee.SETTLES, ONE),
        (schedule._has_work_under_way, "call.status is CallStatus.STARTED", "False"),
    ),
    "any call's halt cuts the settling short": (
        (referee.SETTLES, TWO),
        (advance._call_moved, "not run.cancelling", "True"),
    ),
    "a run parks while it works": (
        (referee.PARKED, ONE),
        (schedule._poll, "not _has_work_under_way(run)", "True"),
    ),
    "a signal during a poll is dropped": (
        (referee.WAKES, ONE),
        (advance._woken, "woken=True", "woken=not run.looking"),
    ),
    "a person who is quicker than the report is missed": (
        (referee.WAKES, TWO),
        (advance._call_moved, "replace(run, woken=True)", "run"),
    ),
    "continuing as new drops a poll": (
        (referee.WAKES, ONE),
        (advance._began, "or run.looking", ""),
    ),
    "a message gets no reply": (
        (referee.WAKES, ONE),
        (advance._polled, "if result.asked", "if False"),
    ),
    "no alarm is set": (
        (referee.WAKES, ONE),
        (advance._polled, "[SetAlarm(result.alarm_in)]", "[]"),
    ),
    "a call never wakes from its sleep": (
        (referee.ENDS, ONE),
        (advance._slept, "run.with_call(event.position, occupation=WorkState.IDLE)", "run"),
    ),
    "a resume does not raise the ceilings": (
        (referee.PARKED, ONE),
        (advance._polled, "ceilings=result.ceilings,", ""),
    ),
    "a poll misses a decision": (
        (referee.WAKES, ROWS),
        (poll.conclude, "if not call.waits_for_person", "if False"),
    ),
    "a poll parks in spite of a decision": (
        (referee.WAKES, ROWS),
        (poll.conclude, "goes_on or cancelled", "cancelled"),
    ),
    "a poll parks in spite of a cancel": (
        (referee.WAKES, ROWS),
        (poll.conclude, "or cancelled or", "or"),
    ),
    "a poll parks in spite of a resume": (
        (referee.WAKES, ROWS),
        (poll.conclude, " or rows.resumes > command.resumes", ""),
    ),
    "a poll misses a message": (
        (referee.WAKES, ROWS),
        (poll.conclude, "rows.has_message", "False"),
    ),
    "a poll parks a run that works": (
        (referee.PARKED, ROWS),
        (poll.conclude, "command.park and ", ""),
    ),
    "a halted run replies to a message": (
        (referee.STOPPED, ROWS),
        (poll.conclude, "command.halt or ", ""),
    ),
    "a run is shown as waiting after an expiry": (
        (referee.PARKED, ROWS),
        (poll.conclude, "if goes_on and", "if False and"),
    ),
    "a halted run is shown as waiting": (
        (referee.PARKED, ROWS),
        (poll._parked_status, "if command.halt", "if False"),
    ),
    "a run outlives its lifetime": (
        (referee.PARKED, ROWS),
        (poll.conclude, "rows.status_age >= rows.lifetime", "False"),
    ),
    "an expiry has no alarm": (
        (referee.WAKES, ROWS),
        (poll._next_alarm, "list(rows.deadlines)", "[]"),
    ),
    "a halted run has no alarm": (
        (referee.WAKES, ROWS),
        (poll._next_alarm, "if parked and", "if False and"),
    ),
    "a blocked call is not polled": (
        (referee.WAKES, ROWS),
        (poll._next_alarm, "call.status is CallStatus.BLOCKED", "False"),
    ),
    "a cancel does not wait for a pending call": (
        (referee.SETTLES, ONE),
        (schedule._close, " or _pending(run)", ""),
    ),
    "a cancelled run misses its callback": (
        (referee.WAKES, ONE),
        (schedule._poll, " and not (waiting := _pending(run))", ""),
    ),
    "a delayed run takes a turn": (
        (referee.STOPPED, ONE),
        (schedule._decide, "run.delayed or ", ""),
    ),
    "a delayed run has no alarm": (
        (referee.WAKES, WAITS),
        (poll._next_alarm, "alarms.append(rows.starts_in)", "pass"),
    ),
    "a delayed run never starts": (
        (referee.WAKES, WAITS),
        (poll.conclude, "rows.starts_in is None", "False"),
    ),
    "a timer is polled before its time": (
        (referee.WAKES, WAITS),
        (poll._next_alarm, ".difference(rows.timers)", ""),
    ),
    "the alarm is set for the last deadline": (
        (referee.WAKES, ROWS),
        (poll._next_alarm, "min(alarms)", "max(alarms)"),
    ),
}


@pytest.fixture
def mutate(monkeypatch):
    def mutate(function, guard, without):
        source = inspect.getsource(function)
        assert source.count(guard) == 1, f"{function.__name__} has changed: update its mutant."
        scope = dict(function.__globals__)
        exec(source.replace(guard, without), scope)
        monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)

    return mutate


@pytest.mark.parametrize("name", MUTANTS)
def test_the_walk_catches(name, mutate):
    (promise, world), change = MUTANTS[name]
    mutate(*change)
    with pytest.raises(Broken) as raised:
        walk(world)
    assert raised.value.promise == promise, raised.value.__notes__[0]


def test_a_run_that_only_a_cancel_can_end_is_caught(mutate, monkeypatch):
    """No single step is at fault, once the referee lets a run halt for any reason."""
    mutate(advance._polled, ", halt=None", "")
    monkeypatch.setattr(referee.Referee, "_stands", lambda *_: True)
    with pytest.raises(Broken, match=referee.ENDS):
        walk(ONE)


def test_the_rows_show_a_lost_wake_up_without_the_referee(mutate, monkeypatch):
    mutate(advance._woken, "woken=True", "woken=not run.looking")
    monkeypatch.setitem(referee._RULES, referee.Woken, lambda *_: None)
    with pytest.raises(Broken, match=referee.WAKES):
        walk(WithRows(ONE_ROW))
