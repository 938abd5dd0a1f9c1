"""A short run of the seeded simulation. `make simulate` runs more seeds, and every mutant."""

import asyncio
import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation import mutants, referee
from simulation.one_seed import open_simulator

ROOT = Path(__file__).parents[2]
# There is one for each promise. A change to any query changes what each seed does, so these are
# mutants that most seeds catch.
QUICK_MUTANTS = [
    "a tool's permission is not required",
    "a rule approves what it declined",
    "a business key is forgotten",
    "a decision wakes nobody",
    "tokens are not limited",
    "tools are told the default tenant",
]


@pytest.fixture(scope="module")
async def simulator(latchwork_stack):
    async with open_simulator(latchwork_stack.database_url) as opened:
        yield opened


async def command(*arguments):
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "simulation", *map(str, arguments)),
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "1"},
        stdout=asyncio.subprocess.PIPE,
    )
    printed, _ = await child.communicate()
    return child.returncode, printed.decode()


async def test_the_first_seeds_keep_every_promise(simulator):
    totals = Counter()
    for seed in range(12):
        outcome = await simulator.simulate(seed)
        assert outcome.violations == {}, f"See `python -m simulation --replay {seed}`."
        totals += outcome.counts
    for what in ("executions", "approvals approved", "waits for a lock in Postgres"):
        assert totals[what], what
    assert len([name for name in totals if name.startswith("faults: ")]) >= 4


async def test_a_seed_gives_the_same_trace_after_other_seeds(simulator):
    first = {seed: await simulator.simulate(seed) for seed in (20, 21, 22)}
    assert first[20].trace != first[21].trace
    for seed in (21, 20, 22):
        again = await simulator.simulate(seed)
        assert again.trace == first[seed].trace
        assert again.evidence.calls == first[seed].evidence.calls
        assert again.evidence.approvals == first[seed].evidence.approvals


async def test_a_failing_seed_replays_exactly_in_another_process(simulator):
    name = "a business key is forgotten"
    seed, violation = await mutants.hunt(simulator, name, range(500))
    with mutants.applied(name):
        trace = (await simulator.simulate(seed)).trace
    status, printed = await command("--replay", seed, "--mutant", name)
    steps, verdict = printed.split("BROKEN: ", 1)
    assert [line.split() for line in steps.splitlines()] == [
        f"{time:.3f} {process} {text}".split() for time, process, text in trace
    ]
    assert status == 1
    assert violation in verdict


@pytest.mark.parametrize("name", QUICK_MUTANTS)
async def test_the_referee_catches_a_mutant_and_not_the_real_code(simulator, name):
    seed, _ = await mutants.hunt(simulator, name, range(500))
    assert (await simulator.simulate(seed)).violations == {}


@pytest.mark.parametrize("name", mutants.MUTANTS)
def test_every_mutant_still_fits_the_source(name):
    with mutants.applied(name):
        pass


async def test_a_campaign_goes_on_from_its_results_and_sums_them(tmp_path):
    results = tmp_path / "results.jsonl"
    earlier = {"seed": 0, "seconds": 1, "counts": {"seeds": 1, "runs": 1000}}
    results.write_text(json.dumps(earlier | {"violations": {referee.ONCE: ["Paid twice."]}}) + "\n")
    status, printed = await command("--seeds", "0:3", "--processes", 2, "--results", results)
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    assert sorted(line["seed"] for line in lines) == [0, 1, 2]
    assert f"{sum(line['counts']['runs'] for line in lines):,}  runs\n" in printed
    assert f"BROKEN in 1  {referee.ONCE}" in printed
    assert f"kept  {referee.APPROVED}" in printed
    assert status == 1
