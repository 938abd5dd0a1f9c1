"""What a run does when its provider fails."""

from latchwork import Agent, Scripted
from tests.provider import Cut, Fail, Say, Use


async def test_passing_errors_are_retried_and_a_cut_stream_runs_no_tool(latchwork, provider, shop):
    cut = Cut(Use("start_refund", {"order": "A", "amount": 1}))
    provider.queue(Fail(529), cut, "Hello.")

    run = await latchwork.run(Agent("desk", provider.alias(), tools=shop.tools), "Hi")

    assert (run.output, run.usage.steps, shop.paid) == ("Hello.", 1, [])
    assert [step.status for step in await run.steps("model")] == ["error", "error", "answer"]
    assert len({request.raw for request in provider.requests}) == 1


async def test_retries_are_finite_and_the_run_can_then_be_resumed(latchwork, provider):
    provider.queue(Fail(503), Fail(503), "Hello.")

    run = await latchwork.run(Agent("desk", provider.alias(retries=1)), "Hi")

    assert (run.status, run.stop.reason) == ("halted", "provider_unavailable")
    assert len(provider.requests) == 2
    assert (await run.resume()).output == "Hello."


async def test_a_permanent_error_fails_the_run_at_once_and_frees_its_thread(latchwork, provider):
    agent = Agent("desk", provider.alias("messages"))
    provider.queue(Fail(400, "temperature is out of range"), "Hello.")

    run = await latchwork.run(agent, "Hi", thread="t")

    assert (run.status, run.stop.reason, len(provider.requests)) == ("failed", "model_error", 1)
    assert "temperature is out of range" in run.stop.detail
    assert (await latchwork.run(agent, "Hi again", thread="t")).output == "Hello."


async def test_a_denied_key_halts_the_run_until_it_is_mended(latchwork, provider):
    provider.queue(Fail(401, "invalid key"), "Hello.")

    run = await latchwork.run(Agent("desk", provider.alias()), "Hi")

    assert (run.status, run.stop.reason, len(provider.requests)) == ("halted", "provider_denied", 1)
    assert (await run.resume()).output == "Hello."


async def test_a_reply_that_hits_its_limit_runs_no_tool(latchwork, provider, shop):
    provider.respond = lambda _: Say(
        calls=[Use("start_refund", {"order": "A", "amount": 1})], stop="cut_off"
    )

    run = await latchwork.run(Agent("desk", provider.alias(), tools=shop.tools), "Hi")

    assert (run.status, run.stop.reason, shop.paid) == ("failed", "cut_off", [])


async def test_a_policy_that_raises_fails_the_run_with_its_trace_on_the_step(latchwork):
    run = await latchwork.run(Agent("desk", Scripted(lambda _: 1 / 0)), "Hi")

    assert run.status == "failed"
    assert "ZeroDivisionError" in run.stop.detail
    assert "1 / 0" in (await run.steps("model"))[0].detail["traceback"]
