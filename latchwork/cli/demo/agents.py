"""The demo's app: three of the examples, and three refund agents whose models misbehave."""

from collections.abc import Callable

from latchwork import Agent, Scripted, ScriptedMove, Transcript, use
from latchwork.examples import digest, payables, refunds
from latchwork.examples.scripting import outcomes

__all__ = ["digest", "eager", "inventive", "looping", "payables", "refunds"]


def _refund_at_once(transcript: Transcript) -> ScriptedMove:
    attempt = use("start_refund", order="20117", line=1, amount="50.00")
    attempts = outcomes(transcript, "start_refund")
    if not attempts:
        return attempt
    if not outcomes(transcript, "order_status"):
        return [use("order_status", order="20117"), use("policy_lookup", query="gift card")]
    if len(attempts) == 1:
        return attempt
    return f"I tried twice. {attempts[-1].reason}"


def _invent_a_tool(transcript: Transcript) -> ScriptedMove:
    if not transcript.results:
        return use("track_parcel", order="20119")
    latest = transcript.results[-1]
    if latest.tool == "track_parcel" and "order_status" in latest.text:
        return use("order_status", order="20119")
    return "Order {order} is {status}.".format(**transcript.result("order_status"))


def _never_stop(_: Transcript) -> ScriptedMove:
    return use("order_status", order="20119")


def _refund_agent(name: str, policy: Callable[[Transcript], ScriptedMove]) -> Agent:
    tools = refunds.tools.values()
    return Agent(
        name, Scripted(policy), tools=tools, lifespan=refunds.lifespan, budget=refunds.budget
    )


eager = _refund_agent("eager", _refund_at_once)
inventive = _refund_agent("inventive", _invent_a_tool)
looping = _refund_agent("looping", _never_stop)
