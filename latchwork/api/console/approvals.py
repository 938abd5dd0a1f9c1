"""The pages that decide approvals, singly or several at once, and follow their calls to the end."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from pydantic import Field

from latchwork import views
from latchwork.api.console import fields, refusals
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes import approvals
from latchwork.api.routes.parameters import Id, KeyCursor
from latchwork.store.auth import access, tenants
from latchwork.store.db import tenancy
from latchwork.store.errors import Conflict, Invalid, NotFound, RequestError
from latchwork.store.queries import attachments, console_queries, inbox, listings
from latchwork.store.rows import RunRow

router = APIRouter()

CHECKS_SHOWN = 8
MOST_SELECTED = 50
OUTCOME_WAIT_SECONDS = 2
"""How long approving waits for the call to start or be refused, so the next page can say which."""


class InboxPlace(inbox.InboxFilter, frozen=True):
    """Where the viewer is in the inbox. Links and forms pass it on, so that it is never lost."""

    kind: inbox.InboxKind | None = None
    cursor: KeyCursor = None

    def link(self, path: str, **changes: Any) -> str:
        """Return a path within the console, with this place as its query.

        Args:
            path: The path.
            **changes: Other parameters, or other values. None leaves one out.
        """
        query = self.model_dump(include=set(InboxPlace.model_fields), exclude_defaults=True)
        given = {name: value for name, value in (query | changes).items() if value is not None}
        return f"{path}?{urlencode(given, doseq=True)}".removesuffix("?")


class ApprovalRequest(InboxPlace, frozen=True):
    """The query of an approval's address."""

    open: Literal["edit"] | None = None
    """The form that is unfolded at first."""


class Selection(InboxPlace, frozen=True):
    """The query of the page that decides several approvals."""

    id: list[Annotated[str, Field(pattern=r"^\w{1,200}$")]] = Field([])


@dataclass(frozen=True)
class ApprovalCard:
    """Everything that someone needs to see in order to decide an approval."""

    approval: views.Approval
    run: RunRow | None
    """None if the viewer may not see the run, as when a rule decided the approval."""
    checks: list[console_queries.EarlierCall]
    """The calls that the agent made before this one."""
    fields: list[fields.FormField]
    """The fields of the form that edits the call's arguments."""
    effect: str | None
    """The tool's effect class."""
    outcome: console_queries.CallAfterApproval | None
    """What has become of the call, or None while the approval is pending."""
    obstacle: Literal["permission", "barred", "voted"] | None
    """Why the viewer could not approve it, even while it is pending."""
    labels: console_queries.RunLabels | None = None
    """The run's labels, if it is a child, a fork or an undo."""

    @property
    def is_open(self) -> bool:
        """Whether it waits for the viewer's decision."""
        return self.outcome is None and self.obstacle is None

    @property
    def may_change(self) -> bool:
        """Whether the approval or its call has yet to reach its end."""
        if self.outcome is None:
            return True
        has_ended = self.outcome.status in ("succeeded", "failed", "refused")
        is_newest = self.outcome.latest == self.approval.id
        return is_newest and not has_ended and self.approval.status in ("approved", "stale")


@router.get("/approvals/{id}")
async def show_approval(
    id: Id, visit: CurrentVisit, place: Annotated[ApprovalRequest, Query()]
) -> Response:
    """Show an approval, and what has become of its call."""
    return await _page(visit, id, place, unfolded=place.open)


@router.get("/approvals/{id}/attachments/{number}")
async def download_attachment(id: Id, number: int, visit: CurrentVisit) -> Response:
    """Download one of the files of an approval's run."""
    return approvals.download(*await attachments.read(visit.pool, visit.viewer, id, number))


@router.post("/approvals/{id}/{decision}")
async def decide(
    id: Id,
    decision: Literal["approve", "edit", "reject"],
    visit: CurrentVisit,
    place: Annotated[InboxPlace, Query()],
) -> Response:
    """Approve, edit or reject an approval, and show the result."""

    async def act(submitted: FormValues) -> str:
        if decision == "reject":
            await approvals.reject(id, visit.viewer, visit.backend, _rejection(submitted))
            return place.link(f"/approvals/{id}")
        edited = None
        if decision == "edit":
            edited = fields.read_object((await card_of(visit, id)).fields, submitted)
        consent = approvals.Consent(arguments=edited, reason=_reason(submitted))
        decided = await approvals.approve(id, visit.viewer, visit.backend, consent)
        call = await console_queries.call_after_approval(visit.pool, decided)
        async with visit.backend.streams.interruptible(OUTCOME_WAIT_SECONDS):
            while call.is_being_checked:
                await asyncio.sleep(0.1)
                call = await console_queries.call_after_approval(visit.pool, decided)
        # If several people must approve, an edit moves the editor's vote to a new request.
        has_moved = decided.status == "stale" and not decided.decided_by
        return place.link(f"/approvals/{call.latest if has_moved else id}")

    return await visit.submit(decision, act, partial(_page, visit, id, place))


@router.get("/selection")
async def show_selection(visit: CurrentVisit, place: Annotated[Selection, Query()]) -> Response:
    """Show several approvals in full, and what has become of those that are decided."""
    return await _selection_page(visit, place, {}) if place.id else visit.redirect(place.link("/"))


@router.post("/selection/{decision}")
async def decide_selection(
    decision: Literal["approve", "reject"],
    visit: CurrentVisit,
    place: Annotated[Selection, Query()],
) -> Response:
    """Approve or reject each of several approvals. One that is refused does not stop the rest."""
    failures: dict[str, str] = {}

    async def act(submitted: FormValues) -> str:
        # The form names those that its page showed as open, and the address all that it showed.
        chosen = [id for id in _ids(place) if id in submitted.get("open", "").split()]
        if not chosen:
            raise Invalid("No approval was selected.")
        rejection = _rejection(submitted) if decision == "reject" else None
        for id in chosen:
            try:
                with tenancy.within(await tenants.holding(visit.pool, visit.viewer, id)):
                    if rejection:
                        await approvals.reject(id, visit.viewer, visit.backend, rejection)
                    else:
                        await approvals.approve(id, visit.viewer, visit.backend)
            except RequestError as error:
                failures[id] = str(error)
        if failures:
            raise Conflict(
                f"Your decision was recorded for {len(chosen) - len(failures)} of {len(chosen)}. "
                "The others are marked below."
            )
        return place.link("/selection", id=place.id)

    return await visit.submit(decision, act, partial(_selection_page, visit, place, failures))


async def card_of(visit: Visit, id: str) -> ApprovalCard:
    """Read an approval, with all that the viewer may see around it.

    Args:
        visit: The request.
        id: The approval's id.

    Raises:
        NotFound: There is no such approval, or the viewer may not see it.
    """
    pool, viewer = visit.pool, visit.viewer
    approval = await listings.approval(pool, viewer, id)
    is_pending = approval.status == "pending"
    outcome = None if is_pending else await console_queries.call_after_approval(pool, approval)
    obstacle: Literal["permission", "barred", "voted"] | None = None
    if not visit.viewer.can_any(approval.permissions):
        obstacle = "permission"
    elif viewer.id in approval.barred:
        obstacle = "barred"
    elif viewer.id in approval.votes:
        obstacle = "voted"
    try:
        run = await access.run_row(pool, viewer, approval.run)
    except NotFound:
        return ApprovalCard(approval, None, [], [], None, outcome, obstacle)
    tool = await console_queries.tool_of(pool, approval)
    checks = await console_queries.calls_before(pool, viewer, approval, CHECKS_SHOWN)
    editable = fields.of_object(tool.parameters, approval.arguments)
    labels = None
    if run.parent or run.forked_from or run.undoes:
        labels = (await console_queries.labels(pool, viewer, [run.id]))[run.id]
    return ApprovalCard(approval, run, checks, editable, tool.effect, outcome, obstacle, labels)


async def _page(
    visit: Visit,
    id: str,
    place: InboxPlace,
    form_error: FormError | None = None,
    unfolded: str | None = None,
) -> Response:
    card = await card_of(visit, id)
    with visit.across_inbox():
        following = await inbox.approval_after(visit.pool, visit.viewer, place, card.approval)
    return await visit.page(
        "approval.html",
        form_error,
        card=card,
        place=place,
        unfolded=form_error.form if form_error else unfolded,
        following=following,
        refused=refusals.by_field(card.fields, form_error, "edit"),
    )


async def _selection_page(
    visit: Visit, place: Selection, failures: dict[str, str], form_error: FormError | None = None
) -> Response:
    cards, missing = [], []
    for id in _ids(place):
        try:
            with visit.across_inbox():
                cards.append(await card_of(visit, id))
        except NotFound:
            missing.append(id)
    return await visit.page(
        "selection.html", form_error, place=place, cards=cards, missing=missing, refusals=failures
    )


def _ids(selection: Selection) -> list[str]:
    if len(ids := list(dict.fromkeys(selection.id))) > MOST_SELECTED:
        raise Invalid(f"Select at most {MOST_SELECTED} approvals at a time.")
    return ids


def _reason(submitted: FormValues) -> str | None:
    return submitted.get("reason", "").strip() or None


def _rejection(submitted: FormValues) -> approvals.Rejection:
    if (reason := _reason(submitted)) is None:
        raise Invalid("Give a reason, so that the agent knows what to do next.")
    return approvals.Rejection(reason=reason)
