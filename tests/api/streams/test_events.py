import asyncio
from contextlib import aclosing
from datetime import timedelta

import pytest

from latchwork import Agent, ApiError, Client, Scripted, tool, use
from latchwork.activities.model import streaming
from latchwork.api.streams import hub
from latchwork.steps import read_step
from latchwork.store.queries import event_log
from latchwork.store.runs import deltas
from latchwork.store.transaction import run_transaction
from tests.api.streams.wire import all_of, another_api, key_of, only, text_of, through
from tests.provider import APIS, Say, Stall, Use
from tests.support.plans import plan, until, workflow_of
from tests.support.shop import Shop, refund

ANSWER = "It has shipped.\n\ndata: not an event\r\n\u2028Grüße 🚚"


@pytest.mark.parametrize("wire", APIS)
async def test_text_arrives_while_the_model_is_still_replying(latchwork, provider, api, wire):
    provider.queue(stall := Stall(ANSWER))
    run = await latchwork.start(Agent("desk", provider.alias(wire)), "Where is it?")
    stream = api.stream(run.id)
    early = await through(stream, "text")
    assert (await api.get(run.id)).status == "running"
    stall.release.set()
    events = early + await all_of(stream)

    assert text_of(events) == ANSWER
    steps = only("step", events)
    assert [read_step(dict(step)) for step in steps] == await run.steps()
    [reply] = [step for step in steps if step.kind == "model"]
    assert {event.attempt for event in only("text", events)} == {reply.attempt}
    assert (events[-1].type, events[-1].status, events[-1].output) == ("end", "succeeded", ANSWER)
    history = await (await workflow_of(latchwork, run)).fetch_history()
    assert not any(b"shipped" in event.SerializeToString() for event in history.events)


async def test_a_reply_that_is_over_before_the_first_batch_writes_nothing(
    latchwork, provider, monkeypatch
):
    monkeypatch.setattr(streaming, "FIRST_SECONDS", 600)
    provider.queue("It has shipped.")
    run = await latchwork.run(Agent("desk", provider.alias("chat")), "Where is it?")
    assert run.output == "It has shipped."
    assert await (await latchwork.backend()).pool.fetchval("select count(*) from deltas") == 0


@pytest.mark.parametrize("view", ["full", "user"])
async def test_any_api_resumes_from_any_event(latchwork, provider, api, view, monkeypatch):
    monkeypatch.setattr(event_log, "STEPS_AT_ONCE", 2)
    stalls = [Stall(Say("Looking.", [Use("order_status", {"order": "A"})])), Stall("Shipped.")]
    provider.queue(*stalls)
    agent = Agent("desk", provider.alias("chat"), tools=[Shop().order_status])
    run = await latchwork.start(agent, "Where is it?")
    stream = api.stream(run.id, view=view)
    live = await through(stream, "text")
    await api.send(run.id, "Order A, I mean.")  # A step in the middle of a reply.
    stalls[0].release.set()
    while "Ship" not in text_of(live):
        live += await through(stream, "text")
    stalls[1].release.set()
    live += await all_of(stream)

    ids = [event.id for event in live]
    assert len(set(ids)) == len(ids)
    assert (text_of(live), only("discard", live)) == ("Looking.Shipped.", [])
    path = f"/v1/runs/{run.id}/events?view={view}&after=0"
    async with another_api(latchwork) as other:
        for place, last in enumerate(ids, start=1):
            assert await all_of(other.stream(run.id, after=last, view=view)) == live[place:]
            reply = await other.http.get(path, headers={"Last-Event-ID": last})
            sent = [line[4:] for line in reply.text.split("\n") if line.startswith("id: ")]
            assert (reply.status_code, sent) == (200 if ids[place:] else 204, ids[place:])


async def test_a_stream_stays_open_through_a_wait_and_a_halt(latchwork, api):
    turns = plan(refund(420))
    run = await latchwork.start(Shop().agent, turns, budget={"steps": 1})
    stream = api.stream(run.id)
    waiting = (await through(stream, "pause"))[-1]
    resumed = api.stream(run.id, after=waiting.id)
    await run.approve()
    until_halted = await through(stream, "pause")
    assert await through(resumed, "pause") == until_halted
    await run.cancel()
    end = (await all_of(stream))[-1]
    assert [(each.status, each.reason) for each in (waiting, until_halted[-1], end)] == [
        ("waiting", None),
        ("halted", "budget"),
        ("cancelled", "cancelled"),
    ]


async def test_a_stream_is_refused_before_it_begins(latchwork, api):
    run = await latchwork.run(Agent("desk", Scripted(lambda _: "Hello.")), "Hi")
    stranger = await latchwork.client_for("stranger", "run")
    path = f"/v1/runs/{run.id}/events"
    replies = [
        await api.http.get(path, headers={"Authorization": ""}),
        await stranger.http.get(path),
        await api.http.get("/v1/runs/run_none/events"),
        await api.http.get(path, headers={"Last-Event-ID": "soon"}),
        await api.http.get(path, params={"after": "9" * 30}),
        await api.http.get(path, params={"after": 99}),
        await api.http.get(path, params={"view": "everything"}),
    ]
    assert [reply.status_code for reply in replies] == [401, 404, 404, 422, 422, 422, 422]
    assert "has no event 99" in replies[5].json()["detail"]


async def test_a_key_that_is_replaced_gets_no_more_events(latchwork, api, monkeypatch):
    monkeypatch.setattr(hub, "ACCESS_CHECK_SECONDS", 0)
    owner = await latchwork.client_for("owner", "run")
    run = await latchwork.run(Shop().agent, plan(refund(420)), client=owner)
    async with Client(str(api.http.base_url), key_of(owner)) as leaked:
        stream = leaked.stream(run.id)
        await through(stream, "pause")
        await latchwork.revoke("owner")
        await latchwork.client_for("owner", "run")
        await api.cancel(run.id)
        with pytest.raises(ApiError) as refused:
            await anext(stream)
    assert refused.value.status == 401


async def test_many_streams_share_their_reads(latchwork, api, monkeypatch):
    @tool.write(approval=True)
    def note():
        """Take a note."""

    reading, most, reads, read = 0, 0, 0, event_log.read

    async def counted(*arguments):
        nonlocal reading, most, reads
        reading, reads = reading + 1, reads + 1
        most = max(most, reading)
        try:
            return await read(*arguments)
        finally:
            reading -= 1

    monkeypatch.setattr(event_log, "read", counted)
    agent = Agent("desk", Scripted(lambda t: "Done." if t.results else use("note")), tools=[note])
    run = await latchwork.run(agent, "Go")
    streams = [api.stream(run.id) for _ in range(120)]
    await asyncio.gather(*(through(stream, "pause") for stream in streams))
    reads = 0
    await run.approve()
    first, *others = await asyncio.gather(*map(all_of, streams))
    assert first[-1].status == "succeeded"
    assert all(events == first for events in others)
    assert most <= hub.READS_AT_ONCE
    assert reads < len(streams)


async def test_the_first_text_waits_for_neither_a_batch_nor_a_poll(
    latchwork, provider, monkeypatch
):
    monkeypatch.setattr(streaming, "BATCH_SECONDS", 10**9)
    monkeypatch.setattr(hub, "POLL_SECONDS", 600)
    monkeypatch.setattr(hub, "IDLE_SECONDS", 600)
    pool, may_ask = (await latchwork.backend()).pool, asyncio.Event()
    listeners = """select from pg_stat_activity
                   where datname = current_database() and query ilike 'listen%first_text%'"""

    async def permissions():
        await may_ask.wait()
        return []

    provider.queue(stall := Stall(ANSWER))
    run = await latchwork.start(Agent("desk", provider.alias("chat"), permissions=permissions), "?")
    async with another_api(latchwork) as api, aclosing(api.stream(run.id)) as stream:
        await through(stream, "step")
        await until(lambda: pool.fetch(listeners))
        may_ask.set()
        text = text_of(await through(stream, "text"))
    stall.release.set()

    assert text
    assert ANSWER.startswith(text)


async def test_pieces_share_a_transaction_and_a_locked_run_delays_only_its_own(latchwork, provider):
    provider.queue(*(stalls := [Stall(ANSWER) for _ in range(4)]))
    agent, backend = Agent("desk", provider.alias("chat")), await latchwork.backend()
    ids = [(await latchwork.start(agent, "Where is it?")).id for _ in stalls]
    await asyncio.gather(*(stall.reached.wait() for stall in stalls))
    fences = dict(await backend.pool.fetch("select id, fence from runs"))
    locked, replaced, *others = ids
    fences[replaced] -= timedelta(seconds=1)

    def append(run):
        piece = deltas.append(backend.pool, run, fences[run], 99, f"Of {run}", held=False)
        return asyncio.create_task(piece)

    async with run_transaction(backend.database, locked):
        delayed, *rest = map(append, ids)
        assert await asyncio.gather(*rest) == [None, 99, 99]
        assert not delayed.done()
    assert await delayed == 99
    sql = "select run, text, xmin::text from latchwork.deltas where attempt = 99"
    stored = {run: (text, commit) for run, text, commit in await backend.pool.fetch(sql)}
    for stall in stalls:
        stall.release.set()

    assert {run: text for run, (text, _) in stored.items()} == {
        run: f"Of {run}" for run in (locked, *others)
    }
    assert stored[others[0]][1] == stored[others[1]][1] != stored[locked][1]
