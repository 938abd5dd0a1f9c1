"""The versions of an agent's definition, and how each differs from the one before it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise, zip_longest
from typing import Any

from latchwork.agents.definition import Definition
from latchwork.api.console.formats import literal
from latchwork.store import definitions
from latchwork.store.db.database import Queryable

VERSIONS_SHOWN = 20


@dataclass(frozen=True)
class DefinitionChange:
    """One part of a definition that was added, removed or changed.

    Attributes:
        path: Where it is, such as `tools.refund.description`.
        lines: A diff of its value. Each line starts with `-`, `+` or a space, or is `…`.
    """

    path: str
    lines: list[str]


@dataclass(frozen=True)
class AgentVersion:
    """A definition that a deploy made current. `changes` is None for the first on record."""

    digest: str
    deployed_at: datetime
    changes: list[DefinitionChange] | None


async def history(db: Queryable, agent: str) -> list[AgentVersion]:
    """Return the latest versions of a published agent, newest first.

    Args:
        db: The database.
        agent: The agent's name.
    """
    found = await definitions.versions(db, agent, VERSIONS_SHOWN + 1)
    data = [_as_declared(definition) for _, definition in found]
    changes = [list(_compare([], old, new)) for new, old in pairwise(data)]
    return [
        AgentVersion(definition.digest, deployed_at, changed)
        for (deployed_at, definition), changed in zip_longest(found[:VERSIONS_SHOWN], changes)
    ]


def _as_declared(definition: Definition) -> dict[str, Any]:
    """Return a definition as data, with each option where its author would look for it."""
    data = definition.model_dump(mode="json")
    outline: dict[str, Any] = data.pop("outline")
    for name, tool in outline.pop("tools", {}).items():
        data["tools"][name] |= tool["options"] | {"hooks": tool["hooks"]}
    return outline | data


def _compare(path: list[str], old: Any, new: Any) -> Iterator[DefinitionChange]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            yield from _compare([*path, key], old.get(key), new.get(key))
    elif old != new:
        # The first three lines are a unified diff's headers, and `@@` marks lines left out.
        diff = list(difflib.unified_diff(_lines(old), _lines(new), n=2, lineterm=""))[3:]
        yield DefinitionChange(".".join(path), ["…" if it[0] == "@" else it for it in diff])


def _lines(value: Any) -> list[str]:
    if value is None:
        return []
    return (value if isinstance(value, str) else literal(value, 2)).split("\n")
