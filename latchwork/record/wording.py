"""Keeping Latchwork's own wording out of a replay's verdict.

Our words reach a model in two ways. Feedback is stored in the transcript, so the replay goes on
with the recorded words, and later requests are the recorded ones to the byte. Prompts, such as the
one that asks for a summary, are in no export. A request that has one is compared by its other
ingredients when its hash differs.
"""

from dataclasses import replace
from typing import Any

from latchwork.agents.builtins import BUILTINS
from latchwork.agents.definition import Definition
from latchwork.record import explaining
from latchwork.record.lines import Line
from latchwork.record.script import Script
from latchwork.store import transcripts
from latchwork.store.rows import EpochRow
from latchwork.transcript import Message

_DECLARED_INGREDIENTS = (
    "instructions",
    "input",
    "output",
    "graph",
    "strategy",
    "redact",
    "context",
)
_STEP_INGREDIENTS = (
    "purpose",
    "messages",
    "only",
    "menu",
    "max_output",
    "sources",
    "fallback",
    "trial",
)


class Wording:
    """One replay's means of telling a rewording from a difference.

    Args:
        script: The record.
        today: The agent's definition under today's code.
    """

    def __init__(self, script: Script, today: Definition) -> None:
        export = script.export
        self._script = script
        self._epochs = {row.id: row for row in export.epochs}
        self._declared_alike = _ingredients(export.definition) == _ingredients(today)
        self._reworded_builtins = {
            name
            for name in BUILTINS.keys() & today.tools.keys() & export.definition.tools.keys()
            if today.tools[name].spec != export.definition.tools[name].spec
        }
        self._lines = {line.step.message: line for line in script.lines if line.message}
        self._recorded = {row.number: row.body for row in export.messages if row.run == export.run}
        self.replaced: dict[int, Message] = {}
        """Today's messages, by number, where the recorded words were written in their place."""

    def reword(self, run_id: str, number: int, today: Message) -> Message:
        """Return today's message, with the recorded words wherever they are Latchwork's.

        If its step turns out to differ, the replay ends there, so the swap hides nothing.

        Args:
            run_id: The run that writes the message.
            number: Its place in the transcript.
            today: The message as today's code words it.
        """
        if run_id != self._script.export.run or number not in self._recorded:
            return today
        recorded, line = transcripts.load(self._recorded[number]), self._lines.get(number)
        if _form(recorded) != _form(today):
            return today
        # A message with no step repeats a note or a reply to one, which had its own step.
        text = recorded.text if line is None or line.is_our_text else today.text
        if (text, recorded.note) != (today.text, today.note):
            self.replaced[number] = today
        quoted = recorded.quoted if text == recorded.text else today.quoted
        return replace(today, text=text, note=recorded.note, quoted=quoted)

    def only_our_prompt_differs(
        self, recorded: Line, replayed: Line, epoch: EpochRow | None
    ) -> bool:
        """Return whether two requests with different hashes were made of the same ingredients.

        Args:
            recorded: The recorded step of a model call.
            replayed: The step that today's code wrote for it.
            epoch: The epoch of today's request, if it has one.
        """
        was, now = recorded.step.detail, replayed.step.detail
        then = self._epochs.get(was.get("epoch", ""))
        return (
            self._may_be_reworded(recorded, then, epoch)
            and self._declared_alike
            and not self._script.answered_otherwise
            and all(was.get(name) == now.get(name) for name in _STEP_INGREDIENTS)
            and _extent(then) == _extent(epoch)
        )

    def _may_be_reworded(self, line: Line, then: EpochRow | None, now: EpochRow | None) -> bool:
        """Return whether the request has words of ours that are not recorded, or that changed."""
        if then is None or now is None or line.step.detail.keys() & {"aside", "only", "trial"}:
            return True
        folded = then.summary is not None or bool(then.hidden or then.withheld)
        # The instructions end with a sentence of ours if the output has a type.
        instructed_otherwise = then.instructions != now.instructions
        return folded or instructed_otherwise or not self._reworded_builtins.isdisjoint(then.tools)


def _form(message: Message) -> tuple[object, ...]:
    return message.role, message.tool, message.failed, bool(message.note)


def _extent(epoch: EpochRow | None) -> object:
    left_out = epoch and (epoch.hidden, epoch.withheld)
    return epoch and (list(epoch.tools), epoch.first_message, epoch.summary, left_out)


def _ingredients(definition: Definition) -> list[Any]:
    """Return what the user declared that can reach a request."""
    declared = explaining.declared(definition)
    specs = [definition.tools[name].spec for name in definition.listed if name not in BUILTINS]
    return [specs, *(declared[name] for name in _DECLARED_INGREDIENTS)]
