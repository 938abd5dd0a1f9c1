"""Routes for the record of runs: forks, exact requests, exports, the audit log and erasure."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field

from latchwork import gateway, views
from latchwork.activities.context import rebuilding
from latchwork.agents.budget import Budget
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import Cursor, Id, PageSize, StepNumber
from latchwork.store.erasure import erasing
from latchwork.store.errors import Invalid
from latchwork.store.queries import audit_log, export_format, exports, listings
from latchwork.store.runs import forking

router = APIRouter(tags=["record"])

Chain = Annotated[str, Field(max_length=300, pattern=r"^[^\x00-\x1f]+$")]
"""The name of a hash chain in the audit log: a run's id, `key:NAME`, `tool:NAME` or `database`."""


class NewErasure(erasing.ErasureSubject):
    """The run, thread or user to erase, and how to go about it."""

    preview: bool = Field(False, description="Only list what would be erased, or prevents it.")
    cancel: bool = Field(False, description="First cancel the open runs, and wait up to 15 s.")


@router.post("/runs/{id}/fork", status_code=201)
async def fork_run(
    id: Id, caller: Caller, backend: Services, body: forking.Fork | None = None
) -> views.Run:
    """Start a new run that continues from a step of this one. By default it is a dry run.

    The fork starts at the nearest point where every call has its result:

    - At a model's reply, the model is asked for that reply again.
    - At a tool's result, all the results of that turn are kept. If the turn does not have all its
      results, it is taken again.
    - At the end of the run, the answer is kept only if a `message` follows it.

    These rules apply:

    - The fork runs the agent that is deployed now, but gets no tool that its source lacked. A fork
      of a fork does not inherit a changed `model` or `instructions`.
    - It keeps the source's user, metadata, region, untrusted mark and ceilings, and is on no
      thread. Its count of steps continues from the source's, while its tokens, cost and tool calls
      start from zero.
    - Only the source's principal or an admin can fork, and the fork belongs to the caller.
    - A live fork cannot start after a mutation that a dry run only pretended to make.
    - An undo, a child run, and a run of a pipeline or of any strategy but ReAct cannot be forked.
    """
    forked = await forking.fork(
        backend.database, caller, id, body or forking.Fork(), _resolve_model
    )
    backend.dispatcher.deliver_soon(forked)
    return await listings.run(backend.pool, caller, forked)


def _resolve_model(name: str, region: str | None, budget: Budget) -> dict[str, Any]:
    """Return the settings of the model that a fork names, from this process's configuration.

    Raises:
        Invalid: The model is unknown, is not available in the region, or has no known price
            although the budget limits cost.
    """
    try:
        model = gateway.resolve(name)
        reachable = model.in_region(region)
    except gateway.ConfigError as error:
        raise Invalid(str(error)) from None
    for each in (reachable, *reachable.fallbacks):
        if budget.cost is not None and gateway.cost_of(each, gateway.Tokens(1, 1)) is None:
            raise Invalid(
                f"The price of {each.label} is unknown, so the fork's cost ceiling could not hold. "
                "Use an alias that has a `price`, or lift the ceiling in `budget`."
            )
    return model.model_dump(mode="json")


@router.get("/runs/{id}/steps/{number}/request")
async def get_request(
    id: Id, number: StepNumber, caller: Caller, backend: Services
) -> views.SentRequest:
    """Return the exact request that a step sent to the model.

    The request is rebuilt from its stored parts, and checked against its hash. It contains the
    whole thread, so only the principal that started the run or an admin can read it.
    """
    return await rebuilding.sent_request(backend.pool, caller, id, number)


@router.get(
    "/runs/{id}/export",
    response_class=Response,
    responses={200: {"content": {"application/json": {"schema": {"type": "object"}}}}},
)
async def export_run(id: Id, caller: Caller, backend: Services) -> Response:
    """Export everything that is needed to replay a run, including its thread.

    The file's `version` field identifies its format.
    """
    export = await exports.export(backend.database, caller, id)
    # The text is ASCII, so that it cannot control a terminal, and reads the same in any editor.
    text = json.dumps(export_format.encode(export.model_dump(mode="json")), indent=1)
    return Response(text, media_type="application/json")


@router.get("/audit")
async def list_audit_entries(
    chain: Chain, caller: Caller, backend: Services, cursor: Cursor = None, limit: PageSize = 1000
) -> views.Page[views.AuditEntry]:
    """List the entries of one chain of the audit log, in order.

    A caller can read the chain of a run that it may see, and an admin can read any chain. These are
    the chains and their events:

    - A run's id: `run.started`, `.resumed`, `.stopped`, `.erased`, `.copy_erased`;
      `budget.changed`; `approval.approved`, `.vote`, `.rejected`, `.withdrawn`, `.expired`,
      `.stale`, `.cancelled`; `mutation.started` (each try), `.succeeded`, `.failed`, `.refused`,
      `.unknown`, `.postponed`, `.unconfirmed`, `.late_result`, `.overran`, `.released`.
    - `key:NAME`: `key.created`, `.revoked`, `.restored`, and `.vouched` when an outside identity's
      permissions change.
    - `tool:NAME`: `tool.paused`, `.resumed`.
    - `database`: `database.restored`, `.replaced`, `.moved`.
    """
    return await audit_log.entries(backend.pool, caller, chain, cursor or 0, limit)


@router.get("/audit/verify")
async def verify_audit(
    caller: Caller, backend: Services, chain: Chain | None = None, cursor: Chain | None = None
) -> views.Verification:
    """Check the hashes of one audit chain, or of all chains a page at a time. It needs `admin`."""
    return await audit_log.verify(backend.database, caller, only=chain, start=cursor or "")


@router.post("/erasures")
async def erase(wanted: NewErasure, caller: Caller, backend: Services) -> views.Erasure:
    """Permanently erase a run, a thread or a user.

    The same owner's runs that hold a copy of the content are erased too. While one of these runs is
    open or has an irreversible call in doubt, the response is 409 and nothing is erased. In another
    owner's run, only the copy is blanked.
    """
    if wanted.preview:
        return (await erasing.preview(backend.database, caller, wanted)).view(erased=False)
    if wanted.cancel:
        await backend.until_ended(await erasing.cancel_open(backend.database, caller, wanted))
    return (await erasing.erase(backend.database, caller, wanted)).view(erased=True)
