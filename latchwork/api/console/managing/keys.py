"""The page that lists, creates, rotates and revokes keys."""

from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from latchwork import views
from latchwork.api.console.managing import tabs
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import TenantVisit
from latchwork.api.routes import tenants as routes

router = APIRouter()

OVERLAPS = {
    "For a day": timedelta(days=1),
    "For an hour": timedelta(hours=1),
    "For a week": timedelta(weeks=1),
    "No longer": timedelta(),
}


@router.get("/keys")
async def list_keys(visit: TenantVisit) -> Response:
    """Show the principals, with their permissions and the last use of their keys."""
    return await _page(visit)


@router.post("/keys/create")
async def create_key(visit: TenantVisit) -> Response:
    """Create a principal, and show its key this once."""

    async def act(submitted: FormValues) -> Response:
        new = {
            "name": submitted.get("name", "").strip(),
            "permissions": submitted.get("permissions", "").replace(",", " ").split(),
            "expires_at": _expiry(submitted),
        }
        request = routes.NewKey.model_validate(new)
        issued = await routes.create_key(request, visit.viewer, visit.backend)
        return await _page(visit, issued=issued)

    return await visit.submit("create", act, partial(_page, visit))


@router.post("/keys/{change}")
async def change_key(
    change: Literal["rotate", "revoke"],
    name: Annotated[str, Query(max_length=200, pattern=r"^[^\x00-\x1f]+$")],
    visit: TenantVisit,
) -> Response:
    """Revoke a principal, or give it a new key and show that this once."""

    async def act(submitted: FormValues) -> str | Response:
        if change == "revoke":
            await routes.revoke_key(name, visit.viewer, visit.backend)
            return visit.within("/keys")
        how = {"overlap": submitted.get("overlap"), "expires_at": _expiry(submitted)}
        rotation = routes.Rotation.model_validate(how)
        issued = await routes.rotate_key(name, visit.viewer, visit.backend, rotation)
        return await _page(visit, issued=issued)

    return await visit.submit(f"{change} {name}", act, partial(_page, visit))


def _expiry(submitted: FormValues) -> str | None:
    return f"{day}T00:00:00Z" if (day := submitted.get("expires")) else None


async def _page(
    visit: Visit, form_error: FormError | None = None, issued: views.IssuedKey | None = None
) -> Response:
    holders = (await routes.list_keys(visit.viewer, visit.backend)).items
    return await tabs.page(
        visit, "keys", form_error, holders=holders, issued=issued, overlaps=OVERLAPS
    )
