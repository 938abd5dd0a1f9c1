"""Routes for chat front ends that speak AG-UI."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from ag_ui import core as ag
from fastapi import APIRouter, Depends, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from latchwork.api.agui_events import Chat
from latchwork.api.agui_input import Place, Post
from latchwork.api.backend import Backend, Caller, Services
from latchwork.api.events import permit_for
from latchwork.api.events_reader import Position
from latchwork.api.parameters import Filter, Id
from latchwork.events import EndEvent, PauseEvent
from latchwork.machine.run import RunStatus
from latchwork.store import queries
from latchwork.store.principals import Principal

router = APIRouter(tags=["streams"])

Interrupts = Annotated[
    bool, Query(description="End with an interrupt whenever the run waits for a person.")
]


# Dependencies, since what a stream itself raises comes after its status line.
async def _posted(
    name: Id,
    body: ag.RunAgentInput,
    caller: Caller,
    backend: Services,
    user: Filter = None,
    region: Filter = None,
) -> tuple[Chat, Place]:
    place = await Post(backend, caller, name, user, region, body).carry_out()
    return Chat(place.run, body), place


async def _existing(id: Id, caller: Caller, backend: Services) -> Chat:
    run = await queries.run_row(backend.pool, caller, id)
    blank = ag.RunAgentInput(thread_id=run.thread or id, run_id=id, messages=[])
    return Chat(id, blank, echo=True)


@router.post("/agents/{name}/ag-ui", response_class=EventSourceResponse)
async def chat_over_ag_ui(
    request: Request,
    caller: Caller,
    backend: Services,
    posted: Annotated[tuple[Chat, Place], Depends(_posted)],
    interrupts: Interrupts = False,
) -> AsyncIterator[ServerSentEvent]:
    """Give the last message to the thread's open run, or to a new one, and stream the reply.

    It is text, or JSON text for a typed input. One that starts a run may also hold images and PDFs
    as inline data. Earlier messages, `tools`, `context`, `state` and `forwardedProps` are not
    passed on. Sending it again, or no new one, returns the replies that the front end lacks.

    `RUN_STARTED` has the run's id in `metadata.latchwork.run`. A `MESSAGES_SNAPSHOT` takes back a
    draft. A question ends with `RUN_FINISHED`, and the next message answers it. A wait for an
    approver is the `CUSTOM` event `latchwork.waiting`, and the stream stays open. A halt or a
    failure is a `RUN_ERROR`, with the reason as its `code`.

    In `resume`, a text `payload` is the user's message, and `cancelled` with no new message cancels
    the run. Resuming never decides an approval.
    """
    async for event in _told(request, caller, backend, *posted, interrupts):
        yield _sent(event)


@router.get("/runs/{id}/ag-ui", response_class=EventSourceResponse)
async def stream_as_ag_ui(
    id: Id,
    request: Request,
    caller: Caller,
    backend: Services,
    chat: Annotated[Chat, Depends(_existing)],
    interrupts: Interrupts = False,
) -> AsyncIterator[ServerSentEvent]:
    """The end user's view of a run, from its start, as AG-UI events."""
    async for event in _told(request, caller, backend, chat, Place(id), interrupts):
        yield _sent(event)


async def _told(
    request: Request,
    caller: Principal,
    backend: Backend,
    chat: Chat,
    place: Place,
    interrupts: bool,
) -> AsyncIterator[ag.BaseEvent]:
    yield chat.start()
    permit = permit_for(request, backend, place.run)
    events = backend.streams.follow(place.run, permit, after=Position(place.after), view="user")
    async with aclosing(events):
        async for event in events:
            for told in chat.tell(event):
                yield told
            last = None
            if isinstance(event, PauseEvent) and event.status is RunStatus.WAITING:
                run = await queries.run(backend.pool, caller, place.run)
                last = chat.hand_over(run, interrupts=interrupts)
            elif isinstance(event, PauseEvent | EndEvent):
                last = chat.finish(event)
            if last:
                yield last
                return
    yield ag.RunErrorEvent(message="The stream was closed. The run goes on.", code="disconnected")


def _sent(event: ag.BaseEvent) -> ServerSentEvent:
    # As ASCII, since what a front end sent, and gets back, may hold a lone surrogate.
    return ServerSentEvent(raw_data=json.dumps(event.model_dump(by_alias=True)))
