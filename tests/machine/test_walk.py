"""Every reachable state keeps the promises in referee.py. `-s` shows how many there are."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest

from latchwork.machine.advance import advance
from latchwork.machine.call import CallState, CallStatus, may_start_after
from latchwork.machine.commands import Start
from latchwork.machine.events import CallMoved, Decided
from latchwork.machine.run import RUN_TRANSITIONS
from latchwork.machine.schedule import MAX_PARALLEL_CALLS
from tests.machine import answers
from tests.machine.referee import must_follow
from tests.machine.rows import WithRows
from tests.machine.scopes import (
    KINDS,
    ONE_CALL,
    ONE_ROW,
    ONE_WAITING_ROW,
    READ,
    THREE_CALLS,
    TWO_CALLS,
    turns,
)
from tests.machine.symmetry import key_of
from tests.machine.walk import AnyAnswer, begin, step, walk

pytestmark = pytest.mark.timeout(900)

EVERY_MIX = turns(3, KINDS, ["a", "b", "c", None])


def states_of(world):
    walked = walk(world)
    print(f"{len(walked.states):,} states, {walked.moves:,} moves")
    return walked.states


def statuses_in(states):
    return {call.status for run, *_ in states for call in run.calls}


def has_open_calls(state):
    return not (state[1].ended or all(call.answered for call in state[1].calls))


@pytest.fixture(scope="module")
def three_calls():
    return states_of(AnyAnswer(THREE_CALLS))


def test_one_call_among_rows_people_and_signals():
    states = states_of(WithRows(ONE_ROW))
    assert {run.phase for run, *_ in states} == set(RUN_TRANSITIONS)
    assert {row.status for *_, rows in states for row in rows.calls} == ONE_ROW.statuses


def test_timers_and_callbacks_among_rows_people_and_signals():
    states = states_of(WithRows(ONE_WAITING_ROW))
    assert {row.status for *_, rows in states for row in rows.calls} == ONE_WAITING_ROW.statuses
    parked = [run for run, *_ in states if run.phase == "waiting"]
    assert any(run.delayed for run in parked)
    assert any(run.cancelling for run in parked)


def test_one_call_under_any_answer():
    states = states_of(AnyAnswer(ONE_CALL))
    assert {run.phase for run, _ in states} == set(RUN_TRANSITIONS)


def test_two_calls_of_every_mix():
    assert statuses_in(states_of(AnyAnswer(TWO_CALLS))) >= TWO_CALLS.statuses


def test_three_calls(three_calls):
    assert statuses_in(three_calls) == THREE_CALLS.statuses


def test_every_mix_of_three_is_ordered_like_one_that_is_walked():
    def order(calls, follows):
        return tuple(follows(calls[j], calls[i]) for i, j in [*pairwise(range(3)), (0, 2)])

    walked = {order(calls, must_follow) for calls in THREE_CALLS.turns}
    assert len(walked) == 2**3
    for calls in EVERY_MIX:
        calls = [replace(call, status=CallStatus.CLEARED) for call in calls]
        assert order(calls, lambda a, b: not may_start_after(a, [b])) == order(calls, must_follow)


def test_random_runs_without_symmetry_meet_only_states_that_were_walked(three_calls):
    walked = {key_of(*state, kinds=False) for state in three_calls}
    scope = replace(THREE_CALLS, statuses=frozenset(CallStatus) - {CallStatus.PENDING})
    chance = random.Random(0)
    for calls in chance.sample(EVERY_MIX, 400):
        state = begin(chance.choice(scope.ceilings))
        path = [Decided(calls=calls)]
        while has_open_calls(state := step(*state, path[-1])):
            assert key_of(*state, kinds=False) in walked, "\n".join(map(str, path))
            events = list(answers.events(state[1], scope))
            # A cancel soon ends a run, and would leave little to see.
            odds = [1 if answers.cancels(event) else 20 for event in events]
            path += chance.choices(events, odds)


def test_only_so_many_calls_run_at_once():
    calls = (CallState("search", *READ),) * (MAX_PARALLEL_CALLS + 2)
    run, commands = advance(begin({})[0], Decided(calls=calls))
    assert commands == [Start(1, position) for position in range(MAX_PARALLEL_CALLS)]
    assert advance(run, CallMoved(3, CallStatus.SUCCEEDED))[1] == [Start(1, MAX_PARALLEL_CALLS)]
