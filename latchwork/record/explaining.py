"""Saying how two things differ, in words that a person can act on."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import takewhile
from operator import eq
from typing import Any

from latchwork.agents.definition import Definition
from latchwork.record.lines import Line
from latchwork.store.rows import RULE, EpochRow
from latchwork.text import shorten

_GLANCE = 300
_MOST_CHANGED_LINES = 12


def described(line: Line) -> str:
    step, detail = line.step, line.step.detail
    subject = f"{step.name} (call {line.call})" if line.call else step.name
    calls = [
        f"{call.name}({call.arguments})" for call in (line.message.calls if line.message else ())
    ]
    text = glance(" ".join([line.text, *calls]))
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
        case "code", _:
            said = f"code (`{subject}`) moves"
        case "child", _:
            said = f"the agent {subject} is started"
        case "guard", _:
            said = f"the guard `{step.name}` fires"
        case "run", _:
            said = f"the run is {step.status} ({step.name})"
        case _:
            said = f"{step.kind} {subject}"
    note = f" ({detail['note']})" if "note" in detail else ""
    return f"{said}: {text}{note}" if text else said


def glance(text: str) -> str:
    return shorten(" ".join(text.split()), _GLANCE)


def changes(before: Any, after: Any, what: str) -> Iterator[str]:
    """Each place at which two JSON values differ."""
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
    """What the user wrote, under the names by which they know it."""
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
    line: Line, epoch: EpochRow | None, definitions: Mapping[str, Definition]
) -> dict[str, Any]:
    """All but the messages, which earlier steps have already vouched for."""
    detail = line.step.detail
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
    return len(text) > _GLANCE // 3 or "\n" in text


def _shown(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), _GLANCE)


def _changed_lines(before: str, after: str) -> list[str]:
    """Long lines are shown from just before where they part."""
    same = sum(1 for _ in takewhile(bool, map(eq, before, after)))
    start = max(before.rfind("\n", 0, same) + 1, same - _GLANCE // 3)
    old, new = (text[start:].splitlines() for text in (before, after))
    lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    changed = [f"{each[0]} {shorten(each[1:], _GLANCE)}" for each in lines if each[0] in "+-"]
    return changed[:_MOST_CHANGED_LINES] or ["only in its line ends"]
