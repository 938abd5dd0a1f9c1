"""Testing a tool and its gates with no server."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from latchwork.agents.call import Call
from latchwork.agents.errors import Refused
from latchwork.agents.hooks import user_code
from latchwork.agents.tools.proposal import Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.arguments import Unrepeatable
from latchwork.agents.values.parameters import InvalidValue
from latchwork.store.rows import new_id
from latchwork.text import jsonable


@dataclass(frozen=True)
class Verdict:
    """What `check_tool` found.

    Attributes:
        outcome: `"runs"` if the call needs no approval, `"auto_approved"` if the rule approves it,
            `"needs_approval"` if a person must, `"refused"` if a hook refuses it, or `"invalid"` if
            the arguments do not fit.
        reason: Why it is refused or invalid.
        summary: The sentence that an approver would read.
        facts: What the precondition returned.
        approvers: The permission that it takes to decide, if a person must.
        resource: The name of the lock that the call would take.
    """

    outcome: Literal["runs", "auto_approved", "needs_approval", "refused", "invalid"]
    reason: str | None = None
    summary: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    approvers: str | None = None
    resource: str | None = None


async def check_tool(
    tool: AnyTool, arguments: Mapping[str, Any], call: Call | None = None
) -> Verdict:
    """Return what a tool's validation and hooks make of a call, without running its body.

    It needs no server, so it knows nothing that depends on a run, such as `after`, `requires` or
    earlier rejections. If a hook raises anything but `Refused`, a run would refuse the call or ask
    a person. Here the exception is raised, for the test to see.

    Args:
        tool: The tool.
        arguments: The arguments, as the model would give them.
        call: What the hooks get as `call`. The default is an empty `Call`.

    Example:
        ```python
        from latchwork import tool
        from latchwork.testing import check_tool

        @tool.irreversible(auto_approve=lambda amount: amount < 100)
        def refund(amount: int) -> str:
            "Refund an amount."
            return "Refunded."

        async def test_the_rule():
            assert (await check_tool(refund, {"amount": 5})).outcome == "auto_approved"
            assert (await check_tool(refund, {"amount": 420})).outcome == "needs_approval"
            assert (await check_tool(refund, {"amount": "lots"})).outcome == "invalid"
        ```
    """
    try:
        proposal = _propose(tool, arguments, call)
        found = await proposal.assess()
    except (InvalidValue, Unrepeatable) as fault:
        return Verdict("invalid", str(fault))
    except Refused as refusal:
        return Verdict("refused", str(refusal))
    if found.rule_error:
        raise found.rule_error
    verdict = Verdict("runs", summary=found.summary, facts=found.facts, resource=proposal.resource)
    if not tool.needs_approval:
        return verdict
    # No earlier calls are counted here, so a limit stops only a call that exceeds it by itself.
    is_within_limits = all(it.admits(it.charge(proposal.offered())[1]) for it in tool.limits)
    if found.rule_approves and is_within_limits:
        return replace(verdict, outcome="auto_approved")
    return replace(verdict, outcome="needs_approval", approvers=found.permission)


async def run_tool(tool: AnyTool, arguments: Mapping[str, Any], call: Call | None = None) -> Any:
    """Validate a call, run the tool's hooks, and then run its body as if the call were approved.

    Args:
        tool: The tool.
        arguments: The arguments, as the model would give them.
        call: What the body and the hooks get as `call`. The default is an empty `Call`.

    Returns:
        What the body returned.

    Raises:
        ValueError: The arguments do not fit the tool.
        Refused: A hook or the body refused the call.
    """
    proposal = _propose(tool, arguments, call)
    await proposal.assess()
    return await user_code.run(tool.bound(proposal.call, proposal.values))


def _propose(tool: AnyTool, arguments: Mapping[str, Any], call: Call | None) -> Proposal:
    tool.check_complete()
    completed = tool.complete({name: jsonable(value) for name, value in arguments.items()})
    proposal = Proposal(tool, completed.values, call or Call())
    key = proposal.call.key or next(iter(proposal.business_keys), new_id("test"))
    return proposal.with_key(key)
