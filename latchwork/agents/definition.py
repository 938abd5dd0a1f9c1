"""An agent as data: what a worker publishes, the API serves and a run pins."""

from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from latchwork.agents.budget import Budget
from latchwork.agents.redact import Redact
from latchwork.machine.call import Effect
from latchwork.text import digest
from latchwork.transcript import ToolSpec

Stage = Literal["reasoning", "summarising", "classifying", "embedding"]


class ToolDefinition(BaseModel, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    approval: bool
    summary: str | None

    @cached_property
    def signature(self) -> str:
        """What must not change between a call's proposal and its start."""
        return digest([self.parameters, self.effect])

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)


class Definition(BaseModel, frozen=True):
    name: str
    models: dict[Stage, dict[str, Any]]
    """Each is the gateway's `Model`, which holds no key."""
    instructions: str | None
    """None where a hook computes them."""
    input: dict[str, Any]
    output: dict[str, Any] | None
    untrusted_input: bool
    review: bool = False
    """Its finished runs wait for a person to read them."""
    tools: dict[str, ToolDefinition]
    listed: list[str]
    """The tools that the user listed. The others are built in, or undo a write."""
    budget: Budget
    redact: Redact | None
    lifetime: float
    outline: dict[str, Any]
    """Its other options and the names of its hooks, for a replay without its code."""

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json"))
