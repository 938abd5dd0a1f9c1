"""Real GPT-4o conversations, run again over REST. `TAU=all` runs all 100 instead of the sample."""

import asyncio
import os

import pytest

from tests.tau.recordings import DATA, MUTATING, load_recordings

EVERYTHING = os.environ.get("TAU") == "all"
AT_ONCE = 8

SAMPLE = {
    "task8-trial1": "one call made three times, tool errors, and a result as the last message",
    "task12-trial3": "no calls",
    "task26-trial2": "solved, with a reused call id, a tool error and an empty result",
    "task38-trial2": "solved, with text and a call in one message",
    "task4-trial2": "the longest result",
}

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="../shared/data/tau-airline is absent")


@pytest.mark.timeout(1800 if EVERYTHING else 180)
async def test_recorded_conversations_run_again(latchwork, provider, capsys):
    recordings = {each.id: each for each in load_recordings() if EVERYTHING or each.id in SAMPLE}
    assert len(recordings) == (100 if EVERYTHING else len(SAMPLE))
    # Some conversations open with the same words, so the model's name tells them apart.
    provider.respond = lambda request: recordings[request.model].reply(request)
    await latchwork.serve(
        *(each.agent(provider.alias("chat", model=each.id)) for each in recordings.values())
    )
    slots = asyncio.Semaphore(AT_ONCE)

    async def replay(recording):
        async with slots:
            runs = await converse(latchwork.client, recording)
            try:
                await compare(latchwork.client, provider, recording, runs)
            except AssertionError as mismatch:
                mismatch.add_note(f"In {recording.id}")
                raise
            return runs

    runs = await asyncio.gather(*map(replay, recordings.values()))
    print(sum(map(len, runs)))


async def converse(client, recording):
    """One run for each of the customer's messages, with every approval given."""
    runs = []
    for text in recording.said_by("user"):
        run = await client.start(recording.id, text, thread=recording.id)
        while (run := await client.wait(run.id)).status == "waiting":
            for approval in await client.approvals(run=run.id):
                await client.approve(approval.id)
        runs.append(run)
        if run.status != "succeeded":
            break
    return runs


async def compare(client, provider, recording, runs):
    assert [run.stop for run in runs if run.status != "succeeded"] == []
    assert recording.executed == recording.calls

    approvals = [
        (approval.tool, approval.arguments, approval.status)
        for run in runs
        for approval in sorted(
            await client.approvals(status=None, run=run.id), key=lambda each: each.turn
        )
    ]
    mutations = [call[1:] for call in recording.calls if call[1] in MUTATING]
    assert approvals == [(*mutation, "approved") for mutation in mutations]

    shown = [message.text for message in await client.messages(recording.id)]
    assert shown == recording.said_by("user", "assistant")

    requests = [request for request in provider.requests if request.model == recording.id]
    assert len(requests) == sum(m["role"] == "assistant" for m in recording.messages)
    assert requests[-1].instructions.startswith(recording.instructions)
    for sent, recorded in zip(requests[-1].items, recording.messages[:-1], strict=True):
        if recorded["role"] == "tool":
            assert sent["tool_call_id"] == recorded["tool_call_id"]
            assert recorded["content"] in sent["content"]
        else:
            assert sent == recorded
