"""Renders a page under "Manage", within the tabs and the choice of tenant that they all share."""

from typing import Any

from fastapi import Response

from latchwork.api.console.pages import FormError, Visit
from latchwork.store.queries import administration, console_queries


async def page(visit: Visit, name: str, form_error: FormError | None, **values: Any) -> Response:
    """Render one of the templates in `manage/`.

    Args:
        visit: The request.
        name: The template's name, without its folder and extension.
        form_error: The error to show, if one of the page's forms was refused.
        **values: The template's variables.
    """
    pool, viewer = visit.pool, visit.viewer
    shown = {
        "Keys": viewer.can("admin"),
        "Caps": viewer.can("admin"),
        "Schedules": viewer.can("run"),
        "Erase": viewer.can("erase"),
        "Tenants": await console_queries.sees_tenants(pool, viewer),
    }
    return await visit.page(
        f"manage/{name}.html",
        form_error,
        tabs=[tab for tab, is_shown in shown.items() if is_shown],
        tenants=await administration.tenant_choices(pool, viewer),
        **values,
    )
