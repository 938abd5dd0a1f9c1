"""Renders the console's pages, and handles the forms that they send."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from latchwork.agents.values.parameters import InvalidValue
from latchwork.api import problems
from latchwork.api.backend import Backend
from latchwork.api.console import edits, formats
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import Queryable
from latchwork.store.errors import RequestError
from latchwork.store.queries import inbox

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=formats.show_invisible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(formats.FILTERS)
_templates.globals["differences"] = edits.differences
# A form sends this as its idempotency key, so that sending it twice has one effect.
_templates.globals["once"] = lambda: f"console-{secrets.token_hex(16)}"

MOST_FIELDS = 20_000
ACCEPTED_COOKIE = "latchwork_accepted"
"""Tells `drafts.js` that the form which was just sent took effect, so that its draft can go."""

FormValues = Mapping[str, str]
"""What a person entered in a form, by the name of each field."""


@dataclass(frozen=True)
class FormError:
    """Why a form was refused. Its page is then shown again, with everything that was entered.

    Attributes:
        form: Which of the page's forms it was.
        status: The HTTP status of the response.
        why: The message for the viewer. It is empty if the form only asked for other rows.
        submitted: What the viewer entered.
    """

    form: str
    status: int
    why: str
    submitted: FormValues


@dataclass(frozen=True)
class Visit:
    """One request to the console by a viewer who has been identified."""

    request: Request
    backend: Backend
    viewer: Principal
    has_session: bool
    """False if the host application identified the viewer, who then cannot sign out here."""

    @property
    def pool(self) -> Queryable:
        """The database's connection pool."""
        return self.backend.pool

    @property
    def chosen_tenant(self) -> str | None:
        """The tenant that the request acts in, if that is not the viewer's own."""
        return None if tenancy.current() == self.viewer.tenant else tenancy.current()

    def within(self, path: str) -> str:
        """Return the path of a page that takes a `TenantVisit`, for the tenant that is chosen now.

        Args:
            path: The page's path within the console, with no query.
        """
        return f"{path}?tenant={self.chosen_tenant}" if self.chosen_tenant else path

    def across_inbox(self) -> AbstractContextManager[None]:
        """Let a block read all that the viewer's inbox lists, whichever tenant the page is in.

        For the installation's admin that is every tenant. For anyone else nothing changes.
        """
        return tenancy.everywhere() if self.viewer.is_installation_admin else nullcontext()

    def is_foreign(self, tenant: str) -> bool:
        """Return whether a page must name a tenant, which it never does to someone who has one.

        Args:
            tenant: The tenant of something that the page shows.
        """
        return tenant != self.viewer.tenant

    async def page(
        self,
        template: str,
        form_error: FormError | None = None,
        *,
        waiting: Mapping[inbox.InboxKind, int] | None = None,
        **values: Any,
    ) -> Response:
        """Render a whole page, whose menu shows how much is waiting in the viewer's inbox.

        Args:
            template: The template's file name.
            form_error: The error to show, if the page is the response to a form that was refused.
            waiting: The inbox's counts, if the caller has already read them.
            **values: The template's variables.
        """
        with self.across_inbox():
            waiting = waiting or await inbox.counts(self.pool, self.viewer)
        status = form_error.status if form_error else 200
        return render(
            self.request,
            template,
            status,
            visit=self,
            waiting=waiting,
            form_error=form_error,
            **values,
        )

    def redirect(self, path: str) -> Response:
        """Send the browser to another page.

        Args:
            path: The page's path within the console.
        """
        return self._accepted(RedirectResponse(address(self.request, path), 303))

    def _accepted(self, response: Response) -> Response:
        if self.request.method == "POST":
            response.set_cookie(ACCEPTED_COOKIE, "1", max_age=60, path=address(self.request, "/"))
        return response

    async def submit(
        self,
        form: str,
        act: Callable[[FormValues], Awaitable[str | Response]],
        show_again: Callable[[FormError], Awaitable[Response]],
    ) -> Response:
        """Act on a posted form. Redirect if that works, and otherwise show the form's page again.

        Args:
            form: The form's name, by which its template recognises an error as its own.
            act: Does what the form asks, and returns the path to redirect to. If the result can be
                shown only now, as a new key can, it returns that page instead.
            show_again: Renders the form's page with an error.
        """
        sent = await self.request.form(max_files=0, max_fields=MOST_FIELDS)
        submitted = {name: str(value).replace("\r\n", "\n") for name, value in sent.items()}
        # A button that adds or removes a row sends `rows`, as a field's key and its new rows.
        if "rows" in submitted:
            key, _, rows = submitted["rows"].partition("=")
            return await show_again(FormError(form, 200, "", submitted | {key: rows}))
        try:
            done = await act(submitted)
            return self.redirect(done) if isinstance(done, str) else self._accepted(done)
        except RequestError as error:
            status, why = problems.STATUSES[type(error)], str(error)
        except ValidationError as error:
            status, why = 422, str(InvalidValue.of(error))
        return await show_again(FormError(form, status, why, submitted))


def address(request: Request, path: str, **query: Any) -> str:
    """Return the URL of a console page, wherever the console is mounted.

    Args:
        request: The current request.
        path: The page's path within the console.
        **query: Query parameters. Those that are None or empty are left out.
    """
    given = urlencode({name: it for name, it in query.items() if it not in (None, "")}, doseq=True)
    return f"{quote(request.scope['root_path'])}{path}{'?' if given else ''}{given}"


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    """Render a template. It can call `url(path, **query)` to link to a console page.

    Args:
        request: The current request.
        template: The template's file name.
        status: The HTTP status.
        **values: The template's variables.
    """
    values = {"url": partial(address, request), "visit": None, "form_error": None} | values
    return HTMLResponse(_templates.get_template(template).render(values), status)
