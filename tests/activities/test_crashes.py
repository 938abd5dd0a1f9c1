"""A worker process is killed with a run in each state, and another takes its place."""

import asyncio
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from latchwork import Agent, Budget, Refused, Scripted, tool, use
from latchwork.activities.runtime import attempt, consistency
from latchwork.testing import Harness
from tests.activities import doomed
from tests.support.plans import Hold, follower, plan, until

IN_FLIGHT = ["read", "long_read", "write", "idempotent", "irreversible", "reconciled"]


async def start_doomed_worker(settings, journal):
    names = ["database_url", "temporal_address", "task_queue", "heartbeat_seconds"]
    environment = {f"LATCHWORK_{name.upper()}": str(getattr(settings, name)) for name in names}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", doomed.__name__, journal),
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdin=PIPE,
        stdout=PIPE,
    )


@pytest.fixture(scope="module")
async def aftermath(latchwork_stack, tmp_path_factory):
    """One kill serves every test. By name, what became of each run and how often its work began."""
    journal = tmp_path_factory.mktemp("journal")
    async with Harness.open(latchwork_stack.database_url, latchwork_stack.temporal_address) as it:
        it.settings.heartbeat_seconds = 3
        client = it.client
        worker = await start_doomed_worker(it.settings, journal)
        try:
            assert await worker.stdout.readline() == b"ready\n"
            runs = {"gated": await client.start("follower", plan(use("gated")))}
            await client.wait(runs["gated"].id)
            runs |= {name: await client.start("follower", plan(use(name))) for name in IN_FLIGHT}
            runs["model"] = await client.start("thinker", "Think")
            await until(lambda: all((journal / name).exists() for name in [*IN_FLIGHT, "model"]))
        finally:
            worker.kill()
        assert await worker.wait() == -signal.SIGKILL

        await client.approve((await client.approvals())[0].id)
        await it.serve(*doomed.agents(journal, hang=False))
        found = {}
        for name, run in runs.items():
            found[name] = SimpleNamespace(
                run=await client.wait(run.id),
                told=[step.text for step in await client.steps(run.id) if step.kind == "tool"],
                starts=(journal / name).read_text().splitlines(),
            )
        return found


def test_a_model_call_is_made_again_and_the_lost_one_stays_charged(aftermath):
    model = aftermath["model"]
    assert (model.run.output, model.run.usage.steps, len(model.starts)) == ("model done", 1, 2)
    assert model.run.usage.tokens > 1000  # Far more than so short an exchange takes.


@pytest.mark.parametrize("name", ["read", "long_read"])
def test_a_read_is_repeated(aftermath, name):
    read = aftermath[name]
    assert (read.run.status, read.told, len(read.starts)) == ("succeeded", [f"{name} done"], 2)


def test_a_write_is_not_repeated_and_the_model_is_told_why(aftermath):
    write = aftermath["write"]
    assert (write.run.status, len(write.starts)) == ("succeeded", 1)
    assert "the outcome is unknown" in write.told[0]


def test_an_idempotent_call_is_repeated_with_its_key(aftermath):
    call = aftermath["idempotent"]
    first, second = call.starts
    assert first == second != ""
    assert (call.run.status, call.told) == ("succeeded", ["idempotent done"])


def test_an_irreversible_call_is_not_repeated_and_halts_the_run(aftermath):
    call = aftermath["irreversible"]
    assert (call.run.status, call.run.stop.reason) == ("halted", "unknown_outcome")
    assert len(call.starts) == 1


def test_reconcile_finds_out_what_happened(aftermath):
    call = aftermath["reconciled"]
    assert (call.run.status, call.told) == ("succeeded", ["found in the ledger"])
    assert len(call.starts) == 1


def test_an_approval_given_while_no_worker_lives_is_carried_out_once(aftermath):
    call = aftermath["gated"]
    assert (call.run.status, call.told, len(call.starts)) == ("succeeded", ["gated done"], 1)


async def test_a_reply_that_comes_after_its_retry_halted_the_run_is_unused(latchwork, monkeypatch):
    hold = Hold()

    async def answer(_transcript):
        await hold()
        return "Done."

    # With no heartbeat, Temporal retries, and the first attempt never hears of that.
    monkeypatch.setattr(attempt, "heartbeat_interval", lambda _: 3600)
    latchwork.settings.heartbeat_seconds = 3
    run = await latchwork.run(Agent("slow", Scripted(answer)), "Go.", budget=Budget(tokens=1500))
    assert (run.status, run.stop.reason, hold.reached.is_set()) == ("halted", "budget", True)

    hold.release.set()
    [reply] = await until(lambda: run.steps("model"))

    assert (reply.status, (await latchwork.client.get(run.id)).status) == ("unused", "halted")


async def test_a_call_is_not_started_after_its_retry_halted_the_run(latchwork, monkeypatch):
    hold, checks, paid, given_up = Hold(), [], [], []

    @tool.irreversible(auto_approve=lambda: True)
    async def pay():
        paid.append(1)

    @pay.precondition
    async def is_due():
        checks.append(1)

    async def permissions():
        if hold.reached.is_set():
            raise Refused("The directory is down.")
        if len(checks) == 2:  # Only the transaction that starts the call is left.
            await hold()
        return []

    async def note_failure(*_):
        given_up.append(1)

    monkeypatch.setattr(attempt, "heartbeat_interval", lambda _: 3600)
    monkeypatch.setattr(consistency, "_diagnose", note_failure)
    latchwork.settings.heartbeat_seconds = 3
    run = await latchwork.run(follower(pay, permissions=permissions), plan(use("pay")))
    assert (run.status, run.stop.reason, given_up) == ("halted", "unauthorized", [])

    hold.release.set()
    await until(lambda: given_up or paid)

    assert paid == []
