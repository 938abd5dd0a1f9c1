"""The pages on which the installation's admin creates, suspends, resumes and erases tenants."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Depends, Response

from latchwork.api.console import fields
from latchwork.api.console.managing import tabs
from latchwork.api.console.managing.caps import cap_fields
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes import tenants as routes
from latchwork.api.routes.parameters import Filter, Id
from latchwork.names import DEFAULT_TENANT
from latchwork.store.db import tenancy
from latchwork.store.errors import Invalid, NotFound
from latchwork.store.queries import administration
from latchwork.store.tenant_admin import NewTenant

TENANTS_PER_PAGE = 50


async def _require_installation_admin(visit: CurrentVisit) -> None:
    if not visit.viewer.is_installation_admin:
        raise NotFound("There is no page at this address.")


router = APIRouter(dependencies=[Depends(_require_installation_admin)])


@router.get("/tenants")
async def list_tenants(visit: CurrentVisit, cursor: Filter = None) -> Response:
    """Show the tenants, and the form that creates one."""
    return await _list_page(visit, cursor=cursor)


@router.post("/tenants")
async def create_tenant(visit: CurrentVisit) -> Response:
    """Create a tenant, and go to its page."""

    async def act(submitted: FormValues) -> str:
        caps = fields.read_object(cap_fields(None), submitted)
        new = NewTenant(name=submitted.get("name", "").strip(), **caps)
        return f"/tenants/{(await routes.create_tenant(new, visit.viewer, visit.backend)).name}"

    return await visit.submit("create", act, partial(_list_page, visit))


@router.get("/tenants/{name}")
async def show_tenant(name: Id, visit: CurrentVisit) -> Response:
    """Show a tenant, with what erasing it would remove."""
    return visit.redirect("/caps") if name == DEFAULT_TENANT else await _page(visit, name)


@router.post("/tenants/{name}/{change}")
async def change_tenant(
    name: Id, change: Literal["suspend", "resume", "erase"], visit: CurrentVisit
) -> Response:
    """Suspend, resume or erase a tenant."""
    handlers = {
        "suspend": routes.suspend_tenant,
        "resume": routes.resume_tenant,
        "erase": routes.erase_tenant,
    }

    async def act(submitted: FormValues) -> str:
        if change == "erase" and submitted.get("name", "").strip() != name:
            raise Invalid(f"Nothing was erased. To confirm, type {name}.")
        await handlers[change](name, visit.viewer, visit.backend)
        return f"/tenants/{name}"

    return await visit.submit(change, act, partial(_page, visit, name))


async def _list_page(
    visit: Visit, form_error: FormError | None = None, cursor: str | None = None
) -> Response:
    page = await routes.list_tenants(visit.viewer, visit.backend, cursor, TENANTS_PER_PAGE)
    return await tabs.page(
        visit, "tenants", form_error, page=page, cursor=cursor, fields=cap_fields(None)
    )


async def _page(visit: Visit, name: str, form_error: FormError | None = None) -> Response:
    tenant = await routes.get_tenant(name, visit.viewer, visit.backend)
    with tenancy.within(name):
        holdings = await administration.holdings(visit.pool, visit.viewer)
        return await tabs.page(visit, "tenant", form_error, tenant=tenant, holdings=holdings)
