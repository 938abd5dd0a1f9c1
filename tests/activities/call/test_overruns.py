"""A write that outlasts its timeout keeps its lock for as long as it runs."""

import threading

import pytest

from latchwork import ApiError, tool, use
from tests.support.faults import lose_acknowledgement
from tests.support.plans import follower, plan, until_ended


class Wiki:
    """Saving "old" blocks a thread until `finish` is set."""

    def __init__(self, **options):
        self.saved, self.finish = [], threading.Event()
        blocked = []

        @tool.write(resource="page", timeout=0.5, **options)
        def save(text: str):
            if text == "old" and not blocked:
                blocked.append(text)
                self.finish.wait()
            self.saved.append(text)

        self.agent = follower(save)


@pytest.fixture
async def overrun(latchwork, request):
    """A wiki, the run whose write overruns, and a run whose write waits behind it."""
    wiki = Wiki(**getattr(request, "param", {}))
    first = await latchwork.run(wiki.agent, plan(use("save", text="old")))
    second = await latchwork.run(wiki.agent, plan(use("save", text="new")))
    assert (first.status, first.open_calls[0].overrunning) == ("succeeded", True)
    assert (second.status, "past its timeout" in second.open_calls[0].waits_for) == (
        "waiting",
        True,
    )
    yield wiki, first, second
    wiki.finish.set()


async def incidents(latchwork):
    return [(it.status, it.call, it.open) async for it in latchwork.client.incidents()]


@pytest.mark.parametrize("overrun", [{}, {"idempotent": True}], indirect=True)
async def test_the_next_write_waits_until_the_body_has_ended(latchwork, overrun, identical):
    wiki, first, second = overrun
    assert await incidents(latchwork) == [("overrunning", "1.0", True)]

    wiki.finish.set()
    await until_ended(latchwork, second)

    assert wiki.saved[-2:] == ["old", "new"]
    assert await incidents(latchwork) == [("overrunning", "1.0", False)]
    assert (await first.wait()).open_calls == []
    await identical(first, wiki.agent)


async def test_a_retry_whose_commit_lands_unheard_is_recorded_once(latchwork, monkeypatch):
    wiki = Wiki(idempotent=True)
    lost = lose_acknowledgement(monkeypatch, lambda call: call.wait == "retry")

    run = await latchwork.run(wiki.agent, plan(use("save", text="old")))
    wiki.finish.set()

    assert (run.status, len(lost)) == ("succeeded", 1)
    assert [step.name for step in await run.steps("guard")].count("retry") == 1


async def test_a_person_can_release_the_lock(latchwork, overrun, identical):
    wiki, first, second = overrun
    stranger = await latchwork.client_for("stranger", "run")
    for client, call, status in ((stranger, "1.0", 404), (latchwork.client, "2.0", 409)):
        with pytest.raises(ApiError) as refusal:
            await client.release(first.id, call)
        assert refusal.value.status == status

    await latchwork.client.release(first.id, "1.0")
    await until_ended(latchwork, second)

    assert wiki.saved == ["new"]
    last = (await latchwork.client.audit(first.id))[-1]
    assert (last.event, last.actor) == ("mutation.released", "tester")
    await identical(first, wiki.agent)


async def test_the_lock_is_freed_once_its_worker_stops_reporting(latchwork, overrun):
    wiki, first, second = overrun
    with pytest.raises(ApiError, match="still running"):
        await latchwork.client.erase(run=first.id)

    await latchwork.serve(wiki.agent)
    await (await latchwork.backend()).pool.execute("update bodies set alive_until = 'epoch'")
    await until_ended(latchwork, second)

    assert wiki.saved == ["new"]
