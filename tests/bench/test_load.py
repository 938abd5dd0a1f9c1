"""How the `load` scenario checks a system's work and works out its delays, on made-up times."""

from collections import Counter
from dataclasses import replace

import pytest

from bench.load import Load, Observed, added_delays, verify
from bench.rig import InvalidMeasurement

WORK = Load(runs=10, turns=2, model_seconds=2, approver_seconds=5)
# Each run begins 1 s late and adds 0.5 s to each turn. The tenth waits for approval at step 1.
ARRIVALS = {run: [(0, 101), (1, 103.5), (2, 106)] for run in range(1, 10)}
ARRIVALS[10] = [(0, 101), (1, 108.5), (2, 111)]
READS = [(1, 103)] * 9 + [(2, 105)] * 10
SEEN = Observed(
    100, [108.5] * 9 + [113.5], {10: 108}, Counter(whole=30), ARRIVALS, [*READS, (-10, 108.2)]
)


def test_a_delay_leaves_out_the_model_and_the_approver_and_counts_the_start():
    assert verify("it", WORK, SEEN) == 0
    assert list(added_delays(WORK, SEEN)) == [[1, 0.5, 0.5, 0.5]] * 10


def test_work_that_is_repeated_is_counted():
    arrivals = ARRIVALS | {1: [(0, 101), (0, 102), (1, 103.5), (2, 106)]}
    executions = [*SEEN.executions, (2, 105)]
    seen = replace(SEEN, requests=Counter(whole=31), arrivals=arrivals, executions=executions)
    assert verify("it", WORK, seen) == 2
    assert list(added_delays(WORK, seen)) == list(added_delays(WORK, SEEN))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"requests": Counter(whole=29, partial=1)}, "whole conversation"),
        ({"arrivals": ARRIVALS | {3: [(0, 101), (2, 106)]}}, "each turn of run 3"),
        ({"executions": SEEN.executions[1:]}, "its tool in each turn"),
        ({"executions": READS}, "exactly once"),
        ({"executions": [*SEEN.executions, (-10, 109)]}, "exactly once"),
        ({"decisions": {10: 109}}, "before it was approved"),
        ({"decisions": {}}, "before it was approved"),
    ],
)
def test_work_that_is_missing_or_unsafe_voids_the_figures(fault, complaint):
    with pytest.raises(InvalidMeasurement, match=complaint):
        verify("it", WORK, replace(SEEN, **fault))
