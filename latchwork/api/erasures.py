"""The route that erases."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter
from pydantic import Field

from latchwork import views
from latchwork.api.backend import Backend, Caller, Services
from latchwork.store import erasing

router = APIRouter(tags=["record"])

SETTLE_SECONDS = 15


class NewErasure(erasing.Subject):
    preview: bool = Field(False, description="Only list what would go, and what is in the way.")
    cancel: bool = Field(False, description="First cancel the open runs, and wait up to 15 s.")


@router.post("/erasures")
async def erase(wanted: NewErasure, caller: Caller, backend: Services) -> views.Erasure:
    """Erase a run, a thread or a user for good, with its owner's runs that hold a copy. While one
    of those is open or has an irreversible call in doubt, the answer is 409 and nothing is erased.
    In another owner's run, only the copy is blanked."""
    if wanted.preview:
        return (await erasing.preview(backend.database, caller, wanted)).view(erased=False)
    if wanted.cancel:
        stopping = await erasing.cancel_open(backend.database, caller, wanted)
        backend.dispatcher.deliver_soon(*stopping)
        await _until_ended(backend, stopping)
    gone = await erasing.erase(backend.database, caller, wanted)
    return gone.view(erased=True)


async def _until_ended(backend: Backend, run_ids: list[str]) -> None:
    ends = (backend.watch.until(each, lambda pulse: pulse.status.ended) for each in run_ids)
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*ends), SETTLE_SECONDS)
