"""The inbox, which lists what is waiting for the viewer.

While it is open, `inbox.js` fetches it again and again, naming the items that it has as `shown`.
The answer has only the items that are new, and says which of the others no longer wait. Of the
approvals that still do, it has the votes and escalations.
"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from latchwork.api.console.approvals import InboxPlace, card_of
from latchwork.api.console.pages import Visit
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.store.queries import console_queries, inbox, listings

router = APIRouter()

ITEMS_PER_PAGE = 20


class InboxRequest(InboxPlace, frozen=True):
    """The query of the inbox's address."""

    shown: list[Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]] = Field([], max_length=300)
    """The items that an open page has, each as `KIND:ID`."""


@router.get("/")
async def show_inbox(visit: CurrentVisit, place: Annotated[InboxRequest, Query()]) -> Response:
    """Show what is waiting for the viewer and matches the filters, of one kind or of all kinds."""
    pool, viewer = visit.pool, visit.viewer
    matches = await inbox.counts(pool, viewer, place)
    pages = {
        kind: await inbox.items(pool, viewer, kind, place, place.cursor, ITEMS_PER_PAGE)
        for kind, number in matches.items()
        if number and place.kind in (None, kind)
    }
    if place.cursor and not place.shown and not any(page.items for page in pages.values()):
        return visit.redirect(place.link("/", cursor=None))  # Items may wait on an earlier page.
    listed = {
        kind: [item for item in page.items if f"{kind}:{item.id}" not in place.shown]
        for kind, page in pages.items()
    }
    gone = await _gone(visit, list(matches), place.shown)
    kept = [it.partition(":")[2] for it in set(place.shown) - gone if it.startswith("approval:")]
    moved = await console_queries.voted_or_escalated(pool, kept) if kept else []
    rows = [item.run for kind, items in listed.items() if kind != "approval" for item in items]
    return await visit.page(
        "inbox.html",
        waiting=None if place.narrows else matches,
        place=place,
        matches=matches,
        listed=listed,
        cards=[await card_of(visit, item.id) for item in listed.get("approval", ())],
        more={kind: page.next for kind, page in pages.items() if page.next},
        gone=gone,
        moved=[await listings.approval(pool, viewer, id) for id in moved],
        labels=await console_queries.labels(pool, viewer, rows) if rows else {},
        tallies={} if place.shown else await inbox.tallies(pool, viewer, place),
        first_step=None if any(matches.values()) else await inbox.first_step(pool),
    )


@router.get("/waiting")
async def count_waiting(visit: CurrentVisit) -> int | str:
    """Return the number beside "Inbox" in the menu, which `page.js` keeps up to date."""
    return inbox.stated(sum((await inbox.counts(visit.pool, visit.viewer)).values()))


async def _gone(visit: Visit, kinds: list[inbox.InboxKind], shown: list[str]) -> set[str]:
    """Return those of a page's items that no longer wait for the viewer."""
    gone: set[str] = set()
    for kind in kinds:
        if ids := {each.partition(":")[2] for each in shown if each.startswith(f"{kind}:")}:
            left = await inbox.still_waiting(visit.pool, visit.viewer, kind, ids)
            gone.update(f"{kind}:{id}" for id in ids - left)
    return gone
