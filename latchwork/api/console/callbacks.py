"""The page on which a person sends a pending call its callback, in the outside system's place."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from latchwork.api.console import fields, refusals
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes.parameters import Id
from latchwork.api.routes.waits import send_callback
from latchwork.machine.call import CallStatus
from latchwork.store.auth import access
from latchwork.store.errors import Conflict, NotFound
from latchwork.store.queries import console_queries
from latchwork.store.rows import CallRow
from latchwork.store.runs import waits
from latchwork.store.runs.callbacks import Callback

router = APIRouter()


@router.get("/runs/{id}/callbacks/{call}")
async def show_callback(id: Id, call: Id, visit: CurrentVisit) -> Response:
    """Show the forms that send a pending call its result, an error or its progress."""
    return await _page(visit, id, call)


@router.post("/runs/{id}/callbacks/{call}/{kind}")
async def send(
    id: Id, call: Id, kind: Literal["data", "error", "progress"], visit: CurrentVisit
) -> Response:
    """Send the callback, and go back to the run."""
    row = await _call(visit, id, call)

    async def act(submitted: FormValues) -> str:
        # It would be kept, and a later call that waits on the same name could take it for its own.
        if row.status is not CallStatus.PENDING:
            raise Conflict("The call no longer waits for a callback, so nothing was sent.")
        said = submitted.get(kind, "").strip()
        if kind == "data":
            said = fields.read_object([_result_field(row)], submitted)["result"]
        callback = Callback.model_validate({"name": row.callback, kind: said})
        await send_callback(callback, visit.viewer, visit.backend, submitted.get("once"))
        return f"/runs/{id}"

    return await visit.submit(kind, act, partial(_page, visit, id, call))


async def _call(visit: Visit, id: str, label: str) -> CallRow:
    await access.run_row(visit.pool, visit.viewer, id)
    visit.viewer.require(waits.PERMISSION, "Sending a callback")
    call = await console_queries.call_row(visit.pool, id, label)
    if not (call and call.callback):
        raise NotFound(f"{id} has no call {label} that has waited for a callback.")
    return call


def _result_field(call: CallRow) -> fields.FormField:
    return fields.FormField("result", call.result_schema or {}, required=True)


async def _page(visit: Visit, id: str, label: str, form_error: FormError | None = None) -> Response:
    call = await _call(visit, id, label)
    result = _result_field(call)
    parts = result.parts(form_error.submitted if form_error else {})
    refused = refusals.by_field(parts, form_error, "data") if result.kind == "group" else {}
    return await visit.page("callback.html", form_error, call=call, result=result, refused=refused)
