"""An agent's toolbox: the tools that it lists, the built-in ones, and those that undo writes.

The checks here are those that need an agent's whole set of tools.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from latchwork.agents.budget import Budget
from latchwork.agents.call import Call
from latchwork.agents.errors import DeclarationError
from latchwork.agents.tools.builtins import AUTOMATIC, BUILTINS, is_builtin
from latchwork.agents.tools.options import ToolOptions
from latchwork.agents.tools.tool import AnyTool, Tool
from latchwork.agents.values.arguments import load
from latchwork.agents.values.parameters import InvalidValue
from latchwork.machine.call import Effect
from latchwork.text import suggest

_UNDO_ARGUMENTS = ("of", "arguments", "result", "resource")


def undo_name(tool: str) -> str:
    """Return the name of the tool that undoes a write.

    Args:
        tool: The write's name.
    """
    return f"undo:{tool}"


def _undo_tool(write: AnyTool) -> AnyTool:
    """Wrap a write's `undo` hook as a tool, so that it gets a call's locks, timeout and record."""

    async def undo(call: Call, arguments: dict[str, Any], result: str | None, **more: Any) -> Any:
        loaded = load(write.parameters, arguments, more.get("defaulted", ()))
        values = dict.fromkeys(write.argument_names) | loaded.values
        returned = None if result is None else _restore_result(write, result, more.get("form"))
        return await write.hooks["undo"]({"result": returned, **values, "call": call})

    options = ToolOptions(timeout=write.timeout)
    if write.resource:
        options["resource"] = "{resource}"
        options["across_tenants"] = [each for each in write.across_tenants if each == "resource"]
    if write.requires:
        options["requires"] = write.requires
    schema: dict[str, Any] = {"properties": {name: {} for name in _UNDO_ARGUMENTS}}
    return Tool.from_schema(undo_name(write.name), "", schema, undo, "write", **options)


def child_undo_tool(delegation: AnyTool) -> AnyTool:
    """Return the tool that undoes a call of a sub-agent, by running an undo of its child run.

    Args:
        delegation: The tool that stands for the sub-agent.
    """
    tool = _undo_tool(delegation)
    tool.agent = delegation.agent
    return tool


def _has_undo_below(tool: AnyTool) -> bool:
    """Return whether a tool runs a sub-agent that has an `undo` hook, at any depth."""
    below = tool.agent.tools.values() if tool.agent else ()
    return any("undo" in each.hooks or _has_undo_below(each) for each in below)


def _restore_result(write: AnyTool, stored: str, form: str | None) -> Any:
    """Rebuild the value that a write returned, with its declared type if it fits that.

    `form` says whether the stored text is "json" or plain "text".
    """
    readings: list[Any] = [] if form == "json" else [stored]
    if form != "text":
        with suppress(ValueError):  # An older row has no `form`, and may be JSON or text.
            if not isinstance(data := json.loads(stored), str):
                readings.insert(0, data)
    for reading in readings:
        with suppress(InvalidValue):
            return write.result.check(reading)
    return readings[0] if readings and form else stored


def toolbox(
    agent: str, tools: dict[str, AnyTool], budget: Budget, *, give_up: bool
) -> dict[str, AnyTool]:
    """Check an agent's tools as a set, and return all the tools that its runs can reach, by name.

    Args:
        agent: The agent's name.
        tools: The tools that it lists.
        budget: Its budget, whose `per_tool` may name only those.
        give_up: Whether to include the built-in tool `give_up`.

    Raises:
        DeclarationError: The budget or an `after` names a missing tool, the `after` options form a
            cycle, or two tools have an ambiguous business key.
    """
    for capped in budget.per_tool:
        if capped not in tools:
            raise DeclarationError(
                f"The budget of agent {agent!r} caps {capped!r}, which is not one of its tools. "
                + suggest(capped, tools)
            )
    _check_order(agent, tools)
    _check_keys(agent, tools)
    automatic = {name: tool for name, tool in AUTOMATIC.items() if give_up or name != "give_up"}
    undo_tools = [_undo_tool(tool) for tool in tools.values() if "undo" in tool.hooks]
    undo_tools += [child_undo_tool(tool) for tool in tools.values() if _has_undo_below(tool)]
    return tools | automatic | {tool.name: tool for tool in undo_tools}


def by_name(agent: str, listed: Iterable[AnyTool | Iterable[AnyTool]]) -> dict[str, AnyTool]:
    """Return the tools that an agent lists, by name.

    Args:
        agent: The agent's name.
        listed: Its tools. A group of tools, such as an MCP server, stands for its members.

    Raises:
        DeclarationError: An entry is not a tool, or its name is taken.
    """
    tools: dict[str, AnyTool] = {}
    for tool in (tool for entry in listed for tool in _members(entry)):
        if not isinstance(tool, Tool):
            raise DeclarationError(
                f"Agent {agent!r} lists {getattr(tool, '__name__', tool)!r}, which is not "
                "a tool. Decorate it with @tool.read, @tool.write or @tool.irreversible."
            )
        if tool.name in tools:
            raise DeclarationError(
                f"Agent {agent!r} has two tools named {tool.name!r}. Rename one of them."
            )
        is_reserved = tool.name in BUILTINS or tool.name.startswith(undo_name(""))
        if is_reserved and not is_builtin(tool):
            raise DeclarationError(
                f"Agent {agent!r} has a tool named {tool.name!r}, as a built-in one is. Rename it."
            )
        tools[tool.name] = tool
    return tools


def _members(entry: AnyTool | Iterable[AnyTool]) -> Iterable[object]:
    return entry if isinstance(entry, Iterable) and not isinstance(entry, str | dict) else [entry]


def _check_order(agent: str, tools: dict[str, AnyTool]) -> None:
    for tool in tools.values():
        for earlier in tool.after:
            if earlier not in tools:
                raise DeclarationError(
                    f"Tool {tool.name!r} comes after {earlier!r}, which agent {agent!r} lacks. "
                    "Add that to its tools."
                )
    try:
        TopologicalSorter({name: tool.after for name, tool in tools.items()}).prepare()
    except CycleError as cycle:
        raise DeclarationError(
            f"These tools each come after the next, so none can run: {', '.join(cycle.args[1])}. "
            "Remove one `after`."
        ) from None


def _check_keys(agent: str, tools: dict[str, AnyTool]) -> None:
    """Refuse two irreversible tools with the same plain key, which may or may not be one effect."""
    first_with: dict[str, str] = {}
    for name, tool in tools.items():
        key = tool.options.get("key")
        if not (tool.effect is Effect.IRREVERSIBLE and key and isinstance(key, str)):
            continue
        if (other := first_with.setdefault(key, name)) != name:
            raise DeclarationError(
                f"The tools {other!r} and {name!r} of agent {agent!r} both have key={key!r}, so it "
                "is unclear whether one should stop the other.\n"
                "If they have the same effect, give both one namespace: "
                f"key=Key({other!r}, {key!r}, formerly=[{name!r}]).\n"
                "If they have different effects, give each its own: "
                f"key=Key({other!r}, {key!r}) and key=Key({name!r}, {key!r})."
            )
