"""From what the model said to call rows. What cannot be a call is refused here and now."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from latchwork import feedback
from latchwork.activities.attempt import trace_of
from latchwork.activities.standing import Standing
from latchwork.activities.turn.menu import Menu, Offer
from latchwork.agents.builtins import AUTOMATIC
from latchwork.agents.gates import Proposal
from latchwork.agents.parameters import InvalidValue
from latchwork.agents.strategies import approve_plan
from latchwork.machine.call import CallState, CallStatus, Effect
from latchwork.machine.events import CallMoved
from latchwork.store.ledger import Ledger
from latchwork.store.rows import CallRow, new_id
from latchwork.text import MAX_DEPTH, as_text, digest, is_too_deep, jsonable, shorten
from latchwork.transcript import ToolCall

MAX_CALLS = 64
MAX_ARGUMENT_CHARACTERS = 1_000_000
BRIEF_SECONDS = 30


class Unusable(Exception):
    """A call that cannot go ahead, and what the model is told about it."""

    def __init__(self, guard: str, text: str, **evidence: Any) -> None:
        self.guard, self.text, self.evidence = guard, text, evidence

    async def refuse(self, ledger: Ledger, call: CallRow) -> None:
        await ledger.settle(call, CallStatus.REFUSED, self.text, guard=self.guard, **self.evidence)


async def record(
    ledger: Ledger, standing: Standing, menu: Menu, made: Sequence[ToolCall]
) -> list[CallRow]:
    calls = []
    for position, said in enumerate(made):
        call = CallRow(
            run=ledger.run.id,
            turn=ledger.run.turn,
            position=position,
            tool=said.name if said.name in menu.declared else shorten(said.name, 80),
            message=ledger.reserve_message(),
        )
        calls.append(ledger.add(call))
        try:
            offer = _from_menu(menu, said.name)
            call.effect, call.signature = offer.tool.effect, offer.tool.signature
            call.definition = offer.definition
            call.child = new_id("run") if offer.tool.agent else None
            call.arguments = _parse(said, limited=not ledger.run.undoes)
            if not bind(standing, call).tool.gated:
                call.move(CallStatus.CLEARED)
        except Unusable as unusable:
            await unusable.refuse(ledger, call)
    return calls


def _from_menu(menu: Menu, name: str) -> Offer:
    if name in menu.withheld:
        raise Unusable("menu", feedback.not_offered(name, menu.withheld[name]))
    if name not in menu.declared:
        raise Unusable("unknown_tool", feedback.unknown_tool(name, menu.offered))
    return menu.declared[name]


def bind(standing: Standing, call: CallRow) -> Proposal:
    """Match a call with this worker's code, and note on its row what identifies it."""
    tool = standing.agent.toolbox.get(call.tool)
    if (
        not tool
        or call.tool not in (*standing.run.tools, *AUTOMATIC, approve_plan.name)
        or tool.definition.signature != call.signature
    ):
        raise Unusable("tool_changed", feedback.tool_changed(call.tool))
    context = standing.context()
    try:
        proposal = Proposal(tool, tool.parameters.validate(call.arguments), context)
        # Once a call has started, its key and its locks are fixed, whatever is deployed.
        if call.status is not CallStatus.STARTED:
            call.fingerprint = proposal.fingerprint
            call.resource, call.business_key = proposal.resource, proposal.business_key
    except InvalidValue as fault:
        raise Unusable(
            "invalid_arguments", feedback.invalid_arguments(call.tool, str(fault))
        ) from None
    except Exception as error:
        text = feedback.check_failed(call.tool, feedback.describe(error))
        raise Unusable("check_failed", text, traceback=trace_of(error)) from None
    key = call.business_key or digest([call.run, call.turn, call.position])[:32]
    return replace(proposal, call=replace(context, key=key))


def states(standing: Standing, calls: Sequence[CallRow]) -> tuple[CallState, ...]:
    """The calls as the machine knows them. An invented name is content, so it is left out."""
    return tuple(
        CallState(
            tool=call.tool if call.signature else "",
            effect=call.effect,
            status=call.status,
            resource=moved(call).resource,
            brief=_is_brief(standing, call),
        )
        for call in calls
    )


def moved(call: CallRow, retry_in: float | None = None) -> CallMoved:
    # Salted by the run, so that a short name cannot be guessed from one history to the next.
    # Each child is a resource of its own, so that children run side by side.
    name = call.child if call.resource is None else call.resource
    resource = None if name is None else digest([call.run, name])[:12]
    return CallMoved(call.position, call.status, resource, retry_in)


def _is_brief(standing: Standing, call: CallRow) -> bool:
    tool = standing.agent.toolbox.get(call.tool)
    if call.answered or tool is None:
        return call.answered
    quick = tool.timeout <= BRIEF_SECONDS and tool.overflow != "summarise"
    return call.effect is Effect.READ and call.resource is None and not call.child and quick


def _parse(said: ToolCall, *, limited: bool) -> dict[str, Any]:
    """The limit is for models. An undo carries the whole result of its write."""
    try:
        if limited and len(said.arguments) > MAX_ARGUMENT_CHARACTERS:
            raise ValueError(f"they are longer than {MAX_ARGUMENT_CHARACTERS:,} characters")
        parsed = from_json(said.arguments.strip() or "{}", allow_inf_nan=False)
        json.dumps(parsed, allow_nan=False)  # 1e999 is JSON, but reads as infinity.
        if not isinstance(parsed, dict):
            raise ValueError("they are not an object")
        if is_too_deep(parsed):
            raise ValueError(f"they are nested more than {MAX_DEPTH} deep")
    except ValueError as fault:
        text = feedback.invalid_arguments(said.name, f"not usable as JSON ({fault})")
        raise Unusable("invalid_arguments", text, sent=shorten(said.arguments, 2000)) from None
    return {as_text(name): jsonable(value) for name, value in parsed.items()}
