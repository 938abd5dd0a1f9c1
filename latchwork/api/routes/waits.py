"""Routes through which the outside world ends a run's wait."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header
from pydantic import BaseModel, Field

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import ExactRoute, Id
from latchwork.store.runs import callbacks, starting, waits

router = APIRouter(tags=["waits"], route_class=ExactRoute)

DATA_CHECK_SECONDS = 5
"""How long a callback waits for a worker's check. Senders of webhooks give up soon after."""


class WaitToEnd(BaseModel, extra="forbid"):
    """Which of a run's waits to end."""

    call: starting.Name | None = Field(None, description="Such as `3.0`. By default, all of them.")


@router.post("/callbacks")
async def send_callback(
    callback: callbacks.Callback,
    caller: Caller,
    backend: Services,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> views.CallbackReceipt:
    """Complete the calls that wait on a name, or report their progress.

    This takes the permission `latchwork:callback`. If no call waits, the callback is kept for 7
    days. Data that does not fit the tool's return type gets 422, and the call goes on waiting. A
    request that repeats an earlier one's `Idempotency-Key` and body changes nothing.
    """
    check = partial(backend.dispatcher.ask_worker, seconds=DATA_CHECK_SECONDS)
    receipt = await callbacks.send(backend.database, caller, callback, check, idempotency_key)
    backend.dispatcher.deliver_soon(*{call.run for call in receipt.calls})
    return receipt


@router.post("/runs/{id}/end-wait")
async def end_wait(
    id: Id, caller: Caller, backend: Services, body: WaitToEnd | None = None
) -> views.EndedWaits:
    """End a run's wait for a time or for a callback now, as if its time had come.

    This takes the permission `latchwork:callback`. A delayed run or call starts, and a pending call
    times out. A run that has no such wait gets 409.
    """
    ended = await waits.end_early(backend.database, caller, id, body.call if body else None)
    backend.dispatcher.deliver_soon(id)
    return ended
