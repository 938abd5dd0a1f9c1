"""Puts steps, and the differences between two values, into words for a report."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import takewhile
from operator import eq
from typing import Any

from latchwork.agents.definition import Definition
from latchwork.replay.entries import TraceEntry
from latchwork.store.rows import RULE, EpochRow
from latchwork.text import shorten

_EXCERPT_LENGTH = 300
_MAX_CHANGED_LINES = 12


def describe_step(entry: TraceEntry) -> str:
    """Return a phrase that says what happened in a step, such as "a rule approves pay".

    Args:
        entry: The step.
    """
    step, detail = entry.step, entry.step.detail
    subject = f"{step.name} (call {entry.call})" if entry.call else step.name
    calls = [
        f"{call.name}({call.arguments})" for call in (entry.message.calls if entry.message else ())
    ]
    text = excerpt(" ".join([entry.text, *calls]))
    match step.kind, step.status:
        case "approval", "pending":
            said = f"a person is asked to approve {subject}"
        case "approval", "approved" if detail.get("decided_by") == RULE:
            said = f"a rule approves {subject}"
        case "approval", _:
            said = f"the approval of {subject} is {step.status}"
        case "tool", _:
            by = f" by the guard `{detail['guard']}`" if "guard" in detail else ""
            said = f"{subject} {step.status}{by if step.status == 'refused' else ''}"
        case "model", _:
            said = f"{subject} is asked for {detail.get('stage')}, and its reply is {step.status}"
        case "code" | "child", _:
            is_code = step.kind == "code"
            said = f"code (`{subject}`) moves" if is_code else f"the agent {subject} is started"
        case "callback", _:
            said = f"{subject} is pending ({step.status})"
        case "guard", _:
            said = f"the guard `{step.name}` fires"
        case "run", _:
            said = f"the run is {step.status} ({step.name})"
        case _:
            said = f"{step.kind} {subject}"
    note = f" ({detail['note']})" if "note" in detail else ""
    return f"{said}: {text}{note}" if text else said


def excerpt(text: str) -> str:
    """Return a text on one line, shortened to fit in a report.

    Args:
        text: Any text.
    """
    return shorten(" ".join(text.split()), _EXCERPT_LENGTH)


def changes(before: Any, after: Any, what: str) -> Iterator[str]:
    """Yield a sentence for each place at which two JSON values differ.

    Args:
        before: The old value.
        after: The new value.
        what: The values' name, which starts each path. It may be empty for two objects.
    """
    if before == after:
        return
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            place = f"{what}.{key}" if what else key
            if key not in after:
                yield f"{place} is gone"
            elif key not in before:
                yield f"{place} is new: {_shown(after[key])}"
            else:
                yield from changes(before[key], after[key], place)
    elif isinstance(before, str) and isinstance(after, str) and _is_prose(before + after):
        yield "\n".join([f"{what} changed:", *_changed_lines(before, after)])
    else:
        yield f"{what} was {_shown(before)}, and is now {_shown(after)}"


def declared(definition: Definition) -> dict[str, Any]:
    """Return an agent's settings under the names that the user wrote them with.

    Args:
        definition: The agent's definition.
    """
    data = definition.model_dump(mode="json", exclude={"models", "tools", "listed", "outline"})
    outline = definition.outline
    tools = {
        name: definition.tools[name].model_dump(
            mode="json", exclude={"name", "approval", "summary"}
        )
        | outline["tools"][name]["options"]
        | dict.fromkeys(outline["tools"][name]["hooks"], "a hook")
        for name in definition.listed
    }
    hooks = dict.fromkeys(outline["hooks"], "a hook")
    return data | hooks | {"context": outline["context"], "tools": tools}


def request_parts(
    entry: TraceEntry, epoch: EpochRow | None, definitions: Mapping[str, Definition]
) -> dict[str, Any]:
    """Return what a request was built from, except its messages, which were compared already.

    Args:
        entry: A model step.
        epoch: The request's epoch, if it has one.
        definitions: The definitions that hold the epoch's tools, by digest.
    """
    detail = entry.step.detail
    parts = {"max_output": detail.get("max_output")}
    if epoch is None:
        return parts
    specs = {name: asdict(definitions[pin].tools[name].spec) for name, pin in epoch.tools.items()}
    return parts | {
        "instructions": epoch.instructions,
        "tools": specs,
        "the menu": list(detail.get("menu", specs)),
        "what is left out of the context": epoch.hidden,
    }


def _is_prose(text: str) -> bool:
    return len(text) > _EXCERPT_LENGTH // 3 or "\n" in text


def _shown(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), _EXCERPT_LENGTH)


def _changed_lines(before: str, after: str) -> list[str]:
    """Return a short diff of two texts. A long line is shown from just before it first differs."""
    same = sum(1 for _ in takewhile(bool, map(eq, before, after)))
    start = max(before.rfind("\n", 0, same) + 1, same - _EXCERPT_LENGTH // 3)
    old, new = (text[start:].splitlines() for text in (before, after))
    lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    changed = [
        f"{each[0]} {shorten(each[1:], _EXCERPT_LENGTH)}" for each in lines if each[0] in "+-"
    ]
    return changed[:_MAX_CHANGED_LINES] or ["only in its line ends"]
