"""The page that shows the caps with today's spending, and changes a tenant's overall caps."""

from functools import partial

from fastapi import APIRouter, Response

from latchwork import views
from latchwork.api.console import fields
from latchwork.api.console.managing import tabs
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import TenantVisit
from latchwork.api.routes import tenants as routes
from latchwork.store.errors import Forbidden
from latchwork.store.queries import administration
from latchwork.store.tenant_admin import TenantCaps

router = APIRouter()

_DOLLARS = {"type": ["number", "null"], "minimum": 0, "description": "In dollars. Blank for none."}


@router.get("/caps")
async def show_caps(visit: TenantVisit) -> Response:
    """Show the caps that are in force, and what has been spent under them."""
    return await _page(visit)


@router.post("/caps/set")
async def set_caps(visit: TenantVisit) -> Response:
    """Change the overall caps, from the next model call on."""
    visit.viewer.require("admin", "Changing the caps")

    async def act(submitted: FormValues) -> str:
        tenant = await _tenant(visit)
        caps = TenantCaps(**fields.read_object(cap_fields(tenant), submitted))
        try:
            await routes.set_tenant_caps(tenant.name, caps, visit.viewer, visit.backend)
        except Forbidden:  # The store's message speaks of tenants, which this viewer need not know.
            raise Forbidden(
                "Only whoever runs this installation can raise or lift a cap."
            ) from None
        return visit.within("/caps")

    return await visit.submit("set", act, partial(_page, visit))


def cap_fields(tenant: views.Tenant | None) -> list[fields.FormField]:
    """Return a field for each of the overall caps.

    Args:
        tenant: The tenant whose caps they start with, or None for a new one.
    """
    caps = {name: getattr(tenant, name, None) for name in TenantCaps.model_fields}
    values = {
        name: cap if cap is None else int(cap) if cap == int(cap) else float(cap)
        for name, cap in caps.items()
    }
    schema = {"properties": dict.fromkeys(caps, _DOLLARS), "required": list(caps)}
    return fields.of_object(schema, values)


async def _tenant(visit: Visit) -> views.Tenant:
    name = visit.chosen_tenant or visit.viewer.tenant
    return await routes.get_tenant(name, visit.viewer, visit.backend)


async def _page(visit: Visit, form_error: FormError | None = None) -> Response:
    in_force = await administration.caps_in_force(visit.pool, visit.viewer)
    tenant = await _tenant(visit)
    return await tabs.page(
        visit, "caps", form_error, in_force=in_force, overall=tenant, fields=cap_fields(tenant)
    )
