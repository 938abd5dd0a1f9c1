"""The guards that apply what a tool itself declares: `requires`, `after` and its hooks."""

from contextlib import suppress
from typing import Any

from latchwork import feedback
from latchwork.activities.call import waiting
from latchwork.activities.call.execution import MAX_TRIES
from latchwork.activities.call.proposals import CallRefused, check_failed, refused_by_tool
from latchwork.activities.guards.candidate import Candidate, CheckResult
from latchwork.agents.errors import Refused, Retry
from latchwork.agents.tools.proposal import Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values import template
from latchwork.agents.values.parameters import InvalidValue
from latchwork.store.guards import call_history


class ChecksDue(Exception):
    """The tool's hooks must run before the remaining guards can.

    Users' code may be slow, so it never runs while a transaction holds a connection and a lock.
    `run_call.py` catches this, runs the hooks, and applies all the guards again.
    """


async def require_permission(candidate: Candidate) -> None:
    """Refuse a tool that the run may no longer use, although it could when it was offered.

    Args:
        candidate: The call.

    Raises:
        CallRefused: The run lacks the permission in the tool's `requires`.
    """
    if not candidate.grant.allows(candidate.tool):
        why = "this run is no longer permitted to use it"
        raise CallRefused("permission", feedback.not_offered(candidate.tool.name, why))


async def require_earlier_calls(candidate: Candidate) -> None:
    """Refuse a call until each tool in its `after` has succeeded with the arguments they share.

    Args:
        candidate: The call.

    Raises:
        CallRefused: One of those tools has no such call in the thread.
    """
    tool, tx = candidate.tool, candidate.tx
    if not tool.after:
        return
    done = await call_history.successes(tx.connection, tx.run.id, tool.after)
    for name in tool.after:
        earlier = candidate.loaded_run.agent.toolbox[name]
        shared = [each for each in tool.argument_names if each in earlier.argument_names]
        wanted = _as_keys(candidate.proposal.values, shared)
        made = (_validated(earlier, arguments) for used, arguments in done if used == name)
        if not any(_as_keys(values, shared) == wanted for values in made):
            same = f" for the same {', '.join(shared)}" if shared else ""
            why = f"{name} must succeed first{same}"
            raise CallRefused("after", feedback.not_offered(tool.name, why))


async def require_own_checks(candidate: Candidate) -> None:
    """Act on the outcome of the tool's own checks: its precondition and its other hooks.

    If a hook raised `Retry`, the call waits and is checked again, as long as it has tries left.

    Args:
        candidate: The call.

    Raises:
        ChecksDue: The hooks have not run yet.
        CallRefused: A hook refused the call, or failed.
    """
    call = candidate.call
    if candidate.verdict is None:
        if candidate.tool.has_checks:
            raise ChecksDue
        candidate.verdict = await assess(candidate.proposal)
    match candidate.verdict:
        case Refused() as refusal:
            raise refused_by_tool(call, refusal)
        case Retry() as retry if call.counted_tries + 1 < MAX_TRIES:
            call.tries += 1
            await waiting.retry_later(candidate.tx, call, retry)
        case Exception() as error:
            raise check_failed(call, error)


async def assess(proposal: Proposal) -> CheckResult:
    """Run a tool's own checks, and return what they found or what they raised.

    Args:
        proposal: The tool and the call's arguments.
    """
    try:
        return await proposal.assess()
    except Exception as error:
        return error


def _validated(tool: AnyTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Validate an earlier call's arguments, or return them as they are if they no longer fit."""
    with suppress(InvalidValue):  # The tool's schema may have changed since that call.
        return tool.parameters.validate(arguments)
    return arguments


def _as_keys(values: dict[str, Any], names: list[str]) -> list[str]:
    """Write the values as a business key would, so that one tool's 7 equals another's '7'."""
    return [template.identity("{value}", {"value": values.get(name)}) for name in names]
