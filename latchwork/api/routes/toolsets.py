"""Routes that list toolsets, and that make, read and cancel their calls."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Backend, Services
from latchwork.api.routes.parameters import Cursor, ExactRoute, Filter, Id, PageSize
from latchwork.api.routes.runs import LONGEST_WAIT_SECONDS
from latchwork.machine.run import RunStatus
from latchwork.store.auth.principals import Principal
from latchwork.store.errors import Conflict
from latchwork.store.guards.toolset_threads import call_id
from latchwork.store.queries import toolsets
from latchwork.store.queries.watch import RunProgress
from latchwork.store.runs import steering, toolset_calls

router = APIRouter(tags=["toolsets"], route_class=ExactRoute)

WaitSeconds = Annotated[float, Query(ge=0, allow_inf_nan=False, description="In seconds.")]
Until = Annotated[
    Literal["waiting", "settled"],
    Query(description="With `settled`, the wait goes on while the call is `waiting`."),
]
_REPEATED = {"model": views.ToolsetCall, "description": "The call that this request repeats."}


@router.get("/toolsets")
async def list_toolsets(caller: Caller, backend: Services) -> views.Page[views.ToolsetInfo]:
    """List the toolsets that workers have published, with the tools that the caller may use."""
    return views.Page(items=await toolsets.published(backend.pool, caller))


@router.get("/toolsets/{name}/tools")
async def list_toolset_tools(
    name: Id, caller: Caller, backend: Services
) -> views.Page[views.ToolsetTool]:
    """List those of a toolset's tools that the caller may use, with their schemas."""
    return views.Page(items=await toolsets.tools(backend.pool, caller, name))


@router.post("/toolsets/{name}/calls", status_code=201, responses={200: _REPEATED})
async def make_call(
    name: Id,
    new: toolset_calls.NewCall,
    caller: Caller,
    backend: Services,
    response: Response,
    wait: WaitSeconds = 0,
    until: Until = "waiting",
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> views.ToolsetCall:
    """Propose a call of one of a toolset's tools, which passes the same gates as an agent's.

    `wait` and `until` are as for reading a call. A request that repeats an earlier one's
    `Idempotency-Key` and body makes no call. It gets the earlier one, with status 200. An unknown
    tool or invalid arguments give a call that is `refused`, with a `message` for the model.
    """
    run_id, created = await toolset_calls.propose(
        backend.database, caller, name, new, idempotency_key
    )
    backend.dispatcher.deliver_soon(run_id)
    response.status_code = 201 if created else 200
    return await _after_waiting(backend, caller, run_id, wait, until)


@router.get("/calls")
async def list_calls(
    caller: Caller,
    backend: Services,
    toolset: Filter = None,
    thread: Filter = None,
    user: Filter = None,
    cursor: Cursor = None,
    limit: PageSize = 50,
) -> views.Page[views.ToolsetCall]:
    """List the calls of toolsets that the caller may see, newest first."""
    return await toolsets.calls(
        backend.pool, caller, toolset=toolset, thread=thread, user=user, before=cursor, limit=limit
    )


@router.get("/calls/{id}")
async def get_call(
    id: Id, caller: Caller, backend: Services, wait: WaitSeconds = 0, until: Until = "waiting"
) -> views.ToolsetCall:
    """Return a call of a toolset.

    With `wait`, the response comes as soon as the call has settled or is `waiting`, or when that
    time is up. A wait of over 300 seconds is cut to 300.
    """
    call = await toolsets.call(backend.pool, caller, id)
    return await _after_waiting(backend, caller, call.run, wait, until) if wait else call


@router.post("/calls/{id}/cancel")
async def cancel_call(id: Id, caller: Caller, backend: Services) -> views.ToolsetCall:
    """Cancel a call, and its approval if that is pending.

    A mutation that has already started is left to finish, and the call then has its real outcome.
    """
    call = await toolsets.call(backend.pool, caller, id)
    if call.settled and call.status != "cancelled":
        raise Conflict(f"{id} has already settled: its status is {call.status}.")
    await steering.cancel(backend.database, caller, call.run)
    backend.dispatcher.deliver_soon(call.run)
    return await toolsets.call(backend.pool, caller, id)


async def _after_waiting(
    backend: Backend, caller: Principal, run_id: str, seconds: float, until: str
) -> views.ToolsetCall:
    """Return a call once its run is at rest, so that the caller can at once undo or erase that."""
    id, seen = call_id(run_id), None

    def has_moved(now: RunProgress) -> bool:
        return now.status is not RunStatus.RUNNING and now != seen

    if seconds:
        async with backend.streams.interruptible(min(seconds, LONGEST_WAIT_SECONDS)):
            while True:
                seen = await backend.watch.until(run_id, has_moved)
                call = await toolsets.call(backend.pool, caller, id)
                if call.settled or call.status == until:
                    return call
                if call.status == "running":  # It moved on meanwhile, and may stop just as it was.
                    seen = None
    return await toolsets.call(backend.pool, caller, id)
