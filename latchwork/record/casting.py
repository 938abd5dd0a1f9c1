"""The agent that a replay serves: today's or the recorded one, cut off from the outside world."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from latchwork.activities.runtime import Served
from latchwork.agents.agent import Agent
from latchwork.agents.builtins import BUILTINS
from latchwork.agents.context import Context, Document
from latchwork.agents.definition import Definition
from latchwork.agents.delegation import below
from latchwork.agents.hook import Hook
from latchwork.agents.key import Key
from latchwork.agents.parameters import Parameters, SchemaParameters
from latchwork.agents.scripted import Scripted
from latchwork.agents.shapes import JsonShape
from latchwork.agents.strategies import Strategy
from latchwork.agents.tool import AnyTool, Tool
from latchwork.record.files import ReplayError
from latchwork.record.script import Script
from latchwork.record.stand_ins import (
    RecordedBodies,
    RecordedDefaults,
    RecordedGateway,
    RecordedHook,
    RecordedPolicy,
    RecordedResult,
)
from latchwork.record.values import untag
from latchwork.store.exports import Export

FOR_EVER = 10**8
"""Seconds. Timeouts and expiries come from the record, and never from the replay's own clock."""

# The others exist to ask the outside world.
_RULES = {"auto_approve", "approvers", "when", "instructions", "next", "done"}
_HOOKS_AMONG_OPTIONS = ("auto_approve", "approvers", "when")
_DURATIONS = ("timeout", "expires", "remind")


def cut_off(
    agent: Agent, script: Script, gateway: RecordedGateway, assumed: set[str], *, live: bool
) -> Agent:
    """A copy in which no body or model can be reached. `live`: its rules are asked afresh."""

    def recorded(hooks: Mapping[str, Hook]) -> dict[str, Hook]:
        return {
            name: RecordedHook(hook, script, assumed, live=live and _is_a_rule(name))
            for name, hook in hooks.items()
        }

    bodies, agent = RecordedBodies(script), copy(agent)
    agent.toolbox = dict(agent.toolbox)
    for name, tool in agent.toolbox.items():
        if tool is not BUILTINS.get(name):
            complete = RecordedDefaults(tool, script, live=live)
            tool = agent.toolbox[name] = copy(tool)
            tool.complete = complete  # type: ignore[method-assign]
            tool.function = partial(bodies.run, name)
            tool.result = RecordedResult(retrieves=tool.result.mentions(Document))
            tool.hooks = recorded(tool.hooks)
            tool.timeout = tool.expires = FOR_EVER
            tool.rate = tool.remind = None
    agent.hooks = recorded(agent.hooks)
    agent.model, agent.models = RecordedPolicy(gateway), {}
    agent.cache = (
        FOR_EVER if any("cache_hit" in line.step.detail for line in script.lines) else None
    )
    return agent


def _is_a_rule(hook: str) -> bool:
    return hook in _RULES or hook.startswith("stage ")


def children_of(agent: Agent, export: Export) -> dict[str, Served]:
    """They are started, but never run. One that the record lacks borrows its parent's models."""
    recorded = {row.agent: export.definitions[row.definition] for row in export.children}
    return {
        child.name: Served(
            child, recorded.get(child.name) or copy(child).define(export.definition.models), None
        )
        for child in below(agent)
    }


def from_outline(definition: Definition, script: Script) -> Agent:
    """As it was declared. Its code is not at hand, so the record answers for its types too."""
    if definition.graph:
        raise ReplayError(
            f"{script.export.run} is a pipeline's run, which cannot be replayed without the type "
            "of its state. Give the APP that declares it."
        )
    outline, run = definition.outline, script.export.row
    agent = Agent(
        definition.name,
        Scripted([]),
        definition.instructions or "",
        context=Context(**outline["context"]),
    )
    agent.tools = {name: _tool(name, definition, script) for name in definition.listed}
    agent.strategy = TypeAdapter[Strategy](Strategy).validate_python(definition.strategy)
    agent.give_up = "give_up" in definition.tools
    agent.define(definition.models)  # Which adds the tools that follow from these.
    agent.hooks = {name: _hook(name, takes) for name, takes in outline["hooks"].items()}
    agent.input = _RecordedShape(script, run.input)
    agent.output = None if definition.output is None else _RecordedShape(script, run.output)
    return agent


def _tool(name: str, definition: Definition, script: Script) -> AnyTool:
    declared, outline = definition.tools[name], definition.outline["tools"][name]
    if name in BUILTINS:
        return BUILTINS[name]
    options = {key: value for key, value in outline["options"].items() if key not in _DURATIONS}
    options |= {hook: _unasked for hook in _HOOKS_AMONG_OPTIONS if hook in outline["hooks"]}
    if key := options.get("key"):
        options["key"] = Key(name, key) if isinstance(key, str) else Key(**key)
    parameters: Parameters = (
        _RecordedParameters(name, declared.parameters, script)
        if outline["typed"]
        else SchemaParameters(name, declared.parameters)
    )
    tool = Tool(_unasked, declared.effect, name, declared.description, parameters, options)  # type: ignore[arg-type]
    tool.result = RecordedResult(retrieves=outline["retrieves"])
    tool.hooks = {each: _hook(f"{name}.{each}", takes) for each, takes in outline["hooks"].items()}
    if declared.agent:
        tool.agent, tool.handoff = _child(declared.agent, script.export), declared.handoff
    return tool


def _child(name: str, export: Export) -> Agent:
    child = Agent(name, Scripted([]))
    for row in export.children:
        if row.agent == name:
            child.input.schema = export.definitions[row.definition].input
    return child


def _hook(source: str, takes: list[str]) -> Hook:
    return Hook(_unasked, takes, source, source)


def _unasked(**_: Any) -> None:
    raise AssertionError("The record answers for it.")


def _refuse_as_recorded(script: Script, source: str, given: Any) -> None:
    for row in script.observed(source, "refused"):
        if (refusal := untag(row.value))["given"] == given:
            raise refusal["error"]


class _RecordedParameters:
    """Of a tool whose arguments were checked and converted by its own annotations."""

    def __init__(self, tool: str, schema: dict[str, Any], script: Script) -> None:
        self.schema, self._source, self._script = schema, f"{tool}.parameters", script

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        _refuse_as_recorded(self._script, self._source, arguments)
        values, observed = dict(arguments), partial(self._script.observed, self._source)
        for name in self.schema.get("properties", {}):
            if name not in arguments:
                if defaults := observed(f"default:{name}"):
                    values[name] = untag(defaults[-1].value)
                continue
            for noted in (untag(row.value) for row in observed(f"converted:{name}")):
                # By their spelling, since 60 and 60.0 are equal and make different decimals.
                if repr(noted["given"]) == repr(arguments[name]):
                    values[name] = noted["value"]
        return values


class _RecordedShape(JsonShape):
    def __init__(self, script: Script, accepted: Any) -> None:
        self._script, self._accepted = script, accepted

    def read(self, text: str) -> Any:
        _refuse_as_recorded(self._script, "shape", text)
        return self._accepted
