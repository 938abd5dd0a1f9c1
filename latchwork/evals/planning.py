"""Checks a suite against an app, and chooses the agent for each case.

This happens before anything runs, so a misspelt name neither costs a model call nor lets a check
such as `forbidden` pass by accident.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from latchwork.agents.agent import Agent, with_sub_agents
from latchwork.agents.loading import load_module
from latchwork.agents.tools.tool import AnyTool, Tool
from latchwork.agents.toolset import Toolset
from latchwork.agents.values.parameters import InvalidValue, call_parameter
from latchwork.evals.cases import NO_TOOL, EvalCase
from latchwork.evals.documents import EvalError, KeyPath
from latchwork.evals.stub_agent import AgentCopier
from latchwork.evals.suite import Suite
from latchwork.store.auth.principals import PERMISSION
from latchwork.text import digest, jsonable, suggest

ErrorAt = Callable[[KeyPath, str], EvalError]
ToolsByName = Mapping[str, Sequence[AnyTool]]
"""Each name has a list, since two agents may each have a tool of that name."""


def plan(suite: Suite, app: Sequence[Agent]) -> dict[str, Agent]:
    """Return the agent to serve for each case, by the case's name.

    Args:
        suite: The cases.
        app: The app's agents. They are copied, and not changed.

    Raises:
        EvalError: A case names an agent, tool or argument that does not exist, or has an input or a
            swap that does not fit.
    """
    copiers: dict[str, AgentCopier] = {}
    functions: dict[str, Callable[..., Any]] = {}
    planned, everywhere = {}, _tools_of(app)
    for case in suite.cases:
        error_at = partial(suite.error_at, case)
        agent = _choose(case, app, error_at)
        _check_inputs(case, agent, error_at)
        _check_names(case, agent, everywhere, error_at)
        for name, swap in case.tools.items():
            if swap.function and swap.function not in functions:
                functions[swap.function] = _function(suite, case, name, swap.function)
        _check_swaps(case, _tools_of([agent]), functions, error_at)
        setup = digest(jsonable([case.model, case.tools, case.live]))
        suffix = f"~{len(copiers)}" if copiers else ""
        copier = copiers.setdefault(setup, AgentCopier(case, functions, suffix))
        planned[case.name] = copier.agent(agent)
    return planned


def _tools_of(agents: Iterable[Agent]) -> ToolsByName:
    tools: dict[str, list[AnyTool]] = {}
    for agent in with_sub_agents(agents):
        for name, tool in agent.toolbox.items():
            tools.setdefault(name, []).append(tool)
    return tools


def _choose(case: EvalCase, app: Sequence[Agent], error_at: ErrorAt) -> Agent:
    # A toolset has no model whose choices could be judged.
    named = {it.name: it for it in with_sub_agents(app) if not isinstance(it, Toolset)}
    if not named:
        raise error_at([], "The app has only toolsets, and a case needs an agent.")
    if case.agent is None and len(listed := [it for it in app if it.name in named]) == 1:
        return listed[0]
    if case.agent is None:
        raise error_at([], f"The app has several agents. Give `agent`: {', '.join(named)}.")
    if case.agent not in named:
        raise error_at(["agent"], f"There is no agent {case.agent!r}. {suggest(case.agent, named)}")
    return named[case.agent]


def _check_inputs(case: EvalCase, agent: Agent, error_at: ErrorAt) -> None:
    for key, given in [*(("before", each) for each in case.before), ("input", case.input)]:
        try:
            agent.input.parse(jsonable(given))
        except InvalidValue as error:
            hint = " Put it in quotes." if "valid string" in str(error) else ""
            cause = f"Agent {agent.name!r} cannot take this input: {str(error).rstrip('.')}."
            raise error_at([key], cause + hint) from None


def _check_names(case: EvalCase, agent: Agent, everywhere: ToolsByName, error_at: ErrorAt) -> None:
    for word in case.can:
        if not re.fullmatch(PERMISSION, word):
            raise error_at(["can"], f"{word!r} is not a permission. List words: [approve, budget].")
    reached = _tools_of([agent])
    for place, name, arguments in _mentions(case):
        # A suite's swaps may be meant for another of its agents.
        known = everywhere if place[0] in ("tools", "live") else reached
        if name not in known:
            raise error_at(place, f"There is no tool {name!r}. {suggest(name, known)}")
        takes = [argument for tool in known[name] for argument in tool.argument_names]
        for argument in arguments:
            if takes and argument not in takes:
                cause = f"{name} has no argument {argument!r}. {suggest(argument, takes)}"
                raise error_at([*place, "arguments", argument], cause)


def _mentions(case: EvalCase) -> Iterator[tuple[KeyPath, str, Iterable[str]]]:
    """Yield each tool that a case names: where it does so, the name, and the arguments named."""
    yield from ((["tools", name], name, ()) for name in case.tools)
    yield from ((["live"], name, ()) for name in case.live)
    yield from ((["offer"], name, ()) for name in case.offer or ())
    if case.expect.first and case.expect.first != NO_TOOL:
        yield ["expect", "first"], case.expect.first, ()
    for key in ("required", "ordered", "forbidden"):
        for number, pattern in enumerate(getattr(case.expect, key)):
            yield ["expect", key, number], pattern.tool, pattern.arguments
    for number, decision in enumerate(case.approvals):
        if decision.tool:
            yield ["approvals", number], decision.tool, decision.arguments or ()


def _check_swaps(
    case: EvalCase,
    tools: ToolsByName,
    functions: Mapping[str, Callable[..., Any]],
    error_at: ErrorAt,
) -> None:
    for name, swap in case.tools.items():
        for tool in tools.get(name, ()):
            if tool.agent:
                raise error_at(["tools", name], f"{name} is an agent. Swap its tools instead.")
            try:
                if swap.function:
                    function = functions[swap.function]
                    names = filter(None, [*tool.argument_names, call_parameter(name, function)])
                    inspect.signature(function).bind(**dict.fromkeys(names))
                elif "returns" in swap.model_fields_set:
                    tool.result.check(swap.returns)
            except (InvalidValue, TypeError) as error:
                raise error_at(["tools", name], f"This does not fit {name}: {error}") from None


def _function(suite: Suite, case: EvalCase, tool: str, named: str) -> Callable[..., Any]:
    """Import the function that a swap names."""
    place, (module, _, name) = ["tools", tool, "function"], named.rpartition(":")
    if not module:
        raise suite.error_at(case, place, f"Write {named!r} as FILE.py:NAME or MODULE:NAME.")
    try:
        found = getattr(load_module(suite.locate(module)), name)
    except Exception as error:
        raise suite.error_at(case, place, f"Cannot load {named}: {error}") from None
    function: Callable[..., Any] = found.function if isinstance(found, Tool) else found
    return function
