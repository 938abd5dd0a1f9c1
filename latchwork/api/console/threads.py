"""The page that shows a thread as one conversation, with the form that continues it."""

from functools import partial

from fastapi import APIRouter, Response

from latchwork.api.console import toolsets
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes import runs
from latchwork.api.routes.parameters import Cursor, Id
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.errors import Forbidden
from latchwork.store.queries import console_queries, listings, threads
from latchwork.store.rows import RunRow
from latchwork.store.runs import joining, notes, starting

router = APIRouter()

RUNS_PER_PAGE = 20


@router.get("/threads/{id}")
async def show_thread(id: Id, visit: CurrentVisit, cursor: Cursor = None) -> Response:
    """Show the thread that the run with this id is part of."""
    return await _page(visit, id, cursor=cursor)


@router.post("/threads/{id}/continue")
async def continue_thread(id: Id, visit: CurrentVisit) -> Response:
    """Send a message to the thread's open run or, if it has none, start its next run."""

    async def act(submitted: FormValues) -> str:
        viewer, text, once = visit.viewer, submitted.get("text", ""), submitted.get("once")
        if once and await starting.run_with_key(visit.pool, viewer.id, once):
            return f"/threads/{id}#end"  # The form was sent twice.
        member = await access.run_row(visit.pool, viewer, id)
        last = (await threads.runs(visit.pool, viewer, member, None, 1)).items[0].run
        if (asked_in := submitted.get("run")) or not last.status.ended:
            note = notes.Note(text=text, question=submitted.get("question"))
            await runs.send_message(asked_in or last.id, note, viewer, visit.backend)
        else:
            new = await _next_run(visit, last, text)
            await runs.start_run(new, viewer, visit.backend, Response(), once)
        return f"/threads/{id}#end"

    return await visit.submit("continue", act, partial(_page, visit, id))


async def _next_run(visit: Visit, last: RunRow, text: str) -> joining.RunRequest:
    """Return the request for a run that is like the thread's last, with another input."""
    if last.principal != visit.viewer.id:
        raise Forbidden(f"Only {last.principal}, whose thread this is, can start its next run.")
    was_narrowed = last.tools != (await definitions.get(visit.pool, last.definition)).listed
    return joining.RunRequest(
        agent=last.agent,
        input=text,
        thread=last.thread,
        user=last.end_user,
        metadata=last.metadata,
        tools=last.tools if was_narrowed else None,
    )


async def _page(
    visit: Visit, id: str, form_error: FormError | None = None, cursor: int | None = None
) -> Response:
    pool, viewer = visit.pool, visit.viewer
    member = await access.run_row(pool, viewer, id)
    if member.toolset_call and member.thread:
        return await toolsets.calls_page(visit, {}, cursor, form_error, beside=member)
    page = await threads.runs(pool, viewer, member, cursor, RUNS_PER_PAGE)
    last = (await threads.runs(pool, viewer, member, None, 1) if cursor is not None else page).items
    run = last[0].run
    pending = {"run": run.id, "status": "pending"}
    return await visit.page(
        "thread.html",
        form_error,
        id=id,
        page=page,
        is_latest=cursor is None,
        last=run,
        questions=(await listings.run(pool, viewer, run.id)).questions,
        pending=(await listings.approvals(pool, viewer, pending, None, 100)).items,
        definition=await definitions.get(pool, run.definition),
        labels=await console_queries.labels(
            pool, viewer, [each.run.id for each in page.items + last]
        ),
        may_steer=await access.may_steer(visit.backend.pool, viewer, run),
        is_own=viewer.id == run.principal,
    )
