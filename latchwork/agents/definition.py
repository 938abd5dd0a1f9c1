"""An agent as plain data, which a worker publishes, the API serves and a run keeps.

Definitions are stored in the database and in exports under their digest, so their fields are a
stored format.
"""

import json
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from latchwork.agents.budget import Budget
from latchwork.agents.redact import Redact
from latchwork.machine.call import Effect
from latchwork.text import digest
from latchwork.transcript import ToolSpec

END = "END"
"""The target of an edge that ends a pipeline's run."""


class Node(BaseModel, frozen=True):
    """One stage of a pipeline, with the edges that leave it."""

    kind: Literal["function", "ask", "call", "each"]
    into: str | None = None
    """The field of the state that takes the stage's result."""
    tool: str | None = None
    instructions: str = ""
    limit: int = 1
    """The most items that an `each` stage may be given."""
    on: str | None = None
    """The field of the state whose value picks the edge, if the stage has a `Route`."""
    edges: dict[str, str] = {}
    """The next stage for each value of `on`, written as JSON. Without `on`, the only key is `""`.
    """
    otherwise: str | dict[str, str] | None = None
    """The stage to go to if the call gives no result, or a stage for each reason for that."""

    @property
    def targets(self) -> dict[str, str]:
        """The stages that can come next, by the label that each edge has in a drawing."""
        labelled = {
            value and f"{self.on} = {json.loads(value)}": target
            for value, target in self.edges.items()
        }
        if isinstance(self.otherwise, dict):
            return labelled | self.otherwise
        return labelled | ({"fails": self.otherwise} if self.otherwise else {})


class Graph(BaseModel, frozen=True):
    """A pipeline's stages and edges."""

    nodes: dict[str, Node]
    """The stages by name. A run starts at the first."""
    output: str | None
    """The field that is the run's output, or None for the whole state."""

    @property
    def start(self) -> str:
        """The name of the first stage."""
        return next(iter(self.nodes))

    def mermaid(self) -> str:
        """Return the graph as the source of a Mermaid flowchart."""
        ids = {name: f"n{number}" for number, name in enumerate([*self.nodes, END])}
        lines = ["flowchart TD", f'    {ids[END]}(["end"])']
        for name, node in self.nodes.items():
            title = _escape_for_mermaid(f"{name}: {node.tool or node.kind}")
            lines.append(f'    {ids[name]}["{title}"]')
            for label, target in node.targets.items():
                arrow = f'-->|"{_escape_for_mermaid(label)}"|' if label else "-->"
                lines.append(f"    {ids[name]} {arrow} {ids[target]}")
        return "\n".join(lines)


def _escape_for_mermaid(text: str) -> str:
    return "".join(c if c.isalnum() or c in " :=_.-" else f"#{ord(c)};" for c in text)


Stage = Literal["reasoning", "summarising", "classifying", "embedding"]
"""A job for which an agent can have a separate model. It is unrelated to a pipeline's stages."""


class ToolDefinition(BaseModel, frozen=True):
    """A tool as plain data."""

    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    approval: bool
    summary: str | None
    agent: str | None = None
    """The name of the sub-agent that a call runs, if the tool stands for one."""
    handoff: bool = False
    """Whether that sub-agent's answer ends the calling run."""

    @cached_property
    def signature(self) -> str:
        """A digest that is equal for two versions of a tool that a model would call alike."""
        return digest([without_prose(self.parameters), self.effect])

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is told about the tool."""
        return ToolSpec(self.name, self.description, self.parameters)


_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("default", "const", "enum")
_PROSE = ("description", "title", "examples", "$comment")


def without_prose(schema: Any) -> Any:
    """Return a schema without its descriptions, since rewording does not change what a call means.

    Args:
        schema: A JSON Schema, or any part of one.
    """
    if isinstance(schema, list):
        return [without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema

    def of_keyword(keyword: str, value: Any) -> Any:
        # The keys under these are users' names, which may well be `default` or `title`.
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            return {name: without_prose(each) for name, each in value.items()}
        return value if keyword in _DATA else without_prose(value)

    return {key: of_keyword(key, value) for key, value in schema.items() if key not in _PROSE}


class Team(BaseModel, frozen=True):
    """Who shares an agent's runs, and what is kept from them. `Agent` describes each field."""

    viewers: str | None = None
    operators: str | None = None
    private_metadata: list[str] = []


class Definition(BaseModel, frozen=True):
    """An agent as plain data. Most fields mirror the arguments of `Agent`."""

    name: str
    models: dict[Stage, dict[str, Any]]
    """The gateway's `Model` for each stage, as JSON. It holds no API key."""
    instructions: str | None
    """The system prompt, or None if a hook computes it."""
    input: dict[str, Any]
    output: dict[str, Any] | None
    """The JSON Schema of the answer, or None if the answer is plain text."""
    untrusted_input: bool
    review: bool = False
    """Whether finished runs wait for a person to read them."""
    tools: dict[str, ToolDefinition]
    listed: list[str]
    """The names of the tools that the user listed. The others are built in, or undo a write."""
    description: str
    strategy: dict[str, Any]
    graph: Graph | None
    budget: Budget
    redact: Redact | None
    lifetime: float
    outline: dict[str, Any]
    """The other options and the parameters of each hook, for a replay without the agent's code."""

    @property
    def keeps_a_memo(self) -> bool:
        """Whether its runs have state besides the transcript, such as a plan or a pipeline's."""
        return self.graph is not None or self.strategy["kind"] != "react"

    @property
    def is_toolset(self) -> bool:
        """Whether it is a `Toolset`, whose callers propose its calls."""
        return bool(self.strategy["kind"] == "toolset")

    @property
    def key_namespaces(self) -> set[str]:
        """The namespaces of its tools' business keys, including the former ones."""
        namespaces: set[str] = set()
        for name, tool in self.outline["tools"].items():
            if key := tool["options"].get("key"):
                is_plain = isinstance(key, str)
                namespaces |= {name} if is_plain else {key["namespace"], *key["formerly"]}
        return namespaces

    @property
    def team(self) -> Team:
        """Who shares its runs. It is kept in `outline`, so that it is absent if it is not used."""
        return Team(**self.outline.get("team", {}))

    @property
    def inherited_redaction(self) -> Redact | None:
        """The rules that `inheriting` added to the agent's own, if any."""
        inherited = self.outline.get("inherited")
        return Redact(**inherited["redact"]) if inherited else None

    @property
    def declared_digest(self) -> str:
        """The digest that the definition had before `inheriting` changed it."""
        return str(self.outline.get("inherited", {}).get("by", self.digest))

    def inheriting(self, rules: Redact | None) -> "Definition":
        """Return the definition for a run that takes content from another, such as its parent.

        Args:
            rules: The other run's redaction rules. They are added to this agent's own, unless it
                says `redact=False`.
        """
        if rules is None or not self.outline.get("inherits_redaction", True):
            return self
        redact = self.redact.joined(rules) if self.redact else rules
        if redact == self.redact:
            return self
        inherited = {"by": self.declared_digest, "redact": rules.model_dump(mode="json")}
        changes = {"redact": redact, "outline": self.outline | {"inherited": inherited}}
        return Definition(**self.model_dump() | changes)

    def lacks_region(self, region: str) -> str | None:
        """Return the first stage that has no model in a region, or None if all have one.

        Scripted and local models count as being in every region.

        Args:
            region: The region's name.
        """
        for stage, model in self.models.items():
            if model["api"] in ("scripted", "local"):
                continue
            if not any(region in each["regions"] for each in (model, *model["fallbacks"])):
                return stage
        return None

    @cached_property
    def digest(self) -> str:
        """The hash of the whole definition, under which it is stored."""
        return digest(self.model_dump(mode="json"))
