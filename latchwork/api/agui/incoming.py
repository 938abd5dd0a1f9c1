"""Acts on a chat front end's request: starts a run, sends messages to the open run, or cancels it.

A front end sends its whole conversation each time, and sends it again after a lost connection. We
take the history from the thread's own record instead, so a browser cannot rewrite what was said or
add a tool. The request is compared with that record, and only what is new in it is passed on.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar

from ag_ui import core as ag
from pydantic import BaseModel, ValidationError

from latchwork.agents.definition import Definition
from latchwork.agents.values.parameters import InvalidValue
from latchwork.api.agui import outgoing
from latchwork.api.agui.messages import ChatRequest, MessageContent, text_of
from latchwork.api.backend import Backend
from latchwork.decimals import read_json
from latchwork.machine.stops import StopReason
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.errors import Conflict, Invalid
from latchwork.store.queries import event_log
from latchwork.store.queries.event_log import ThreadStep
from latchwork.store.runs import notes, starting, steering
from latchwork.store.transaction import lock_run
from latchwork.text import as_text, clean, digest

M = TypeVar("M", bound=BaseModel)

_NOTHING_USABLE = "(This message held nothing that could be read.)"
_OUT_OF_DATE = "An answer was left out: what it answers is no longer open."


class _Thread(BaseModel):
    """Validates the thread's name, under the field name that the front end knows."""

    threadId: starting.Name


@dataclass(frozen=True)
class ChatHandler:
    """Handles one chat request.

    Attributes:
        backend: The API's connections.
        caller: The principal that sent the request.
        agent: The name of the agent that it addresses.
        user: The end user on whose behalf it was sent.
        region: The region that the run must keep to.
        request: The request's body.
    """

    backend: Backend
    caller: Principal
    agent: str
    user: str | None
    region: str | None
    request: ChatRequest

    async def handle(self) -> tuple[str, list[str]]:
        """Act on the request.

        Returns:
            The id of the run to stream, and a sentence on each thing that was left out.

        Raises:
            RequestError: The request was refused, and nothing was done.
        """
        self.caller.require("run", "Talking to an agent")
        _validated(_Thread, threadId=self.request.thread_id)
        # A conflict can mean that the run has just ended, or that a copy of this request came
        # first. Reading the thread again shows what is left to do.
        for _ in range(2):
            with suppress(Conflict):
                return await self._handle_once()
        return await self._handle_once()

    async def _handle_once(self) -> tuple[str, list[str]]:
        thread = await event_log.steps(
            self.backend.pool, self.caller.id, self.user, self.request.thread_id
        )
        new = _NewInput(self, thread)
        new.read_resume()
        new.read_messages()
        is_abandoned = new.cancels_interrupt and not new.messages
        if new.open_run and (self.request.asks_to_cancel or is_abandoned):
            await steering.cancel(self.backend.database, self.caller, run_id := new.open_run)
        elif new.open_run and (new.to_send or new.messages):
            await self._send(run_id := new.open_run, new)
        elif new.messages:
            run_id = await self._start(new)
        elif new.run:
            return new.run, new.left_out
        else:
            raise Invalid("The last of `messages` must be the user's, since the thread is new.")
        self.backend.dispatcher.deliver_soon(run_id)
        return run_id, new.left_out

    def key(self, id: str, text: str) -> str:
        """Return the idempotency key of a message or an answer, so that a repeat is recognised.

        Args:
            id: The id of the message, or of the interrupt that is answered.
            text: Its text.
        """
        return f"ag-ui:{digest([self.user, self.request.thread_id, [id], text])}"

    async def _send(self, run_id: str, new: "_NewInput") -> None:
        run = await access.run_row(self.backend.pool, self.caller, run_id)
        if self.region not in (None, run.region):
            raise Invalid(
                f"{run_id} is still open, and is not in the region {self.region!r}. "
                "Start another thread."
            )
        content = self.request.content_of(new.messages, max_files=0)
        if new.messages:
            shown = new.shown_questions
            question = shown[0].question if shown and content.text.strip() else None
            new.add_note(_usable_text(content), question, new.last_key)
        definition = await definitions.get(self.backend.pool, run.definition)
        context = self._context(definition, content, new)
        await notes.send(self.backend.database, self.caller, run_id, *new.to_send, context=context)

    async def _start(self, new: "_NewInput") -> str:
        pinned, _ = await definitions.current(self.backend.pool, self.agent)
        definition = await definitions.get(self.backend.pool, pinned)
        choices = definition.input.get("anyOf", [definition.input])
        is_typed = all(choice.get("type") != "string" for choice in choices)
        if is_typed and new.messages[:-1]:
            new.left_out.append("Earlier messages were left out: the input is one JSON value.")
        messages = new.messages[-1:] if is_typed else new.messages
        content = self.request.content_of(messages, starting.MAX_ATTACHMENTS)
        value: Any = _usable_text(content)
        if is_typed:
            with suppress(ValueError, RecursionError):  # The agent's schema refuses it later.
                value = read_json(value)
        options = {"thread": self.request.thread_id, "user": self.user}
        options |= {"region": self.region} if self.region else {}
        new_run = _validated(
            starting.NewRun, agent=self.agent, input=value, attachments=content.files, **options
        )
        key, context = f"{new.last_key}:{self.agent}", self._context(definition, content, new)
        async with self.backend.database.transaction() as connection:
            run_id, _ = await starting.accept(connection, self.caller, new_run, key, context)
            # A cancel can arrive before the request that it is meant to stop. So it creates the run
            # already cancelled, and that request then finds this run by its key.
            if self.request.asks_to_cancel:
                tx, name = await lock_run(connection, run_id), self.caller.id
                said = f"Cancelled by {name}."
                await steering.request_stop(tx, StopReason.CANCELLED, said, by=name)
                await tx.flush()
        return run_id

    def _context(self, definition: Definition, content: MessageContent, new: "_NewInput") -> str:
        """Return what the model is told beside the messages, and note what is left out."""
        new.left_out += content.left_out
        given = "\n".join(f"{it.description}: {it.value}" for it in self.request.context or ())
        if given and (definition.graph or len(given) > notes.MAX_CHARACTERS):
            too_long = f"it is over {notes.MAX_CHARACTERS:,} characters"
            why = "a pipeline reads only its input" if definition.graph else too_long
            new.left_out.append(f"The context was left out: {why}.")
            given = ""
        lines = filter(None, [given, *dict.fromkeys(content.left_out)])
        return "" if definition.graph else "\n".join(lines)


@dataclass
class _NewInput:
    """What a request holds that its thread does not have yet.

    `read_resume` and then `read_messages` fill it in.
    """

    handler: ChatHandler
    thread: list[ThreadStep]
    to_send: list[notes.Note] = field(default_factory=list)
    """The messages and answers for the open run."""
    messages: list[ag.UserMessage] = field(default_factory=list)
    """The user's new messages."""
    cancels_interrupt: bool = False
    """Whether `resume` cancels an interrupt that is still open."""
    left_out: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._own = [step for step in self.thread if step.agent == self.handler.agent]
        self._received = self._runs_by_key(self._own)
        """The run that received each of this agent's messages, by the message's key."""
        self.run = self._own[-1].run if self._own else None
        """The run whose replies the front end wants, if nothing is new."""
        self.open_run = self.run if self._own and not self._own[-1].run_ended else None

    @property
    def last_key(self) -> str:
        """The key of the newest message. Earlier new messages are joined to it, and share it."""
        return self._key_of(self.messages[-1])

    @property
    def shown_questions(self) -> list[ThreadStep]:
        """The open questions that the front end has shown, and that `resume` does not answer."""
        ids = {each.id for each in self.handler.request.messages}
        answered = {note.question for note in self.to_send}
        return [
            step
            for step in self._own
            if step.is_open_question and step.question not in answered and _id_of(step) in ids
        ]

    def add_note(self, text: str, question: str | None, key: str) -> None:
        """Add a message for the open run.

        Args:
            text: The message.
            question: The id of the question that it answers, or None if it answers none.
            key: Its idempotency key.
        """
        self.to_send.append(_validated(notes.KeyedNote, text=text, question=question, key=key))

    def read_resume(self) -> None:
        """Read the request's `resume`. Each entry applies only to the interrupt that it names."""
        still_open = {
            outgoing.question_interrupt_id(step.run, step.question): step.question
            for step in self._own
            if step.question and step.is_open_question
        }
        wait = None
        if self.open_run:
            inputs = (s.number for s in self._own if s.run == self.run and not s.question)
            wait = outgoing.wait_interrupt_id(self.open_run, max(inputs, default=1))
        for id, entry in {it.interrupt_id: it for it in self.handler.request.resume or ()}.items():
            question, is_open = still_open.get(id), id in still_open or id == wait
            text, key = _payload_text(entry), self.handler.key(id, _payload_text(entry))
            if entry.status == "cancelled":
                self.cancels_interrupt |= is_open
            elif not text.strip() or key in self._received:
                continue
            elif not is_open:
                self.left_out.append(_OUT_OF_DATE)
            elif question or isinstance(entry.payload, str):
                # A front end cannot approve. Its text for any other wait is an ordinary message.
                self.add_note(text, question, key)

    def read_messages(self) -> None:
        """Collect the user's last messages, except for repeats and answers that come too late."""
        unanswered = self.handler.request.unanswered
        # A front end may put its last message to a second agent, so that one is new unless this
        # agent has received it. An earlier message is new only if no agent has.
        received_by_any = self._runs_by_key(self.thread)
        streamed = set(map(_id_of, self.thread))
        for message in reversed(unanswered):
            received = self._received if message is unanswered[-1] else received_by_any
            if (key := self._key_of(message)) in received or message.id in streamed:
                self.run = self._received.get(key, self.run)
                break
            self.messages.insert(0, message)

        # Some front ends also show an answer as a message, and a user may type it again.
        asked = [] if self.shown_questions else self._last_questions()
        answers = {_payload_text(entry) for entry in self.handler.request.resume or ()}
        answers |= {step.answer or "" for step in asked}
        self.messages = [m for m in self.messages if clean(text_of(m)) not in answers - {""}]
        if asked and self.messages[:1] == unanswered[:1] != [] and self._is_stale(asked[-1]):
            self.left_out.append(_OUT_OF_DATE)
            del self.messages[0]

    def _last_questions(self) -> list[ThreadStep]:
        """Return the questions that the user's last messages directly follow, oldest first."""
        request = self.handler.request
        questions = {_id_of(step): step for step in self._own if step.question}
        earlier = request.conversation[::-1][len(request.unanswered) :]
        return [questions[m.id] for m in takewhile(lambda m: m.id in questions, earlier)][::-1]

    def _is_stale(self, step: ThreadStep) -> bool:
        """Return whether the message after this question is an answer that comes too late.

        If the question was answered through `resume`, that message is about something else.
        """
        interrupt = outgoing.question_interrupt_id(step.run, step.question or "")
        return (
            step.answer is not None
            and self.handler.key(interrupt, step.answer) not in self._received
        )

    def _key_of(self, message: ag.UserMessage) -> str:
        return self.handler.key(message.id, text_of(message))

    @staticmethod
    def _runs_by_key(steps: list[ThreadStep]) -> dict[str, str]:
        # The key that starts a run ends with the agent's name, since each agent needs its own.
        return {it.key.removesuffix(f":{it.agent}"): it.run for it in steps if it.key}


def _id_of(step: ThreadStep) -> str:
    return outgoing.message_id(step.run, step.number)


def _payload_text(entry: ag.ResumeEntry) -> str:
    return "" if entry.payload is None or entry.status == "cancelled" else as_text(entry.payload)


def _usable_text(content: MessageContent) -> str:
    is_all_left_out = content.left_out and not (content.text.strip() or content.files)
    return _NOTHING_USABLE if is_all_left_out else content.text


def _validated(kind: type[M], **fields: Any) -> M:
    try:
        return kind(**fields)
    except ValidationError as error:
        raise Invalid(str(InvalidValue.of(error))) from None
