"""Mermaid diagrams of the transition tables."""

from collections.abc import Mapping
from typing import TypeVar

State = TypeVar("State", bound=str)


def mermaid(transitions: Mapping[State, Mapping[State, str]]) -> str:
    lines = ["stateDiagram-v2", f"    [*] --> {next(iter(transitions))}"]
    for source, targets in transitions.items():
        lines += [f"    {source} --> {target}: {cause}" for target, cause in targets.items()]
    lines += [f"    {state} --> [*]" for state, targets in transitions.items() if not targets]
    return "\n".join(lines)
