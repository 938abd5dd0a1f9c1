"""Builds the agent that a replay serves, which cannot reach a model or run a tool.

It is a copy of the user's agent or, if they gave none, an agent rebuilt from the recorded
definition. Either way, `stubbed` replaces its model, bodies and hooks with those of `stubs.py`.
"""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from latchwork.activities.runtime.worker_state import ServedAgent
from latchwork.agents.agent import Agent, sub_agents
from latchwork.agents.context import Context, Document
from latchwork.agents.definition import Definition
from latchwork.agents.hooks.hook import Hook
from latchwork.agents.scripted import Scripted
from latchwork.agents.strategies import Strategy
from latchwork.agents.tools.builtins import BUILTINS, is_builtin
from latchwork.agents.tools.key import Key
from latchwork.agents.tools.routing import Limit
from latchwork.agents.tools.tool import AnyTool, Tool
from latchwork.agents.tools.toolbox import child_undo_tool
from latchwork.agents.values.parameters import Parameters, SchemaParameters
from latchwork.agents.values.shapes import JsonShape
from latchwork.replay import stubs
from latchwork.replay.files import ReplayError
from latchwork.replay.other_runs import RecordedLimit
from latchwork.replay.recorded_run import RecordedRun
from latchwork.store.queries.exports import Export

# These hooks make decisions, so a replay calls them again. The others ask the outside world.
_RULES = {"auto_approve", "approvers", "when", "instructions", "next", "done"}
_HOOKS_AMONG_OPTIONS = ("auto_approve", "approvers", "when")
_DURATIONS = ("timeout", "expires", "escalate", "remind")


def stubbed(
    agent: Agent, record: RecordedRun, gateway: stubs.RecordedGateway, *, live: bool
) -> Agent:
    """Return a copy of an agent whose model, tool bodies and hooks answer from the record.

    Args:
        agent: The user's agent, or one from `from_definition`.
        record: The recorded run.
        gateway: What gives the recorded replies.
        live: Whether the agent has the user's real code, so that its rules can be called.
    """

    def recorded(hooks: Mapping[str, Hook]) -> dict[str, Hook]:
        return {
            name: stubs.RecordedHook(hook, record, live=live and _is_a_rule(name))
            for name, hook in hooks.items()
        }

    bodies, agent = stubs.RecordedBodies(record), copy(agent)
    agent.toolbox = dict(agent.toolbox)
    for name, tool in agent.toolbox.items():
        if not is_builtin(tool):
            complete = stubs.RecordedDefaults(tool, record, live=live)
            tool = agent.toolbox[name] = copy(tool)
            tool.complete = complete  # type: ignore[method-assign]
            tool.function = partial(bodies.run, name)
            tool.result = stubs.RecordedResult(record, retrieves=tool.result.mentions(Document))
            tool.hooks = recorded(tool.hooks)
            tool.limits = [RecordedLimit(each.at_most, record, of=each.of) for each in tool.limits]
            tool.escalations = {}
            tool.timeout = tool.expires = stubs.NO_TIMEOUT
            tool.rate = tool.concurrency = tool.remind = None
    agent.hooks = recorded(agent.hooks)
    agent.model, agent.models = stubs.RecordedPolicy(gateway), {}
    used_cache = any("cache_hit" in entry.step.detail for entry in record.entries)
    agent.cache = stubs.NO_TIMEOUT if used_cache else None
    return agent


def _is_a_rule(hook: str) -> bool:
    return hook in _RULES or hook.startswith("stage ")


def children_of(agent: Agent, export: Export) -> dict[str, ServedAgent]:
    """Return the agent's sub-agents by name, so that the replay can start child runs.

    The children never run. One that the recorded run did not start is given its parent's models.

    Args:
        agent: The agent that is replayed.
        export: The recorded run.
    """
    recorded = {row.agent: export.definitions[row.definition] for row in export.children}
    return {
        child.name: ServedAgent(
            child, recorded.get(child.name) or copy(child).define(export.definition.models), None
        )
        for child in sub_agents(agent)
    }


def from_definition(definition: Definition, record: RecordedRun) -> Agent:
    """Return an agent rebuilt from its recorded definition, for a replay without the user's code.

    The user's types are not available either, so the record says what each validation gave.

    Args:
        definition: The definition that the run had.
        record: The recorded run.

    Raises:
        ReplayError: The definition is a pipeline's, which needs the type of its state.
    """
    if definition.graph:
        raise ReplayError(
            f"{record.export.run} is a pipeline's run, which cannot be replayed without the type "
            "of its state. Give the APP that declares it."
        )
    outline, run = definition.outline, record.export.row
    agent = Agent(
        definition.name,
        Scripted([]),
        definition.instructions or "",
        context=Context(**outline["context"]),
    )
    agent.tools = {name: _tool(name, definition, record) for name in definition.listed}
    agent.strategy = TypeAdapter[Strategy](Strategy).validate_python(definition.strategy)
    agent.give_up = "give_up" in definition.tools
    agent.define(definition.models)  # This adds the built-in tools that the options imply.
    # The sub-agents are rebuilt without their tools, so the record says which can be undone.
    undos = (child_undo_tool(tool) for tool in agent.tools.values() if tool.agent)
    agent.toolbox |= {tool.name: tool for tool in undos if tool.name in definition.tools}
    agent.hooks = {name: _hook(name, takes) for name, takes in outline["hooks"].items()}
    agent.input = _RecordedShape(record, run.input)
    agent.output = None if definition.output is None else _RecordedShape(record, run.output)
    return agent


def _tool(name: str, definition: Definition, record: RecordedRun) -> AnyTool:
    """Rebuild one tool from the definition, with a placeholder for its body and each hook."""
    declared, outline = definition.tools[name], definition.outline["tools"][name]
    if name in BUILTINS:
        return BUILTINS[name]
    options = {key: value for key, value in outline["options"].items() if key not in _DURATIONS}
    options |= {hook: _never_called for hook in _HOOKS_AMONG_OPTIONS if hook in outline["hooks"]}
    if options.get("auto_approve_limit"):  # The record says which calls were beyond the limits.
        options["auto_approve_limit"] = [Limit(1)]
    if key := options.get("key"):
        options["key"] = Key(name, key) if isinstance(key, str) else Key(**key)
    parameters: Parameters = (
        _RecordedParameters(name, declared.parameters, record)
        if outline["typed"]
        else SchemaParameters(name, declared.parameters)
    )
    tool = Tool(_never_called, declared.effect, name, declared.description, parameters, options)  # type: ignore[arg-type]
    tool.result = stubs.RecordedResult(record, retrieves=outline["retrieves"])
    tool.hooks = {each: _hook(f"{name}.{each}", takes) for each, takes in outline["hooks"].items()}
    if declared.agent:
        tool.agent, tool.handoff = _child(declared.agent, record.export), declared.handoff
    return tool


def _child(name: str, export: Export) -> Agent:
    child = Agent(name, Scripted([]))
    for row in export.children:
        if row.agent == name:
            child.input.schema = export.definitions[row.definition].input
    return child


def _hook(source: str, takes: list[str]) -> Hook:
    return Hook(_never_called, takes, source, source)


def _never_called(**_: Any) -> None:
    raise AssertionError("The record answers for it.")


def _refuse_as_recorded(record: RecordedRun, source: str, given: Any) -> None:
    """Raise the validation error that this value got in the recorded run, if it got one."""
    for refusal in record.values(source, "refused"):
        if refusal["given"] == given:
            raise refusal["error"]


class _RecordedParameters:
    """Validates a typed tool's arguments by repeating what its annotations did in the record."""

    def __init__(self, tool: str, schema: dict[str, Any], record: RecordedRun) -> None:
        self.schema, self._source, self._record = schema, f"{tool}.parameters", record

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        _refuse_as_recorded(self._record, self._source, arguments)
        values, observed = dict(arguments), partial(self._record.values, self._source)
        for name in self.schema.get("properties", {}):
            if name not in arguments:
                if defaults := observed(f"default:{name}"):
                    values[name] = defaults[-1]
                continue
            for noted in observed(f"converted:{name}"):
                # Compare spellings, since 60 and 60.0 are equal but make different decimals.
                if repr(noted["given"]) == repr(arguments[name]):
                    values[name] = noted["value"]
        return values


class _RecordedShape(JsonShape):
    """Validates an input or an output by repeating what its type did in the record."""

    def __init__(self, record: RecordedRun, accepted: Any) -> None:
        self._record, self._accepted = record, accepted

    def read(self, text: str) -> Any:
        _refuse_as_recorded(self._record, "shape", text)
        return self._accepted
