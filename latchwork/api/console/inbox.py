"""The inbox, and deciding approvals."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from latchwork import views
from latchwork.api import approvals as rest
from latchwork.api.console import fields
from latchwork.api.console.pages import Refusal, Typed, Visit
from latchwork.api.console.signing_in import Visiting
from latchwork.api.parameters import Cursor, Id
from latchwork.store import inbox, queries, surroundings
from latchwork.store.errors import NotFound
from latchwork.store.rows import RunRow

router = APIRouter()

ITEMS_A_PAGE = 20
CHECKS_SHOWN = 8


@dataclass(frozen=True)
class Case:
    """All that someone needs in order to decide an approval."""

    approval: views.Approval
    run: RunRow | None
    """None where a rule decided, and so the approver was never shown the run."""
    checks: list[surroundings.EarlierCall]
    fields: list[fields.Field]
    effect: str | None


@router.get("/")
async def show_inbox(
    visit: Visiting, kind: inbox.Kind | None = None, cursor: Cursor = None
) -> Response:
    pool, offset = visit.backend.pool, cursor or 0
    listed = {
        each: await inbox.items(pool, visit.viewer, each, offset, ITEMS_A_PAGE + 1)
        for each, waiting in (await inbox.counts(pool, visit.viewer)).items()
        if waiting and kind in (None, each)
    }
    more = {each: offset + ITEMS_A_PAGE for each, items in listed.items() if items[ITEMS_A_PAGE:]}
    listed = {each: items[:ITEMS_A_PAGE] for each, items in listed.items()}
    cases = [await _case(visit, item.id) for item in listed.get("approval", ())]
    return await visit.page("inbox.html", listed=listed, cases=cases, kind=kind, more=more)


@router.get("/waiting")
async def count_waiting(visit: Visiting) -> int | str:
    return inbox.stated(sum((await inbox.counts(visit.backend.pool, visit.viewer)).values()))


@router.get("/approvals/{id}")
async def show_approval(id: Id, visit: Visiting) -> Response:
    return await _page(visit, id)


@router.post("/approvals/{id}/{decision}")
async def decide(
    id: Id, decision: Literal["approve", "edit", "reject"], visit: Visiting
) -> Response:
    async def act(typed: Typed) -> str:
        reason = typed.get("reason", "").strip() or None
        if decision == "reject":
            await rest.reject(id, visit.viewer, visit.backend, rest.Rejection(reason=reason))
            return f"/approvals/{id}"
        edited = None
        if decision == "edit":
            edited = fields.read_object((await _case(visit, id)).fields, typed)
        consent = rest.Consent(arguments=edited, reason=reason)
        decided = await rest.approve(id, visit.viewer, visit.backend, consent)
        return f"/approvals/{(await _latest(visit, decided)).id}"

    return await visit.submit(decision, act, partial(_page, visit, id))


async def _page(visit: Visit, id: str, refusal: Refusal | None = None) -> Response:
    case = await _case(visit, id)
    asked_again = await _latest(visit, case.approval) if case.approval.status == "stale" else None
    return await visit.page("approval.html", refusal, case=case, asked_again=asked_again)


async def _latest(visit: Visit, asked: views.Approval) -> views.Approval:
    """The same call is asked about under a new id once its facts or arguments have changed."""
    filters = {"run": asked.run, "turn": asked.turn}
    page = await queries.approvals(visit.backend.pool, visit.viewer, filters, None, 1000)
    return [each for each in page.items if (each.run, each.call) == (asked.run, asked.call)][-1]


async def _case(visit: Visit, id: str) -> Case:
    pool, viewer = visit.backend.pool, visit.viewer
    approval = await queries.approval(pool, viewer, id)
    try:
        run = await queries.run_row(pool, viewer, approval.run)
    except NotFound:
        return Case(approval, None, [], [], None)
    tool = await surroundings.tool_of(pool, approval)
    checks = await surroundings.calls_before(pool, viewer, approval, CHECKS_SHOWN)
    editable = fields.of_object(tool.parameters, approval.arguments)
    return Case(approval, run, checks, editable, tool.effect)
