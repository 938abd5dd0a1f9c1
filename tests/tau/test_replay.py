"""Real GPT-4o conversations, run again over REST. `TAU=all` runs all 100 instead of the sample."""

import asyncio
import json
import os
from dataclasses import dataclass, replace

import pytest

from tests.provider import Fail
from tests.tau.recordings import DATA, MUTATING, Recording, load_recordings

EVERYTHING = os.environ.get("TAU") == "all"
AT_ONCE = 8

SAMPLE = {
    "task8-trial1": "one call made three times, tool errors, and a result as the last message",
    "task12-trial3": "no calls",
    "task26-trial2": "solved, with a reused call id, a tool error and an empty result",
    "task38-trial2": "solved, with text and a call in one message",
    "task4-trial2": "the longest result",
}
OTHER_FORMATS_SAMPLE = ("task26-trial2", "task38-trial2", "task4-trial2")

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
            try:
                return await check(latchwork.client, provider, recording)
            except AssertionError as mismatch:
                mismatch.add_note(f"In {recording.id}")
                raise

    replays = await asyncio.gather(*map(replay, recordings.values()))
    if EVERYTHING:
        with capsys.disabled():
            print(report(replays))


@pytest.mark.usefixtures("clouds")
@pytest.mark.parametrize("route", ["gemini", "bedrock-invoke", "vertex-messages"])
async def test_the_sample_runs_over_each_other_wire_format(latchwork, provider, route):
    recordings = {each.id: each for each in load_recordings() if each.id in OTHER_FORMATS_SAMPLE}
    provider.respond = lambda request: recordings[request.model].reply(request)
    await latchwork.serve(
        *(each.agent(provider.alias(route, deployment=each.id)) for each in recordings.values())
    )

    await asyncio.gather(*(check(latchwork.client, provider, it) for it in recordings.values()))

    assert {request.route for request in provider.requests} == {route}


@pytest.mark.usefixtures("clouds")
async def test_a_conversation_changes_provider_in_mid_thread(latchwork, provider):
    [recording] = [each for each in load_recordings() if each.id == "task26-trial2"]
    routes = ["bedrock-invoke", "vertex-gemini", "azure-responses", "bedrock-responses"]
    turns = sum(message["role"] == "assistant" for message in recording.messages)

    def one_cloud_after_another(request):
        """Each cloud serves a part of the conversation, and is down for the rest."""
        if request.route != routes[request.turn * len(routes) // turns]:
            return Fail(503)
        return replace(recording.reply(request), thinking=f"Turn {request.turn}.")

    provider.respond = one_cloud_after_another
    others = [provider.alias(route, retries=0) for route in routes[1:]]
    await latchwork.serve(recording.agent(provider.alias(routes[0], retries=0, fallbacks=others)))

    replay = await converse(latchwork.client, recording)

    assert {run.status for run in replay.runs} == {"succeeded"}
    assert recording.executed == recording.calls
    answered = [request.route for request in provider.requests if request.answered]
    assert (list(dict.fromkeys(answered)), len(answered)) == (routes, turns)


@dataclass
class Replay:
    recording: Recording
    runs: list
    approvals: list
    warnings: list
    repeats: int = 0
    """Mutations that were refused for having already succeeded."""

    @property
    def halted(self):
        return self.runs[-1].status == "halted"


async def check(client, provider, recording):
    replay = await converse(client, recording)
    if replay.halted and not recording.solved:  # The guard may stop a conversation that failed.
        assert replay.runs[-1].stop.reason == "stuck"
        assert recording.executed == recording.calls[: len(recording.executed)]
        return replay

    assert [run.stop for run in replay.runs if run.status != "succeeded"] == []
    if replay.repeats and not recording.solved:
        skipped = [call[1:] for call in recording.calls if call not in recording.executed]
        assert len(skipped) == replay.repeats
        assert all(call in [each[1:] for each in recording.executed] for call in skipped)
        return replay

    assert recording.executed == recording.calls
    mutations = [call[1:] for call in recording.calls if call[1] in MUTATING]
    assert [(each.tool, each.arguments) for each in replay.approvals] == mutations

    shown = [message.text for message in await client.messages(recording.id)]
    assert shown == recording.said_by("user", "assistant")
    requests = [request for request in provider.requests if request.model == recording.id]
    assert len(requests) == sum(message["role"] == "assistant" for message in recording.messages)
    assert requests[-1].instructions == recording.instructions
    if requests[-1].api != "chat":
        heard = [it for it in requests[-1].messages if it.text not in replay.warnings]
        assert list(map(gist, heard)) == list(map(recorded_gist, recording.messages[:-1]))
        return replay
    sent = [item for item in requests[-1].items if item["content"] not in replay.warnings]
    assert list(map(comparable, sent)) == [
        {key: value for key, value in message.items() if key != "name"}
        for message in recording.messages[:-1]
    ]
    return replay


async def converse(client, recording):
    """One run for each of the customer's messages, with every approval given."""
    replay = Replay(recording, [], [], [])
    for text in recording.said_by("user"):
        run = await client.start(recording.id, text, thread=recording.id)
        while (run := await client.wait(run.id)).status == "waiting":
            [approval] = await client.approvals(run=run.id)
            assert recording.awaits_execution
            replay.approvals.append(await client.approve(approval.id))
        replay.runs.append(run)
        steps = await client.steps(run.id)
        replay.warnings += [s.text for s in steps if (s.kind, s.name) == ("guard", "progress")]
        replay.repeats += sum(step.detail.get("guard") == "repeat" for step in steps)
        if run.status != "succeeded":
            break
    return replay


def comparable(item):
    """A result goes out between an opening and a closing line."""
    if item["role"] != "tool":
        return item
    return item | {"content": "\n".join(item["content"].split("\n")[1:-1])}


def gist(heard):
    """A message's role, text and calls, in a form that is the same for every API."""
    calls = [(name, json.loads(arguments)) for _, name, arguments in heard.calls]
    return heard.role, comparable({"role": heard.role, "content": heard.text})["content"], calls


def recorded_gist(message):
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return message["role"], message["content"] or "", calls


def report(replays):
    lines = [
        f"\n{len(replays)} conversations, {sum(len(each.runs) for each in replays)} runs, "
        f"{sum(len(each.recording.executed) for each in replays)} calls, "
        f"{sum(len(each.approvals) for each in replays)} approvals"
    ]
    for label, solved in (("solved", True), ("failed", False)):
        group = [each for each in replays if each.recording.solved is solved]
        warned = [each.recording.id for each in group if each.warnings]
        halted = [each.recording.id for each in group if each.halted]
        repeats = {each.recording.id: each.repeats for each in group if each.repeats}
        lines.append(f"{len(group)} {label}: warned {warned}, halted {halted}, repeats {repeats}")
    return "\n".join(lines)
