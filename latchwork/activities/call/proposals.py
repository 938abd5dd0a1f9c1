"""Turns the tool calls in a reply into rows, and matches those rows with the tools' code.

`record` stores a turn's calls. It refuses at once any call that names no tool on the menu, or whose
arguments do not fit.

To *bind* a call is to validate its arguments with this worker's tool, which gives a `Proposal`.
Each later stage binds the call again, perhaps days later and after a deploy. A mutation's arguments
are completed with their defaults only the first time. From then on they must validate to the same
values, or the call is refused, so that a deploy cannot change what was approved.

`states` and `moved` describe calls to the state machine. What they return goes into Temporal's
history, so it must hold no content.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from latchwork import feedback
from latchwork.activities.context.menu import Menu, Offer
from latchwork.activities.runtime.attempt import format_traceback
from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.agents.definition import ToolDefinition
from latchwork.agents.errors import Refused
from latchwork.agents.strategies import approve_plan
from latchwork.agents.tools import legacy_keys
from latchwork.agents.tools.builtins import AUTOMATIC
from latchwork.agents.tools.proposal import Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values import arguments
from latchwork.agents.values.arguments import Arguments, Unrepeatable
from latchwork.agents.values.parameters import InvalidValue
from latchwork.decimals import exact_numbers, read_json
from latchwork.machine.call import CallState, CallStatus, Effect
from latchwork.machine.events import CallMoved
from latchwork.redaction import mask
from latchwork.store import definitions
from latchwork.store.db.database import Queryable
from latchwork.store.rows import ApprovalStatus, CallRow, new_id
from latchwork.store.runs import approvals
from latchwork.store.transaction import Result, RunTransaction
from latchwork.text import (
    MAX_DEPTH,
    as_text,
    clean,
    digest,
    is_for_the_model,
    is_too_deep,
    jsonable,
    shorten,
)
from latchwork.transcript import ToolCall

MAX_CALLS = 64
"""How many calls one turn may make."""
MAX_ARGUMENT_CHARACTERS = 1_000_000
BRIEF_SECONDS = 30
"""The longest timeout with which a read may run as a local activity."""


class CallRefused(Exception):
    """A call cannot go ahead. The model is told why, and the run goes on.

    Args:
        guard: The name of the check that refused it, which is stored on the call's step.
        text: What the model is told, from `latchwork.feedback`.
        quoted: The part of `text` that a tool wrote. It is marked as data, not instructions.
        evidence: More details for the step, which the model does not see.
    """

    def __init__(self, guard: str, text: str, *, quoted: str = "", **evidence: Any) -> None:
        self.guard, self.result, self.evidence = guard, Result.failure(text, quoted), evidence

    async def refuse(self, tx: RunTransaction, call: CallRow) -> None:
        """Settle a call as refused.

        Args:
            tx: The transaction of the call's run.
            call: The call.
        """
        # An edited call can be refused while its approval is still collecting votes.
        approval = await tx.latest_approval(call) if call.edited else None
        if approval and approval.status is ApprovalStatus.PENDING:
            approvals.close(tx, approval, call, ApprovalStatus.CANCELLED)
        await tx.settle(call, CallStatus.REFUSED, self.result, guard=self.guard, **self.evidence)


class _ToolChanged(Exception):
    """A deploy has changed what a stored call would do. The message says how."""


def check_failed(call: CallRow, error: Exception) -> CallRefused:
    """Return the refusal of a call whose validators or hooks raised an unexpected error.

    Args:
        call: The call.
        error: What was raised.
    """
    text = feedback.check_failed(call.tool, feedback.describe(error))
    return CallRefused(
        "check_failed", text, quoted=quoted_text(error), traceback=format_traceback(error)
    )


def refused_by_tool(call: CallRow, refusal: Refused) -> CallRefused:
    """Return the refusal of a call whose precondition, or built-in body, raised `Refused`.

    Args:
        call: The call.
        refusal: What was raised.
    """
    reason = reason_of(refusal)
    return CallRefused("precondition", feedback.refused(call.tool, reason), quoted=reason)


def reason_of(refusal: Refused) -> str:
    """Return a refusal's reason, cut to the length that a model is shown.

    Args:
        refusal: What a tool raised.
    """
    return shorten(clean(str(refusal)), 2000)


def quoted_text(error: Exception) -> str:
    """Return the description of an error if it quotes the error's message, or else "".

    A message could hold a stranger's words, so the caller marks this text as data.

    Args:
        error: What a tool raised.
    """
    return feedback.describe(error) if is_for_the_model(error) else ""


async def record(
    tx: RunTransaction, loaded_run: LoadedRun, menu: Menu, tool_calls: Sequence[ToolCall]
) -> list[CallRow]:
    """Store a turn's calls, each with a place in the transcript reserved for its result.

    Args:
        tx: The run's transaction, whose `turn` is already the new turn.
        loaded_run: The run, with this worker's code for it.
        menu: The tools that were on offer.
        tool_calls: The calls, as the model or the code wrote them.

    Returns:
        A row for each call. It is `refused` if the call is malformed, `proposed` if its tool needs
        an approval, and otherwise `cleared`.
    """
    calls = []
    for position, tool_call in enumerate(tool_calls):
        call = CallRow(
            run=tx.run.id,
            turn=tx.run.turn,
            position=position,
            tool=tool_call.name if tool_call.name in menu.declared else shorten(tool_call.name, 80),
            message=tx.reserve_message(),
        )
        calls.append(tx.add(call))
        try:
            offer = _from_menu(loaded_run, menu, tool_call.name)
            call.effect, call.signature = offer.tool.effect, offer.tool.signature
            call.definition = offer.definition
            call.child = new_id("run") if offer.tool.agent else None
            # An undo's arguments hold the whole result of its write, so their size has no limit.
            parsed = _parse(tool_call, offer.tool.parameters, limited=not tx.run.undoes)
            # Later stages read the stored arguments, which are masked, so this one does too.
            call.arguments = mask(parsed, loaded_run.pinned.redact)
            if not _bind(loaded_run, call, offer.tool).tool.needs_approval:
                call.move(CallStatus.CLEARED)
        except CallRefused as refusal:
            await refusal.refuse(tx, call)
    return calls


async def rebind(db: Queryable, loaded_run: LoadedRun, call: CallRow) -> Proposal:
    """Bind a stored call to this worker's tool.

    Args:
        db: The database.
        loaded_run: The call's run.
        call: The call. Unless it has started, its resource and its keys are brought up to date. If
            it was edited, its new arguments are completed.

    Raises:
        CallRefused: The call cannot go ahead under this code.
    """
    return _bind(loaded_run, call, (await definitions.get(db, call.definition)).tools[call.tool])


def obstacle(tool: AnyTool | None, call: CallRow, offered: ToolDefinition) -> str | None:
    """Say why a stored call could not go on under a tool, or return None if it could.

    Args:
        tool: The tool of that name in the code that is being checked, if it has one.
        call: The call, which is not changed.
        offered: The tool as the model saw it.
    """
    if tool is None:
        return "the tool was removed"
    try:
        _reload_arguments(tool, call, offered)
    except _ToolChanged as changed:
        return str(changed)
    except Exception as error:
        return f"validating its arguments fails ({feedback.describe(error)})"
    return None


def states(loaded_run: LoadedRun, calls: Sequence[CallRow]) -> tuple[CallState, ...]:
    """Describe a turn's calls to the state machine.

    The name of a tool that was never offered is left out. The model made it up, so it is content.

    Args:
        loaded_run: The run.
        calls: The turn's calls, in order.
    """
    return tuple(
        CallState(
            tool=call.tool if call.signature else "",
            effect=call.effect,
            status=call.status,
            resource=moved(call).resource,
            brief=_is_brief(loaded_run, call),
        )
        for call in calls
    )


def moved(call: CallRow, now: datetime | None = None) -> CallMoved:
    """Return the event that tells the state machine a call's status.

    Args:
        call: The call.
        now: The present time. It is given if this attempt may have put the call to sleep.
    """
    # Each child run counts as a resource of its own, so that children run side by side.
    name = call.child if call.resource is None else call.resource
    # The run's id salts the digest, so that one resource looks different in each run's history.
    resource = None if name is None else digest([call.run, name])[:12]
    sleep = call.seconds_to_sleep(now) if now else None
    return CallMoved(call.position, call.status, resource, sleep)


def _from_menu(loaded_run: LoadedRun, menu: Menu, name: str) -> Offer:
    """Return the offer of a tool, or raise `CallRefused` if it is not on offer in this turn."""
    if why := menu.withheld.get(name):
        tool = loaded_run.agent.toolbox.get(name)
        # The reason may have been written by the tool's `when` hook, and is then marked as data.
        quoted = why if name in menu.unavailable and tool and "when" in tool.hooks else ""
        raise CallRefused("menu", feedback.not_offered(name, why), quoted=quoted)
    if name not in menu.declared:
        raise CallRefused("unknown_tool", feedback.unknown_tool(name, menu.offered))
    return menu.declared[name]


def _parse(tool_call: ToolCall, schema: dict[str, Any], *, limited: bool) -> dict[str, Any]:
    """Parse a call's arguments, or raise `CallRefused` if they are not a usable JSON object."""
    source = tool_call.arguments
    try:
        if limited and len(source) > MAX_ARGUMENT_CHARACTERS:
            raise ValueError(f"they are longer than {MAX_ARGUMENT_CHARACTERS:,} characters")
        parsed = from_json(source.strip() or "{}", allow_inf_nan=False)
        json.dumps(parsed, allow_nan=False)  # 1e999 is valid JSON, but is parsed as infinity.
        if not isinstance(parsed, dict):
            raise ValueError("they are not an object")
        if is_too_deep(parsed):
            raise ValueError(f"they are nested more than {MAX_DEPTH} deep")
    except ValueError as fault:
        text = feedback.invalid_arguments(tool_call.name, f"not usable as JSON ({fault})")
        raise CallRefused("invalid_arguments", text, sent=shorten(source, 2000)) from None
    # The text is parsed a second time, so that a decimal keeps the digits that a float would lose.
    exact = exact_numbers(read_json(source), schema) if parsed else {}
    return {as_text(name): jsonable(value) for name, value in exact.items()}


def _bind(loaded_run: LoadedRun, call: CallRow, offered: ToolDefinition) -> Proposal:
    """Do the work of `rebind`, given the tool as the model saw it."""
    tool = loaded_run.agent.toolbox.get(call.tool)
    if not tool or call.tool not in (*loaded_run.run.tools, *AUTOMATIC, approve_plan.name):
        raise CallRefused("tool_changed", feedback.tool_changed(call.tool))
    context = loaded_run.context()
    try:
        if call.fingerprint is None:  # The call is new, or has just been edited.
            bound = _complete_arguments(loaded_run, tool, call)
        else:
            bound = _reload_arguments(tool, call, offered)
        proposal = Proposal(tool, bound.values, context)
        # Once a call has started, its keys and its locks are fixed, whatever is deployed.
        if call.status is not CallStatus.STARTED:
            _store_identity(call, bound, proposal)
    except _ToolChanged as changed:
        text = feedback.tool_changed(call.tool)
        raise CallRefused("tool_changed", text, why=str(changed)) from None
    except Unrepeatable:
        raise CallRefused("unrepeatable", feedback.unrepeatable(call.tool)) from None
    except InvalidValue as fault:
        text = feedback.invalid_arguments(call.tool, str(fault))
        raise CallRefused("invalid_arguments", text) from None
    except Exception as error:
        raise check_failed(call, error) from None
    return proposal.with_key(call.key or call.own_key)


def _complete_arguments(loaded_run: LoadedRun, tool: AnyTool, call: CallRow) -> Arguments:
    """Validate new or edited arguments, and put their completed form on the call's row."""

    def can_store(default: Any) -> bool:
        return bool(mask(default, loaded_run.pinned.redact) == default)

    if tool.effect is not call.effect:
        raise _ToolChanged(f"the tool is now classed {tool.effect}")
    edit_of = call.defaulted if call.edited else None
    from_code = loaded_run.pinned.graph is not None and not call.edited
    done = tool.complete(
        call.arguments, label=call.label, edit_of=edit_of, can_store=can_store, from_code=from_code
    )
    call.arguments, call.defaulted = done.data, done.defaulted
    return done


def _reload_arguments(tool: AnyTool, call: CallRow, offered: ToolDefinition) -> Arguments:
    """Validate stored arguments again, and raise `_ToolChanged` if their meaning has changed."""
    if (tool.effect, tool.definition.agent) != (call.effect, offered.agent):
        raise _ToolChanged(f"the tool is now classed {tool.effect}, or runs another agent")
    try:
        loaded = arguments.load(tool.parameters, call.arguments, call.defaulted)
    except InvalidValue as fault:
        raise _ToolChanged(f"its arguments no longer fit the tool: {fault}") from None
    if call.effect is Effect.READ or call.fingerprint is None:
        return loaded
    was, now = (each.parameters.get("properties", {}) for each in (offered, tool.definition))
    for name in was.keys() - call.arguments.keys():
        if _default(was[name]) != _default(now.get(name, was[name])):
            raise _ToolChanged(f"the default of {name!r}, which it left out, has changed")
    if call.key_version == 1:
        # A row from an earlier release has no digest of its values, so its fingerprint is compared.
        known = was.keys() | call.arguments.keys()
        values = {name: value for name, value in loaded.values.items() if name in known}
        is_checked = offered.approval and not call.edited
        is_same = not is_checked or legacy_keys.fingerprint(call.tool, values) == call.fingerprint
    else:
        is_same = loaded.digest == call.values_digest
    if not is_same:
        raise _ToolChanged("its arguments now validate to other values")
    return loaded


def _default(schema: Any) -> Any:
    return schema.get("default") if isinstance(schema, dict) else None


def _store_identity(call: CallRow, bound: Arguments, proposal: Proposal) -> None:
    """Put on a call's row its resource, and the keys and digests by which a repeat is found."""
    keys, declared = proposal.business_keys, proposal.tool.key
    call.resource, call.key_namespace = proposal.resource, declared.namespace if declared else None
    call.shared_resource = "resource" in proposal.tool.across_tenants
    call.business_key, call.former_keys = keys[0] if keys else None, keys[1:]
    if call.fingerprint is None or call.key_version == 1:
        call.fingerprint, call.values_digest, call.key_version = bound.fingerprint, bound.digest, 2


def _is_brief(loaded_run: LoadedRun, call: CallRow) -> bool:
    """Return whether a call needs no activity of its own: it is answered, or is a short read.

    A mutation never qualifies, because Temporal can run a local activity twice without a trace.
    """
    tool = loaded_run.agent.toolbox.get(call.tool)
    if call.answered or tool is None:
        return call.answered
    quick = tool.timeout <= BRIEF_SECONDS and tool.overflow != "summarise"
    return call.effect is Effect.READ and call.resource is None and not call.child and quick
