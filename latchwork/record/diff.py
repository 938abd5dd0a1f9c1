"""Where two runs part: what they were set up with, and the first message that they do not share."""

import json
from itertools import zip_longest
from typing import Any

from pydantic import BaseModel, Field

from latchwork.gateway import Model
from latchwork.record import explaining
from latchwork.store import transcripts
from latchwork.store.exports import Export
from latchwork.store.rows import MessageRow
from latchwork.text import as_text
from latchwork.transcript import Message


class Said(BaseModel):
    run: str = Field(description="The run that wrote it, which for a fork can be its source.")
    step: int | None
    text: str


class Side(BaseModel):
    run: str
    ending: str
    rest: list[Said] = Field(description="Its messages from where the two part.")


class Comparison(BaseModel):
    same: bool = Field(description="The same conversation, and the same ending.")
    setup: list[str] = Field(description="How the second was set up otherwise than the first.")
    shared: int = Field(description="Messages that are alike, counted from each run's input.")
    sides: tuple[Side, Side]


def compare(first: Export, second: Export) -> Comparison:
    both = (first, second)
    own = [
        [row for row in each.transcript().values() if row.number >= each.row.goal] for each in both
    ]
    pairs = zip_longest(*(map(_meaning, rows) for rows in own))
    shared = next((at for at, (one, other) in enumerate(pairs) if one != other), len(own[0]))
    one, other = (
        Side(run=each.run, ending=_ending(each), rest=[_said(each, row) for row in rows[shared:]])
        for each, rows in zip(both, own, strict=True)
    )
    setup = list(explaining.changes(_setup(first), _setup(second), ""))
    if _history(first) != _history(second):
        setup.append("the conversation before the input is another")
    same = not (one.rest or other.rest) and one.ending == other.ending
    return Comparison(same=same, setup=setup, shared=shared, sides=(one, other))


def _setup(export: Export) -> dict[str, Any]:
    run, definition = export.row, export.definition
    settings = explaining.declared(definition)
    settings["tools"] = {
        name: each for name, each in settings["tools"].items() if name in run.tools
    }
    models = {stage: Model.model_validate(model) for stage, model in definition.models.items()}
    epochs = [epoch for epoch in export.epochs if epoch.id == run.epoch]
    return settings | {
        "model": models.pop("reasoning").label,
        "models": {stage: model.label for stage, model in models.items()},
        "instructions": epochs[0].instructions if epochs else definition.instructions,
        **{name: getattr(run, name) for name in ("budget", "dry_run", "region", "metadata")},
        "user": run.end_user,
    }


def _history(export: Export) -> list[Any]:
    return [_meaning(row) for row in export.transcript().values() if row.number < export.row.goal]


def _meaning(row: MessageRow) -> Any:
    """Without the provider's ids and the spacing of arguments."""
    message = transcripts.load(row.body)
    calls = [(call.name, _parsed(call.arguments)) for call in message.calls]
    return message.role, message.note, message.text, message.attachments, calls


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _said(export: Export, row: MessageRow) -> Said:
    steps = (step for step in export.steps if (step.run, step.message) == (row.run, row.number))
    number = next((step.number for step in steps), None)
    return Said(run=row.run, step=number, text=_spelt_out(transcripts.load(row.body)))


def _spelt_out(message: Message) -> str:
    speaker = {"tool": f"result of {message.tool}", "assistant": "model"}.get(message.role, "user")
    calls = (f"{call.name}({call.arguments})" for call in message.calls)
    return f"{speaker}: {' '.join(filter(None, (message.note, message.text, *calls)))}"


def _ending(export: Export) -> str:
    run = export.row
    if run.output is not None:
        return f"{run.status}: {as_text(run.output)}"
    return f"{run.status} ({run.stop_reason})" if run.stop_reason else run.status
