"""What a chat front end's request means: a new run, a message to the open one, or only listening.

Of the conversation that it sends, only the last message is read. The thread's own record is the
history, so a browser cannot rewrite what was said or add a tool.
"""

from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ag_ui import core as ag
from pydantic import BaseModel, ValidationError

from latchwork.agents.parameters import InvalidValue
from latchwork.api.backend import Backend
from latchwork.attachment import Attachment
from latchwork.decimals import read_json
from latchwork.store import definitions, events_threads, notes, queries, starting, steering
from latchwork.store.errors import Conflict, Invalid
from latchwork.store.events_threads import Latest
from latchwork.store.principals import Principal
from latchwork.text import digest

M = TypeVar("M", bound=BaseModel)


class _Thread(BaseModel):
    threadId: starting.Name


@dataclass(frozen=True)
class Place:
    """Where the reply to a request begins."""

    run: str
    after: int = 0


@dataclass(frozen=True)
class Post:
    backend: Backend
    caller: Principal
    agent: str
    user: str | None
    region: str | None
    request: ag.RunAgentInput

    async def carry_out(self) -> Place:
        self.caller.require("run", "Talking to an agent")
        _checked(_Thread, threadId=self.request.thread_id)
        latest, text = await self._latest(), self._text()
        if latest and (text is None or latest.taken_by):
            await self._cancel_if_asked(latest)
            return Place(latest.taken_by or latest.run, latest.taken_at or 0)
        if text is None:
            raise Invalid("The last of `messages` must be the user's, since the thread is new.")
        if latest and not latest.ended and latest.agent == self.agent:
            with suppress(Conflict):  # It has just ended.
                return await self._send(latest.run, text)
        return await self._start(text)

    @property
    def _key(self) -> str:
        """Names the message, so that it is taken once however often it is sent."""
        request = self.request
        ids = [request.run_id] if self._answer() else [each.id for each in request.messages[-1:]]
        return f"ag-ui:{digest([self.user, request.thread_id, ids, self._text()])}"

    async def _latest(self) -> Latest | None:
        return await events_threads.latest(
            self.backend.pool, self.caller.name, self.user, self.request.thread_id, self._key
        )

    def _answer(self) -> str | None:
        """Text that resolves an interrupt. It is only a message: approvals are for approvers."""
        given = (each.payload for each in self.request.resume or () if each.status == "resolved")
        return next((payload for payload in given if isinstance(payload, str)), None)

    def _text(self) -> str | None:
        if answer := self._answer():
            return answer
        parts = self._parts()
        texts = (part.text for part in parts if isinstance(part, ag.TextPart))
        return "\n".join(texts) if parts else None

    def _parts(self) -> list[ag.ContentPart]:
        last = self.request.messages[-1] if self.request.messages else None
        if not isinstance(last, ag.UserMessage) or self._answer():
            return []
        return [ag.TextPart(text=last.content)] if isinstance(last.content, str) else last.content

    def _files(self) -> list[Attachment]:
        sources = [part.source for part in self._parts() if not isinstance(part, ag.TextPart)]
        if not all(isinstance(source, ag.DataSource) for source in sources):
            raise Invalid("Send a file's data in the message. Its address is not fetched.")
        try:
            return [Attachment(b64decode(source.value)) for source in sources]
        except ValueError as fault:
            raise Invalid(f"A file in the message cannot be used: {fault}.") from None

    async def _cancel_if_asked(self, latest: Latest) -> None:
        answers = {each.interrupt_id: each.status for each in self.request.resume or ()}
        if answers.get(latest.run) == "cancelled" and not latest.ended:
            await steering.cancel(self.backend.database, self.caller, latest.run)
            self.backend.dispatcher.deliver_soon(latest.run)

    async def _send(self, run_id: str, text: str) -> Place:
        if self._files():
            raise Invalid(f"{run_id} is still open, and only a new run takes files. Send text.")
        run = await queries.run_row(self.backend.pool, self.caller, run_id)
        if self.region not in (None, run.region):
            raise Invalid(
                f"{run_id} is still open, and is not in the region {self.region!r}. "
                "Start another thread."
            )
        note = _checked(notes.Note, text=text)
        await notes.send(self.backend.database, self.caller, run_id, note, key=self._key)
        self.backend.dispatcher.deliver_soon(run_id)
        latest = await self._latest()
        return Place(run_id, (latest and latest.taken_at) or 0)

    async def _start(self, text: str) -> Place:
        pinned, _ = await definitions.current(self.backend.pool, self.agent)
        value: Any = text
        schema = (await definitions.get(self.backend.pool, pinned)).input
        if all(choice.get("type") != "string" for choice in schema.get("anyOf", [schema])):
            with suppress(ValueError, RecursionError):  # The agent's schema then says what fits.
                value = read_json(text)
        options = {
            "thread": self.request.thread_id,
            "user": self.user,
            "attachments": self._files(),
        }
        options |= {"region": self.region} if self.region else {}
        new = _checked(starting.NewRun, agent=self.agent, input=value, **options)
        run_id, _new = await starting.start(self.backend.database, self.caller, new, self._key)
        self.backend.dispatcher.deliver_soon(run_id)
        return Place(run_id)


def _checked(kind: type[M], **fields: Any) -> M:
    try:
        return kind(**fields)
    except ValidationError as error:
        raise Invalid(str(InvalidValue.of(error))) from None
