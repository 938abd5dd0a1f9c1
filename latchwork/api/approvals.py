"""Routes for approvals."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from latchwork import views
from latchwork.api.backend import Caller, Services
from latchwork.api.bodies import ExactRoute
from latchwork.api.parameters import Cursor, Filter, Id, Limit
from latchwork.decimals import ExactJson
from latchwork.store import approvals, queries
from latchwork.store.rows import ApprovalStatus

router = APIRouter(tags=["approvals"], route_class=ExactRoute)

Reason = Annotated[str | None, Field(max_length=4000)]


class Consent(BaseModel, extra="forbid"):
    arguments: dict[str, ExactJson] | None = Field(None, description="Replaces all the arguments.")
    reason: Reason = None


class Rejection(BaseModel, extra="forbid"):
    reason: Reason = Field(None, description="The model reads this next.")


@router.get("/approvals")
async def list_approvals(
    caller: Caller,
    backend: Services,
    status: ApprovalStatus | None = None,
    run: Filter = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> views.Page[views.Approval]:
    """Those that the caller may decide and those of its own runs, oldest first."""
    return await queries.approvals(
        backend.pool, caller, {"status": status, "run": run}, cursor, limit
    )


@router.get("/approvals/{id}")
async def get_approval(id: Id, caller: Caller, backend: Services) -> views.Approval:
    return await queries.approval(backend.pool, caller, id)


@router.post("/approvals/{id}/approve")
async def approve(
    id: Id, caller: Caller, backend: Services, body: Consent | None = None
) -> views.Approval:
    """The call starts if its facts still hold. An approval that is not pending gets 409."""
    return await _decide(id, caller, backend, ApprovalStatus.APPROVED, body or Consent())


@router.post("/approvals/{id}/reject")
async def reject(
    id: Id, caller: Caller, backend: Services, body: Rejection | None = None
) -> views.Approval:
    """The model is told, with the reason. Until its call starts, this also withdraws an approval
    that was granted. Any other that is not pending gets 409."""
    return await _decide(id, caller, backend, ApprovalStatus.REJECTED, body or Rejection())


async def _decide(
    id: str, caller: Caller, backend: Services, verdict: ApprovalStatus, body: Consent | Rejection
) -> views.Approval:
    run_id = await approvals.decide(backend.database, caller, id, verdict, **dict(body))
    backend.dispatcher.deliver_soon(run_id)
    return await queries.approval(backend.pool, caller, id)
