"""The page that erases a run, a thread or a user, once the viewer has seen what would go.

The preview is a posted form too, so that the name to be erased reaches no log or browser history.
"""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from latchwork import views
from latchwork.api.console.managing import tabs
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import TenantVisit
from latchwork.api.routes import record
from latchwork.api.routes.parameters import Filter
from latchwork.store.erasure import erasing
from latchwork.store.errors import Conflict
from latchwork.text import digest

router = APIRouter()


@router.get("/erase")
async def show_erasure(visit: TenantVisit, run: Filter = None) -> Response:
    """Show the form that names what to erase."""
    return await _page(visit, {"run": run or ""})


@router.post("/erase/{step}")
async def erase(step: Literal["preview", "confirm"], visit: TenantVisit) -> Response:
    """Show what an erasure would remove, or carry out the one that was shown."""
    preview: views.Erasure | None = None

    async def act(submitted: FormValues) -> Response:
        nonlocal preview
        send = partial(_send, visit, submitted)
        preview = await send(preview=True)
        if step == "preview":
            return await _page(visit, submitted, erasure=preview)
        if submitted.get("seen") != _fingerprint(preview):
            raise Conflict("Nothing was erased, because the list has changed. Check it again.")
        return await _page(visit, {}, erasure=await send(cancel="cancel" in submitted))

    async def show_again(error: FormError) -> Response:
        return await _page(visit, error.submitted, error, preview)

    return await visit.submit(step, act, show_again)


async def _send(visit: Visit, submitted: FormValues, **how: bool) -> views.Erasure:
    subject = {name: submitted.get(name) or None for name in erasing.ErasureSubject.model_fields}
    wanted = record.NewErasure.model_validate(subject | how)
    return await record.erase(wanted, visit.viewer, visit.backend)


def _fingerprint(erasure: views.Erasure) -> str:
    return digest([[run.id for run in erasure.runs], erasure.schedules])


async def _page(
    visit: Visit,
    subject: FormValues,
    form_error: FormError | None = None,
    erasure: views.Erasure | None = None,
) -> Response:
    visit.viewer.require(erasing.PERMISSION, "Erasing")
    seen = erasure and _fingerprint(erasure)
    return await tabs.page(visit, "erase", form_error, subject=subject, erasure=erasure, seen=seen)
