"""The stubs that answer from the record in place of models, tools' bodies and hooks."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, cast

from latchwork.activities.runtime.pdf_pages import PageCounter
from latchwork.agents.context import Document
from latchwork.agents.errors import Refused
from latchwork.agents.hooks.hook import Hook
from latchwork.agents.scripted import Scripted, Transcript
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values import arguments
from latchwork.agents.values.arguments import Arguments, Unrepeatable
from latchwork.agents.values.parameters import InvalidValue
from latchwork.agents.values.shapes import ResultShape
from latchwork.attachment import Attachment
from latchwork.gateway import Embeddings, Gateway, Model, ModelError, Reply, ReplyOutcome, Tokens
from latchwork.redaction import mask
from latchwork.relevance import ToolIndex
from latchwork.replay import jobs
from latchwork.replay.entries import TraceEntry
from latchwork.replay.jobs import NotRecorded, WorkerDied
from latchwork.replay.recorded_run import MISSING, RecordedRun
from latchwork.text import clean, jsonable, shorten
from latchwork.transcript import Message

NO_TIMEOUT = 10**8
"""So many seconds that they never pass. A replay's timeouts and expiries come from the record."""


class RecordedGateway(Gateway):
    """A gateway that gives the recorded replies and errors, and sends nothing.

    Args:
        record: The recorded run.
    """

    def __init__(self, record: RecordedRun) -> None:
        super().__init__()
        self._record = record

    async def send(self, *_: Any, **__: Any) -> Reply:
        """Wait for the record to reach its next model step, and return that step's reply.

        Raises:
            ModelError: The recorded request failed.
        """
        job = jobs.current.get()
        await job.wait("model")
        entry = self._record.expected(None)
        if entry is None or entry.step.kind != "model":
            await job.abort(NotRecorded("ask the model"))
        if kind := (detail := entry.step.detail).get("error"):
            is_estimated, stop_reason = "estimated" in detail, detail.get("stop_reason")
            tokens = Tokens(**detail["tokens"]) if stop_reason and not is_estimated else None
            raise ModelError(
                entry.text, kind, tokens=tokens, stop_reason=stop_reason, may_have_cost=is_estimated
            )
        return reply_of(self._record, entry)

    async def embed(self, model: Model, texts: Sequence[str], account: Any = None) -> Embeddings:
        """Return dummy vectors, since `RecordedIndex` gives the ranking that came of the real ones.

        Args:
            model: Ignored.
            texts: The texts, each of which gets a vector.
            account: Ignored.

        Raises:
            ModelError: The recorded request failed.
        """
        if self._record.embedding_failed():
            raise ModelError("It failed in the record.", may_have_cost=False)
        return Embeddings([[1.0] for _ in texts], Tokens(0, 0))


class RecordedIndex(ToolIndex):
    """A tool index that gives the recorded ranking.

    Args:
        record: The recorded run.
    """

    def __init__(self, record: RecordedRun) -> None:
        self._record = record

    def rank(self, *_: Any, **__: Any) -> list[str]:
        """Return the tools that the next recorded step lists, whatever the query."""
        expected = self._record.expected(None)
        return list(expected.step.detail.get("tools", ())) if expected else []


class RecordedPages(PageCounter):
    """Gives each PDF the page count that the run used, whatever today's library would count.

    Args:
        record: The recorded run.
    """

    def __init__(self, record: RecordedRun) -> None:
        noted = record.values("pages")
        self._counts = {sha256: pages for counts in noted for sha256, pages in counts.items()}

    async def count(self, pdf: Attachment) -> int:
        """Return the recorded number of pages.

        Args:
            pdf: An attachment of the run.
        """
        if pdf.sha256 in self._counts:
            return self._counts[pdf.sha256]
        # The first release recorded no counts, and guessed them like this.
        return len(re.findall(rb"/Type\s*/Page\b", pdf.data)) or len(pdf.data) // 50_000 + 1


class RecordedPolicy(Scripted):
    """Takes the place of a `Scripted` model, whose replies do not pass through the gateway.

    Args:
        gateway: What gives the recorded replies.
    """

    def __init__(self, gateway: RecordedGateway) -> None:
        self._gateway = gateway

    async def reply(self, transcript: Transcript) -> Message:
        """Return the next recorded reply.

        Args:
            transcript: Ignored.
        """
        return (await self._gateway.send()).message


def reply_of(record: RecordedRun, entry: TraceEntry) -> Reply:
    """Return the reply that a model step recorded, as the gateway gave it.

    Args:
        record: The recorded run, which holds the replies that never became a message.
        entry: The model step.
    """
    detail = entry.step.detail
    if message := entry.message:
        outcome = "answer" if entry.step.status == "rejected" else entry.step.status
    else:
        outcome, rest = record.values("reply", str(entry.number))[0]
        message = replace(rest, text=entry.text)
    tokens = None if "estimated" in detail else Tokens(**detail["tokens"])
    stop_reason = detail.get("stop_reason")
    return Reply(cast(ReplyOutcome, outcome), message, stop_reason, tokens, detail["version"])


class _Malformed(str):
    """The text of a result that did not have its declared type."""

    fault: str


class RecordedResult(ResultShape):
    """Takes the place of a tool's return type. Results are recorded as text, so none is checked.

    Args:
        record: The recorded run.
        retrieves: Whether the real return type has a `Document` in it.
    """

    def __init__(self, record: RecordedRun, *, retrieves: bool) -> None:
        self._record, self._retrieves = record, retrieves
        self.schema = {}

    def parse(self, data: Any) -> Any:
        """Return what the real type made of a callback's data.

        Args:
            data: The data.

        Raises:
            InvalidValue: The real type refused it.
        """
        call = jobs.current.get().call or ""
        expected = self._record.expected(call)
        if expected and (fault := expected.step.detail.get("fault")):
            raise InvalidValue([((), fault)])
        if expected is None or expected.message is None:
            return data
        return _returned(self._record, call, expected.message)

    def mentions(self, kind: type) -> bool:
        """Return whether the real return type has a class in it. Only `Document` is known.

        Args:
            kind: The class.
        """
        return self._retrieves and kind is Document

    def check(self, result: Any) -> Any:
        """Return a result unchanged, unless it failed the check in the recorded run.

        Args:
            result: What `RecordedBodies.run` returned.

        Raises:
            InvalidValue: The recorded result did not have the declared type.
        """
        if isinstance(result, _Malformed):
            raise InvalidValue([((), result.fault)])
        return result


class RecordedBodies:
    """Takes the place of every tool's body.

    Args:
        record: The recorded run.
    """

    def __init__(self, record: RecordedRun) -> None:
        self._record = record
        self._lost: dict[str, int] = {}

    async def run(self, tool: str, /, **_: Any) -> Any:
        """Wait for the record to reach the current call's outcome, and return or raise it.

        Args:
            tool: The tool's name, for the report if the recorded run never ran this call.
        """
        job, record = jobs.current.get(), self._record
        call = job.call or ""
        if record.ran_its_body(call) and self._lost.setdefault(call, record.lost_tries(call)) > 0:
            self._lost[call] -= 1
            await job.abort(WorkerDied())
        await job.wait("body")
        expected, outcome = record.expected(call), record.outcome(call)
        if isinstance(outcome, Exception) and record.ran_its_body(call):
            raise outcome
        if isinstance(outcome, Pending) and record.ran_its_body(call):
            return outcome
        if expected is None or expected.message is None or not record.ran_its_body(call):
            await job.abort(NotRecorded(f"run {tool} (call {call})"))
        return _returned(record, call, expected.message)


def _returned(record: RecordedRun, call: str, shown: Message) -> Any:
    """Rebuild a call's return value from the message `shown`, and a note of what that omits."""
    number, lost = record.calls[call].message, record.outcome(call) or {}
    if lost.get("documents") and not lost.get("fault"):
        return lost["documents"]
    text = record.results.get(number, shown.text).ljust(lost.get("length", 0))
    if lost.get("fault"):
        malformed = _Malformed(record.results.get(number, ""))
        malformed.fault = lost["fault"]
        return malformed
    files = {repr(file): file for file in shown.attachments}
    return [files.get(line, line) for line in text.split("\n")] if files else text


class RecordedDefaults:
    """Takes the place of `Tool.complete`, so that generated ids and times are the recorded ones.

    Args:
        tool: The tool, with its real `complete`.
        record: The recorded run.
        live: Whether the tool has the user's real validators. If they now read a call differently,
            today's arguments are used, so that the difference shows.
    """

    def __init__(self, tool: AnyTool, record: RecordedRun, *, live: bool) -> None:
        self._tool, self._record, self._live = tool, record, live

    def __call__(self, sent: dict[str, Any], *, label: str = "", **options: Any) -> Arguments:
        today = self._tool.complete(sent, label=label, **options)
        notes = self._record.values(f"{self._tool.name}.completed", label)
        then = next((note for note in notes if note["sent"] == sent), None)
        if then is None or (self._live and then.get("fingerprint") != today.fingerprint):
            return today
        if "data" not in then:
            raise then.get("fault", Unrepeatable)
        loaded = arguments.load(self._tool.parameters, then["data"], then["defaulted"])
        return replace(loaded, fingerprint=then["fingerprint"])


class RecordedHook(Hook):
    """Takes the place of a hook, and gives its recorded answer.

    Args:
        hook: The real hook.
        record: The recorded run.
        live: Whether to call the real hook first. Its answer is used unless it touches `deps` or
            asks a model, since either could reach the outside world.
    """

    def __init__(self, hook: Hook, record: RecordedRun, *, live: bool) -> None:
        vars(self).update(vars(hook))
        self._record, self._live = record, live

    async def __call__(self, values: Mapping[str, Any]) -> Any:
        job, record = jobs.current.get(), self._record
        expected = record.expected(job.call)
        if self.source == "next" and expected and expected.step.kind == "code":
            await job.wait("code")
        if self._live:
            deps = _BlockedDeps()
            call = replace(values["call"], deps=deps, classifier=deps)
            with suppress(_DepsUsed):
                try:
                    answer = await super().__call__({**values, "call": call, "deps": deps})
                except Exception as error:
                    answer = error
                if deps.touched:  # The hook may have caught the exception itself.
                    raise _DepsUsed
                await self._compare(answer, call.key)
                if isinstance(answer, Exception):
                    raise answer
                return answer
            record.assumed.add(self.source)
        answer = record.answer(self.source, values["call"].key, job.call)
        if answer is MISSING:
            await job.abort(NotRecorded(f"ask the hook {self.source}, which the run never asked"))
        if isinstance(answer, Exception):
            raise answer
        settles = self.source.endswith((".reconcile", ".abort"))
        outcome = expected.step.status if expected and settles else None
        if outcome == "unknown":
            raise LookupError("The body was still running, so this answer did not count.")
        if outcome == "failed":  # In the first release, finding nothing counted as making sure.
            raise Refused
        return answer

    async def _compare(self, answer: Any, key: str) -> None:
        """Compare the answers that reach the record only inside Latchwork's own words."""
        record, redact = self._record, self._record.export.definition.redact
        if self.source == "done":
            was = _reason(record.answer_for_move(self.source, key))
            now = _reason(answer)
            if was is not None and now is not None and mask(now, redact) != was:
                would = f"send the answer back because {now!r}, and not because {was!r}"
                await jobs.current.get().abort(NotRecorded(would))
        elif self.source == "instructions" or self.source.startswith("stage "):
            recorded = record.answer_for_move(self.source, key)
            if recorded is MISSING or jsonable(recorded) != mask(jsonable(answer), redact):
                record.answered_otherwise.add(self.source)
        elif isinstance(answer, Refused):
            recorded = record.answer(self.source, key, jobs.current.get().call)
            if isinstance(recorded, Refused) and _reason(recorded) != mask(_reason(answer), redact):
                record.refused_otherwise.add(self.source.rpartition(".")[0])


def _reason(verdict: Any) -> str | None:
    """Return the words with which a `done` hook refused an answer, or None if it did not."""
    if isinstance(verdict, str | Refused | AssertionError):
        return shorten(clean(str(verdict)), 4000)
    return "" if verdict is False else None


class _DepsUsed(Exception):
    """Interrupts a hook that tried to use `deps` or a model."""


class _BlockedDeps:
    """Takes the place of `deps` and the classifier, and notes and refuses any use of them."""

    touched = False

    def _refuse(self, *_: Any) -> NoReturn:
        self.touched = True
        raise _DepsUsed

    __getattr__ = __getitem__ = __call__ = __iter__ = __contains__ = __len__ = _refuse
    __bool__ = __enter__ = __aenter__ = __str__ = _refuse
