"""Routes that start, read and steer runs, and that read their steps and threads."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field

from latchwork import views
from latchwork.agents.budget import Budget
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import (
    Cursor,
    ExactRoute,
    Filter,
    Id,
    KeyCursor,
    PageSize,
    RunQuery,
)
from latchwork.machine.run import RunStatus
from latchwork.steps import AnyStep
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.guards import worker_liveness
from latchwork.store.queries import listings
from latchwork.store.runs import bulk, joining, notes, steering, undoing

router = APIRouter(tags=["runs"], route_class=ExactRoute)

LONGEST_WAIT_SECONDS = 300
_REPEATED = {"model": views.Run, "description": "A repeat's run, or a busy thread's open run."}


class Resumption(BaseModel, extra="forbid"):
    """What to change in a run before it continues."""

    budget: Budget | None = Field(None, description="The ceilings to change. The rest are kept.")
    outcomes: dict[str, steering.GivenOutcome] = Field(
        default_factory=dict,
        description="What happened to calls in doubt, by their `call` in `open_calls`.",
    )


@router.post("/runs", status_code=201, responses={200: _REPEATED})
async def start_run(
    new: joining.RunRequest,
    caller: Caller,
    backend: Services,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> views.Run:
    """Start a run, and return it without waiting for it to finish.

    A request that repeats an earlier one's `Idempotency-Key` and body starts nothing. It gets the
    earlier run, with status 200. So does one whose `if_busy` joins its thread's open run.
    """
    run_id, created = await joining.start_or_join(backend.database, caller, new, idempotency_key)
    backend.dispatcher.deliver_soon(run_id)
    response.status_code = 201 if created else 200
    return await listings.run(backend.pool, caller, run_id)


@router.get("/runs")
async def list_runs(
    caller: Caller, backend: Services, query: Annotated[RunQuery, Query()]
) -> views.Page[views.Run]:
    """List the runs that the caller may see, newest first.

    A run must meet every condition that is given. A condition looks only at what the caller may
    read in that run. A search by `text`, `metadata` or part of a name can give a short or empty
    page while older runs are left, so go on until `next` is null.
    """
    return await listings.runs(backend.pool, caller, query, query.cursor, query.limit)


@router.get("/runs/{id}")
async def get_run(
    id: Id,
    caller: Caller,
    backend: Services,
    wait: Annotated[float, Query(ge=0, allow_inf_nan=False, description="In seconds.")] = 0,
) -> views.Run:
    """Return a run.

    With `wait`, the response comes as soon as the run is no longer `running`, or when that time is
    up. A wait of over 300 seconds is cut to 300.
    """
    run = await listings.run(backend.pool, caller, id)
    if not wait or run.status is not RunStatus.RUNNING:
        return run
    async with backend.streams.interruptible(min(wait, LONGEST_WAIT_SECONDS)):
        await backend.watch.until(id, lambda now: now.status is not RunStatus.RUNNING)
    return await listings.run(backend.pool, caller, id)


@router.get("/runs/{id}/steps")
async def list_steps(
    id: Id, caller: Caller, backend: Services, cursor: Cursor = None, limit: PageSize = 1000
) -> views.Page[AnyStep]:
    """List a run's steps, in order. To get those after a step, pass its `number` as `cursor`."""
    return await listings.steps(backend.pool, caller, id, cursor or 0, limit)


@router.post("/runs/{id}/cancel")
async def cancel_run(id: Id, caller: Caller, backend: Services) -> views.Run:
    """Cancel a run, so that nothing more starts.

    Mutations that have already started are left to finish. The run then ends as `cancelled`.
    """
    await steering.cancel(backend.database, caller, id)
    backend.dispatcher.deliver_soon(id)
    return await listings.run(backend.pool, caller, id)


@router.post("/runs/{id}/resume")
async def resume_run(
    id: Id, caller: Caller, backend: Services, body: Resumption | None = None
) -> views.Run:
    """Continue a halted run from where it stopped. For any other run, only record `outcomes`.

    A run that halted on its budget needs a higher value for the ceiling that it reached. To give
    the outcome of a call that needs approval, the caller must have the permission of its approvers.
    """
    body = body or Resumption()
    if not body.outcomes:
        await steering.require_higher_ceiling(backend.database, caller, id, body.budget)
    woken = await steering.resume(backend.database, caller, id, body.budget, body.outcomes)
    backend.dispatcher.deliver_soon(*woken)
    return await listings.run(backend.pool, caller, id)


def _widen_for_admin(request: Request, caller: Principal, wanted: bulk.RunFilter) -> None:
    """Let the installation's admin reach all tenants' runs, as a restore or an outage requires.

    A thread's or a user's name means something else in each tenant, so those filters stay in one.
    """
    names_tenant = "latchwork-tenant" in request.headers
    if caller.is_installation_admin and not (names_tenant or wanted.thread or wanted.user):
        tenancy.enter(None)


@router.post("/runs/cancel")
async def cancel_runs(
    body: bulk.RunSelection, request: Request, caller: Caller, backend: Services
) -> views.Batch:
    """Cancel the open runs that match all the filters and that the caller may steer.

    At least one filter is needed. One request handles 200 runs, oldest first. Repeat it with
    `cursor` until `next` is null.
    """
    _widen_for_admin(request, caller, body)
    return await bulk.cancel(backend.database, caller, body, backend.dispatcher.deliver_soon)


@router.post("/runs/resume")
async def resume_runs(
    body: bulk.BulkResumption, request: Request, caller: Caller, backend: Services
) -> views.Batch:
    """Resume the halted runs that match all the filters and that the caller may steer.

    A run that needs an outcome or a higher ceiling is left halted, and its `obstacle` says so. One
    request handles 200 runs, oldest first. Repeat it with `cursor` until `next` is null.
    """
    _widen_for_admin(request, caller, body)
    return await bulk.resume(backend.database, caller, body, backend.dispatcher.deliver_soon)


@router.post("/runs/{id}/calls/{call}/release")
async def release_lock(id: Id, call: Id, caller: Caller, backend: Services) -> views.Run:
    """Release the lock of a call that is still running after its timeout.

    `open_calls` marks such a call as `overrunning`. Its function is not stopped, so it could still
    overwrite what the next call does.
    """
    woken = await worker_liveness.release(backend.database, caller, id, call)
    backend.dispatcher.deliver_soon(*woken)
    return await listings.run(backend.pool, caller, id)


@router.post("/runs/{id}/messages")
async def send_message(id: Id, note: notes.Note, caller: Caller, backend: Services) -> views.Run:
    """Answer one of a run's `questions`, or send a message for its next turn.

    A question takes one answer, and a second gets 409. A run that is waiting for an approval
    replies to a message meanwhile. A pipeline accepts only answers.
    """
    await notes.send(backend.database, caller, id, note)
    backend.dispatcher.deliver_soon(id)
    return await listings.run(backend.pool, caller, id)


@router.post("/runs/{id}/undo")
async def undo_run(id: Id, caller: Caller, backend: Services) -> views.Run:
    """Reverse the writes of a run that has ended or halted, and its children's, newest first.

    The response is a new run that does this. Its `output` lists what was `reversed` and
    `not_reversed`. Repeating the request reverses nothing twice.
    """
    undo_id = await undoing.undo(backend.database, caller, id)
    backend.dispatcher.deliver_soon(id, undo_id)
    return await listings.run(backend.pool, caller, undo_id)


@router.get("/threads/{name:path}/messages")
async def list_thread_messages(
    name: Id,
    caller: Caller,
    backend: Services,
    user: Filter = None,
    cursor: KeyCursor = None,
    limit: PageSize = 1000,
) -> views.Page[views.ThreadMessage]:
    """List the messages of one of the caller's threads.

    They are what the end user may see, so they include no tool results or facts.
    """
    return await listings.thread_messages(backend.pool, caller, user, name, cursor, limit)
