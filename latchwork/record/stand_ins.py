"""What answers in place of models, tools' bodies and the hooks that ask the outside world."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, cast

from latchwork.activities.pages import PageCounter
from latchwork.agents import arguments
from latchwork.agents.arguments import Arguments, Unrepeatable
from latchwork.agents.context import Document
from latchwork.agents.errors import Refused
from latchwork.agents.hook import Hook
from latchwork.agents.parameters import InvalidValue
from latchwork.agents.scripted import Scripted, Transcript
from latchwork.agents.shapes import ResultShape
from latchwork.agents.tool import AnyTool
from latchwork.attachment import Attachment
from latchwork.gateway import Embeddings, Gateway, Model, ModelError, Outcome, Reply, Tokens
from latchwork.record import jobs
from latchwork.record.jobs import Astray, Died
from latchwork.record.lines import Line
from latchwork.record.script import MISSING, Script
from latchwork.record.values import untag
from latchwork.redaction import mask
from latchwork.relevance import ToolIndex
from latchwork.text import clean, jsonable, shorten
from latchwork.transcript import Message


class RecordedGateway(Gateway):
    def __init__(self, script: Script) -> None:
        super().__init__()
        self._script = script

    async def send(self, *_: Any, **__: Any) -> Reply:
        job = jobs.current.get()
        await job.wait("model")
        line = self._script.due(None)
        if line is None or line.step.kind != "model":
            await job.give_up(Astray("ask the model"))
        if kind := line.step.detail.get("error"):
            raise ModelError(line.text, kind, may_have_cost="estimated" in line.step.detail)
        return reply_of(self._script, line)

    async def embed(self, model: Model, texts: Sequence[str]) -> Embeddings:
        """Vectors are not recorded. `RecordedIndex` gives the ranking that came of them."""
        if self._script.embedding_failed():
            raise ModelError("It failed in the record.", may_have_cost=False)
        return Embeddings([[1.0] for _ in texts], Tokens(0, 0))


class RecordedIndex(ToolIndex):
    def __init__(self, script: Script) -> None:
        self._script = script

    def rank(self, *_: Any, **__: Any) -> list[str]:
        due = self._script.due(None)
        return list(due.step.detail.get("tools", ())) if due else []


class RecordedPages(PageCounter):
    """Gives each PDF the count that the run went by, whatever today's library makes of it."""

    def __init__(self, script: Script) -> None:
        noted = (untag(row.value) for row in script.observed("pages"))
        self._counts = {sha256: pages for counts in noted for sha256, pages in counts.items()}

    async def count(self, pdf: Attachment) -> int:
        if pdf.sha256 in self._counts:
            return self._counts[pdf.sha256]
        # The first release recorded no counts, and guessed them like this.
        return len(re.findall(rb"/Type\s*/Page\b", pdf.data)) or len(pdf.data) // 50_000 + 1


class RecordedPolicy(Scripted):
    def __init__(self, gateway: RecordedGateway) -> None:
        self._gateway = gateway

    async def reply(self, transcript: Transcript) -> Message:
        return (await self._gateway.send()).message


def reply_of(script: Script, line: Line) -> Reply:
    detail = line.step.detail
    if message := line.message:
        outcome = "answer" if line.step.status == "rejected" else line.step.status
    else:
        outcome, rest = untag(script.observed("reply", str(line.number))[0].value)
        message = replace(rest, text=line.text)
    tokens = None if "estimated" in detail else Tokens(**detail["tokens"])
    return Reply(
        cast(Outcome, outcome), message, detail.get("stop_reason"), tokens, detail["version"]
    )


class _Malformed(str):
    """The text of a result that did not have its declared type."""

    fault: str


class RecordedResult(ResultShape):
    """A result was recorded as text, so its type cannot be checked again."""

    def __init__(self, *, retrieves: bool) -> None:
        self._retrieves = retrieves

    def mentions(self, kind: type) -> bool:
        return self._retrieves and kind is Document

    def check(self, result: Any) -> Any:
        if isinstance(result, _Malformed):
            raise InvalidValue([((), result.fault)])
        return result


class RecordedBodies:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._lost: dict[str, int] = {}
        results = script.export.results
        self._whole = {row.message: row.text for row in results if row.run == script.export.run}

    async def run(self, tool: str, /, **_: Any) -> Any:
        job, script = jobs.current.get(), self._script
        call = job.call or ""
        if script.ran_its_body(call) and self._lost.setdefault(call, script.lost_tries(call)) > 0:
            self._lost[call] -= 1
            await job.give_up(Died())
        await job.wait("body")
        due, outcome = script.due(call), script.outcome(call)
        if isinstance(outcome, Exception) and script.ran_its_body(call):
            raise outcome
        if due is None or due.message is None or not script.ran_its_body(call):
            await job.give_up(Astray(f"run {tool} (call {call})"))
        return self._returned(due.message, script.calls[call].message, outcome or {})

    def _returned(self, shown: Message, number: int, lost: Mapping[str, Any]) -> Any:
        if lost.get("documents") and not lost.get("fault"):
            return lost["documents"]
        text = self._whole.get(number, shown.text).ljust(lost.get("length", 0))
        if lost.get("fault"):
            malformed = _Malformed(self._whole.get(number, ""))
            malformed.fault = lost["fault"]
            return malformed
        files = {repr(file): file for file in shown.attachments}
        return [files.get(line, line) for line in text.split("\n")] if files else text


class RecordedDefaults:
    """Takes the place of `Tool.complete`, so that ids and times are those that the run made.

    Args:
        tool: The tool, with its own `complete`.
        script: The record.
        live: Today's validators are at hand, and a call that they read otherwise is a difference.
    """

    def __init__(self, tool: AnyTool, script: Script, *, live: bool) -> None:
        self._tool, self._script, self._live = tool, script, live

    def __call__(self, sent: dict[str, Any], *, label: str = "", **options: Any) -> Arguments:
        today = self._tool.complete(sent, label=label, **options)
        notes = (
            untag(row.value) for row in self._script.observed(f"{self._tool.name}.completed", label)
        )
        then = next((note for note in notes if note["sent"] == sent), None)
        if then is None or (self._live and then.get("fingerprint") != today.fingerprint):
            return today
        if "data" not in then:
            raise Unrepeatable
        loaded = arguments.load(self._tool.parameters, then["data"], then["defaulted"])
        return replace(loaded, fingerprint=then["fingerprint"])


class RecordedHook(Hook):
    """`live`: today's code is asked, unless it reaches for `deps` or a model."""

    def __init__(self, hook: Hook, script: Script, assumed: set[str], *, live: bool) -> None:
        vars(self).update(vars(hook))
        self._script, self._assumed, self._live = script, assumed, live

    async def __call__(self, values: Mapping[str, Any]) -> Any:
        job, script = jobs.current.get(), self._script
        due = script.due(job.call)
        if self.source == "next" and due and due.step.kind == "code":
            await job.wait("code")
        if self._live:
            world = _ClosedWorld()
            call = replace(values["call"], deps=world, classifier=world)
            with suppress(_Closed):
                try:
                    answer = await super().__call__({**values, "call": call, "deps": world})
                except Exception as error:
                    answer = error
                if world.touched:  # Even if the hook caught that.
                    raise _Closed
                await self._compare(answer, call.key)
                if isinstance(answer, Exception):
                    raise answer
                return answer
            self._assumed.add(self.source)
        answer = script.answer(self.source, values["call"].key, job.call)
        if answer is MISSING:
            await job.give_up(Astray(f"ask the hook {self.source}, which the run never asked"))
        if isinstance(answer, Exception):
            raise answer
        outcome = due.step.status if due and self.source.endswith(".reconcile") else None
        if outcome == "unknown":
            raise LookupError("The body was still running, so this answer did not count.")
        if outcome == "failed":  # In the first release, finding nothing counted as making sure.
            raise Refused
        return answer

    async def _compare(self, answer: Any, key: str) -> None:
        """Compare the answers that reach the record only inside Latchwork's own words."""
        script, redact = self._script, self._script.export.definition.redact
        if self.source == "done":
            was = _reason(script.answer_for_move(self.source, key))
            now = _reason(answer)
            if was is not None and now is not None and mask(now, redact) != was:
                would = f"send the answer back because {now!r}, and not because {was!r}"
                await jobs.current.get().give_up(Astray(would))
        elif self.source == "instructions" or self.source.startswith("stage "):
            recorded = script.answer_for_move(self.source, key)
            if recorded is MISSING or jsonable(recorded) != mask(jsonable(answer), redact):
                script.answered_otherwise.add(self.source)
        elif isinstance(answer, Refused):
            recorded = script.answer(self.source, key, jobs.current.get().call)
            if isinstance(recorded, Refused) and _reason(recorded) != mask(_reason(answer), redact):
                script.refused_otherwise.add(self.source.rpartition(".")[0])


def _reason(verdict: Any) -> str | None:
    """Return the words with which a `done` hook refused an answer, or None if it did not."""
    if isinstance(verdict, str | Refused | AssertionError):
        return shorten(clean(str(verdict)), 4000)
    return "" if verdict is False else None


class _Closed(Exception):
    pass


class _ClosedWorld:
    touched = False

    def _refuse(self, *_: Any) -> NoReturn:
        self.touched = True
        raise _Closed

    __getattr__ = __getitem__ = __call__ = __iter__ = __contains__ = __len__ = _refuse
    __bool__ = __enter__ = __aenter__ = __str__ = _refuse
