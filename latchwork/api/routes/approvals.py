"""Routes that list, approve and reject approvals, and download their attachments."""

from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Response
from pydantic import AfterValidator, BaseModel, Field

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Backend, Services
from latchwork.api.routes.parameters import Cursor, ExactRoute, Filter, Id, PageSize
from latchwork.decimals import ExactJson
from latchwork.store.queries import attachments, listings
from latchwork.store.rows import ApprovalStatus
from latchwork.store.runs import approvals

router = APIRouter(tags=["approvals"], route_class=ExactRoute)

EDIT_CHECK_SECONDS = 30


def _not_blank(reason: str | None) -> str | None:
    if reason and reason.isspace():
        raise ValueError("a reason cannot be only spaces")
    return reason


Reason = Annotated[str | None, Field(max_length=4000), AfterValidator(_not_blank)]


class Consent(BaseModel, extra="forbid"):
    """An approver's optional edit of the call, and their reason."""

    arguments: dict[str, ExactJson] | None = Field(None, description="Replaces all the arguments.")
    reason: Reason = None


class Rejection(BaseModel, extra="forbid"):
    """Why a call is rejected."""

    reason: Reason = Field(None, description="The model is told this reason.")


@router.get("/approvals")
async def list_approvals(
    caller: Caller,
    backend: Services,
    status: ApprovalStatus | None = None,
    run: Filter = None,
    cursor: Cursor = None,
    limit: PageSize = 50,
) -> views.Page[views.Approval]:
    """List the approvals that the caller may decide and those of its own runs, oldest first."""
    return await listings.approvals(
        backend.pool, caller, {"status": status, "run": run}, cursor, limit
    )


@router.get("/approvals/{id}")
async def get_approval(id: Id, caller: Caller, backend: Services) -> views.Approval:
    """Return an approval, with the call's arguments and the facts on which it rests."""
    return await listings.approval(backend.pool, caller, id)


@router.get(
    "/approvals/{id}/attachments/{number}",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {"*/*": {}}}},
)
async def get_attachment(id: Id, number: int, caller: Caller, backend: Services) -> Response:
    """Download one of an approval's attachments. Whoever may see the approval may do this."""
    return download(*await attachments.read(backend.pool, caller, id, number))


def download(file: views.AttachmentInfo, data: bytes) -> Response:
    """Return a stranger's file so that a browser saves it, and runs nothing that is in it.

    Args:
        file: Its description.
        data: Its content.
    """
    headers = {
        "Content-Type": file.media_type,
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename)}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(data, headers=headers)


@router.post("/approvals/{id}/approve")
async def approve(
    id: Id, caller: Caller, backend: Services, body: Consent | None = None
) -> views.Approval:
    """Approve a call, which then starts if its facts still hold.

    An approval that is not pending gets 409.

    A worker first checks any edited `arguments`. The response is 422 if the tool would refuse them,
    and 503 if no worker answers. In both cases the approval stays pending and unchanged.
    """
    if body and body.arguments is not None:
        check = partial(backend.dispatcher.ask_worker, seconds=EDIT_CHECK_SECONDS)
        await approvals.check_edit(backend.database, caller, id, body.arguments, check)
    return await _decide(id, caller, backend, ApprovalStatus.APPROVED, body or Consent())


@router.post("/approvals/{id}/reject")
async def reject(
    id: Id, caller: Caller, backend: Services, body: Rejection | None = None
) -> views.Approval:
    """Reject a call. The model is told, with the reason, and the run continues.

    This also withdraws an approval that was granted, as long as its call has not started. Any other
    approval that is not pending gets 409.
    """
    return await _decide(id, caller, backend, ApprovalStatus.REJECTED, body or Rejection())


async def _decide(
    id: str, caller: Caller, backend: Backend, verdict: ApprovalStatus, body: Consent | Rejection
) -> views.Approval:
    run_id = await approvals.decide(backend.database, caller, id, verdict, **dict(body))
    backend.dispatcher.deliver_soon(run_id)
    return await listings.approval(backend.pool, caller, id)
