"""Matching a suite with an app, so that a wrong name costs no model call and passes no check."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from latchwork.agents.agent import Agent
from latchwork.agents.delegation import below
from latchwork.agents.loading import load_module
from latchwork.agents.parameters import InvalidValue, call_parameter
from latchwork.agents.tool import AnyTool, Tool
from latchwork.evals.cases import NO_TOOL, Case
from latchwork.evals.casting import Cast
from latchwork.evals.documents import EvalError, Place
from latchwork.evals.suite import Suite
from latchwork.store.principals import PERMISSION
from latchwork.text import digest, jsonable, suggest

Fault = Callable[[Place, str], EvalError]
Tools = Mapping[str, Sequence[AnyTool]]
"""By name. Two agents may each have a tool of one name."""


def family_of(agents: Iterable[Agent]) -> list[Agent]:
    family = list(agents)
    for agent in family:  # It grows as it is walked.
        family += [child for child in dict.fromkeys(below(agent)) if child not in family]
    return family


def plan(suite: Suite, app: Sequence[Agent]) -> dict[str, Agent]:
    """The agent to serve for each case, by the case's name."""
    casts: dict[str, Cast] = {}
    functions: dict[str, Callable[..., Any]] = {}
    planned, everywhere = {}, _tools_of(app)
    for case in suite.cases:
        fault = partial(suite.fault, case)
        agent = _choose(case, app, fault)
        _check_inputs(case, agent, fault)
        _check_names(case, agent, everywhere, fault)
        for name, swap in case.tools.items():
            if swap.function and swap.function not in functions:
                functions[swap.function] = _function(suite, case, name, swap.function)
        _check_swaps(case, _tools_of([agent]), functions, fault)
        setup = digest(jsonable([case.model, case.tools, case.live]))
        cast = casts.setdefault(setup, Cast(case, functions, f"~{len(casts)}" if casts else ""))
        planned[case.name] = cast.agent(agent)
    return planned


def _tools_of(agents: Iterable[Agent]) -> Tools:
    tools: dict[str, list[AnyTool]] = {}
    for agent in family_of(agents):
        for name, tool in agent.toolbox.items():
            tools.setdefault(name, []).append(tool)
    return tools


def _choose(case: Case, app: Sequence[Agent], fault: Fault) -> Agent:
    named = {agent.name: agent for agent in family_of(app)}
    if case.agent is None and len(app) == 1:
        return app[0]
    if case.agent is None:
        raise fault([], f"The app has several agents. Give `agent`: {', '.join(named)}.")
    if case.agent not in named:
        raise fault(["agent"], f"There is no agent {case.agent!r}. {suggest(case.agent, named)}")
    return named[case.agent]


def _check_inputs(case: Case, agent: Agent, fault: Fault) -> None:
    for key, given in [*(("before", each) for each in case.before), ("input", case.input)]:
        try:
            agent.input.parse(jsonable(given))
        except InvalidValue as error:
            hint = " Put it in quotes." if "valid string" in str(error) else ""
            cause = f"Agent {agent.name!r} cannot take this input: {str(error).rstrip('.')}."
            raise fault([key], cause + hint) from None


def _check_names(case: Case, agent: Agent, everywhere: Tools, fault: Fault) -> None:
    for word in case.can:
        if not re.fullmatch(PERMISSION, word):
            raise fault(["can"], f"{word!r} is not a permission. List words: [approve, budget].")
    reached = _tools_of([agent])
    for place, name, arguments in _mentions(case):
        # A suite's swaps may be meant for another of its agents.
        known = everywhere if place[0] in ("tools", "live") else reached
        if name not in known:
            raise fault(place, f"There is no tool {name!r}. {suggest(name, known)}")
        takes = [argument for tool in known[name] for argument in tool.argument_names]
        for argument in arguments:
            if takes and argument not in takes:
                cause = f"{name} has no argument {argument!r}. {suggest(argument, takes)}"
                raise fault([*place, "arguments", argument], cause)


def _mentions(case: Case) -> Iterator[tuple[Place, str, Iterable[str]]]:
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
    case: Case, tools: Tools, functions: Mapping[str, Callable[..., Any]], fault: Fault
) -> None:
    for name, swap in case.tools.items():
        for tool in tools.get(name, ()):
            if tool.agent:
                raise fault(["tools", name], f"{name} is an agent. Swap its tools instead.")
            try:
                if swap.function:
                    function = functions[swap.function]
                    names = filter(None, [*tool.argument_names, call_parameter(name, function)])
                    inspect.signature(function).bind(**dict.fromkeys(names))
                elif "returns" in swap.model_fields_set:
                    tool.result.check(swap.returns)
            except (InvalidValue, TypeError) as error:
                raise fault(["tools", name], f"This does not fit {name}: {error}") from None


def _function(suite: Suite, case: Case, tool: str, named: str) -> Callable[..., Any]:
    place, (module, _, name) = ["tools", tool, "function"], named.rpartition(":")
    if not module:
        raise suite.fault(case, place, f"Write {named!r} as FILE.py:NAME or MODULE:NAME.")
    try:
        found = getattr(load_module(suite.locate(module)), name)
    except Exception as error:
        raise suite.fault(case, place, f"Cannot load {named}: {error}") from None
    function: Callable[..., Any] = found.function if isinstance(found, Tool) else found
    return function
