"""The `Agent` class, and how one agent becomes a tool of another."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar, Unpack, get_args

from latchwork.agents.budget import Budget
from latchwork.agents.context import Context, Document
from latchwork.agents.definition import Definition, Graph, Stage, Team
from latchwork.agents.errors import DeclarationError, Duration, require_extra, to_seconds
from latchwork.agents.hooks.hook import Hook
from latchwork.agents.redact import Redact
from latchwork.agents.scripted import Scripted
from latchwork.agents.strategies import (
    LATS,
    PlanAndExecute,
    ReAct,
    Reflexion,
    Strategy,
    approve_plan,
)
from latchwork.agents.tools.key import check_namespaces
from latchwork.agents.tools.options import ToolOptions
from latchwork.agents.tools.tool import AnyTool, Tool
from latchwork.agents.tools.toolbox import by_name, toolbox
from latchwork.agents.values.parameters import SignatureParameters
from latchwork.agents.values.shapes import JsonShape
from latchwork.machine.call import Effect
from latchwork.text import clean, jsonable, suggest

T = TypeVar("T")
Lifespan = Callable[[], AbstractAsyncContextManager[Any]]
Function = Callable[..., Any]

MAX_DEPTH = 4
"""The most levels of sub-agents under the agent that was started."""

RUN_VALUES = ("call", "run", "user", "principal", "input", "metadata", "deps")
"""The parameters that any hook of an agent may take. `_HOOK_VALUES` adds each hook's own."""
_HOOK_VALUES = {"retriever": ("query",), "next": ("transcript",), "done": ("output", "transcript")}


class Agent:
    """A model with its instructions, its tools and its limits.

    An agent is only a declaration. A worker serves it, and each task that a client starts is a run.
    In each turn of a run, the model either answers or proposes calls of the tools.

    Several arguments are hooks: functions, sync or async, that have 30 seconds to return. A hook
    takes, by name, whichever it needs of `call`, `run`, `user`, `principal`, `input`, `metadata`
    and `deps`.

    Args:
        name: The name by which clients start it: up to 64 letters, digits, `_`, `-` and `.`.
        model: A spec such as `"openai:NAME"` or `"anthropic:NAME"`, an alias from latchwork.toml,
            or a `Scripted` model.
        instructions: The system prompt, or a hook that returns it. The hook's answer holds for the
            whole run.
        tools: The tools that a run can reach. An entry may also be another agent, or a group of
            tools such as an MCP server.
        input: The type of a run's input. It may be any type that pydantic can validate.
        output: The type of the answer. An answer that does not fit is sent back to the model.
        done: A hook that checks the answer, and may also take `output` and `transcript`. It accepts
            by returning True or None. It sends the answer back by returning False or a reason, by
            raising `Refused`, or by a failed `assert`.
        next: A hook that may take a turn in the model's place, and may also take `transcript`. It
            returns an answer or a call made with `use`, or None to let the model decide.
        strategy: How turns are decided: `ReAct` (the default), `PlanAndExecute`, `Reflexion` or
            `LATS`.
        description: What the agent is for. A model that has it as a tool reads this.
        budget: The ceilings of each run. The default is `Budget()`.
        context: How the model's context window is shared out. The default is `Context()`.
        models: Other models, for `"summarising"`, `"classifying"` or `"embedding"`.
        retriever: A hook that may also take `query`, and returns a list of `Document`, best first.
            It runs on the input and on each later message.
        permissions: A hook that returns the permissions that the run's user may use. A tool's
            `requires` must be among both these and the caller's.
        redact: The values to hide from the model. True means `Redact()`. False also declines the
            rules that a run would inherit, as a sub-agent does from its parent.
        cache: How long to reuse the model's reply to an identical request from the same principal,
            user and region, in seconds or as a timedelta.
        untrusted_input: Whether strangers write the input. Every mutation then needs a person,
            unless its tool has `allow_untrusted`.
        give_up: Whether the model gets the built-in tool `give_up`, with which it can fail the run.
        review: Whether finished runs appear in the console's inbox, for a person to accept or flag.
        viewers: A permission whose holders can read all of the agent's runs in their tenant, and
            those runs' children.
        operators: A permission whose holders can also message, answer, cancel, resume and undo
            them.
        private_metadata: The keys of a run's `metadata` that only its starter and admins can read.
        lifespan: A function that returns an async context manager, which each worker enters once.
            What it yields is `call.deps`, so open pools and clients here.
        lifetime: How long a run may stay waiting or halted before it fails, in seconds or as a
            timedelta.
        retired_keys: The namespaces of business keys that the agent has given up on purpose, so
            that a worker does not mistake their removal for a rename.

    Raises:
        DeclarationError: The agent cannot work as it is declared. The message says what to change.

    Example:
        ```python
        from latchwork import Agent, Budget, Scripted, tool, use

        @tool.read
        def opening_hours() -> str:
            "Return the hours in which the desk is staffed."
            return "9 to 5"

        desk = Agent(
            "desk",
            # With an API key, write a spec such as "anthropic:claude-sonnet-5-5" here.
            Scripted([use("opening_hours"), lambda seen: seen.result("opening_hours")]),
            instructions=lambda user: f"You are helping {user}.",
            tools=[opening_hours],
            budget=Budget(steps=20, cost=0.50),
        )

        async def test_the_desk_answers(latchwork):
            run = await latchwork.run(desk, "When are you open?", user="ann")
            assert run.output == "9 to 5"
        ```
    """

    def __init__(
        self,
        name: str,
        model: str | Scripted,
        instructions: str | Function = "",
        tools: Iterable["AnyTool | Agent | Iterable[AnyTool]"] = (),
        *,
        input: Any = str,
        output: Any = str,
        done: Function | None = None,
        next: Function | None = None,
        strategy: Strategy | None = None,
        description: str = "",
        budget: Budget | None = None,
        context: Context | None = None,
        models: Mapping[Stage, str | Scripted] | None = None,
        retriever: Function | None = None,
        permissions: Function | None = None,
        redact: Redact | bool | None = None,
        cache: Duration | None = None,
        untrusted_input: bool = False,
        give_up: bool = True,
        review: bool = False,
        viewers: str | None = None,
        operators: str | None = None,
        private_metadata: Sequence[str] = (),
        lifespan: Lifespan | None = None,
        lifetime: Duration = timedelta(days=30),
        retired_keys: Sequence[str] = (),
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise DeclarationError(
                f"{name!r} cannot be an agent's name. Use up to 64 letters, digits and _ - ."
            )
        self.name = name
        self.model = model
        self.models = self._checked_models({**(models or {}), "reasoning": model})
        self.instructions = clean(instructions) if isinstance(instructions, str) else None
        self.description = clean(description)
        self.strategy = strategy or ReAct()
        self.graph: Graph | None = None
        tools = self._checked("tools", tools, Iterable)
        listed = (each.as_tool() if isinstance(each, Agent) else each for each in tools)
        self.tools = by_name(name, listed)
        self.input = JsonShape(input, self._its("input"))
        self.output = None if output is str else JsonShape(output, self._its("output"))
        self.budget = self._checked("budget", budget or Budget(), Budget)
        self.context = self._checked("context", context or Context(), Context)
        self.redact = None
        if redact:
            self.redact = self._checked("redact", Redact() if redact is True else redact, Redact)
            require_extra("redaction", self._its("redaction"))
        self.inherits_redaction = redact is not False
        self.cache = None if cache is None else to_seconds(cache, self._its("cache"))
        self.untrusted_input = untrusted_input
        self.give_up = give_up
        self.review = review
        self.team = self._checked_team(viewers, operators, private_metadata)
        self.lifespan = lifespan
        self.lifetime = to_seconds(lifetime, self._its("lifetime"))
        self.retired_keys = check_namespaces(retired_keys, self._its("retired_keys"))
        self.hooks = self._hooks(
            instructions=None if isinstance(instructions, str) else instructions,
            permissions=permissions,
            retriever=retriever,
            next=next,
            done=done,
        )
        self._check_strategy()
        self.toolbox = self._toolbox()

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    @property
    def key_namespaces(self) -> set[str]:
        """The namespaces of its tools' business keys, including the former ones."""
        return {name for tool in self.tools.values() if tool.key for name in tool.key.namespaces}

    def as_tool(self, **options: Unpack[ToolOptions]) -> AnyTool:
        """Return a tool that hands a task to this agent, which carries it out in a child run.

        Listing the agent itself among another's `tools` does the same, with no options.

        Args:
            **options: Those of `tool.write`, such as `requires` or `approval`.

        Raises:
            DeclarationError: An option is wrong, or sub-agents would nest more than 4 deep.
        """
        return _delegating_tool(self, options, handoff=False)

    def as_handoff(self, **options: Unpack[ToolOptions]) -> AnyTool:
        """Return a tool like `as_tool`'s, but whose result ends the calling run as its answer.

        Args:
            **options: Those of `tool.write`, such as `requires` or `approval`.

        Raises:
            DeclarationError: An option is wrong, or sub-agents would nest more than 4 deep.
        """
        return _delegating_tool(self, options, handoff=True)

    def open_lifespan(self) -> AbstractAsyncContextManager[Any]:
        """Return the context manager that yields `call.deps`, for a worker to enter.

        Raises:
            DeclarationError: `lifespan` did not return an async context manager.
        """
        opened = self.lifespan() if self.lifespan else nullcontext()
        if not isinstance(opened, AbstractAsyncContextManager):
            raise DeclarationError(
                f"{self._its('lifespan')} is not an async context manager. "
                "Write an async generator, and decorate it with @contextlib.asynccontextmanager."
            )
        return opened

    def define(self, models: Mapping[Stage, dict[str, Any]]) -> Definition:
        """Finish checking the agent, and return it as data.

        A worker calls this when it starts. It cannot be done in `__init__`, because a tool's hooks
        may be attached after the agent is declared.

        Args:
            models: The gateway's description of the model for each stage.

        Raises:
            DeclarationError: A tool uses facts, and has no precondition to supply them.
        """
        self.toolbox = self._toolbox()
        for tool in self.tools.values():
            tool.check_complete()
        return Definition(
            name=self.name,
            models=dict(models),
            instructions=self.instructions,
            input=self.input.schema,
            output=self.output and self.output.schema,
            untrusted_input=self.untrusted_input,
            review=self.review,
            tools={name: tool.definition for name, tool in self.toolbox.items()},
            listed=list(self.tools),
            description=self.description,
            strategy=self.strategy.model_dump(),
            graph=self.graph,
            budget=self.budget,
            redact=self.redact,
            lifetime=self.lifetime,
            outline=self._outline(),
        )

    def _outline(self) -> dict[str, Any]:
        """Return the rest of the declaration as data, for a replay without the agent's code."""
        outline: dict[str, Any] = {
            "context": self.context.model_dump(mode="json"),
            "hooks": _parameters_of(self.hooks),
            "tools": {name: _tool_outline(tool) for name, tool in self.tools.items()},
        }
        # These are left out unless they are used, so that other agents keep their digests.
        if not self.inherits_redaction:
            outline["inherits_redaction"] = False
        if team := self.team.model_dump(exclude_defaults=True):
            outline["team"] = team
        return outline

    def _toolbox(self) -> dict[str, AnyTool]:
        tools = toolbox(self.name, self.tools, self.budget, give_up=self.give_up)
        approves = isinstance(self.strategy, PlanAndExecute) and self.strategy.approve
        return tools | {approve_plan.name: approve_plan} if approves else tools

    def _check_strategy(self) -> None:
        if not isinstance(self.strategy, ReAct | PlanAndExecute | Reflexion | LATS):
            raise DeclarationError(
                f"{self._its('strategy')} is {self.strategy!r}. "
                "Give ReAct(), PlanAndExecute(), Reflexion() or LATS()."
            )
        if isinstance(self.strategy, Reflexion) and "done" not in self.hooks:
            raise DeclarationError(f"{self._its('strategy')} is Reflexion, which needs done=.")

    def _checked(self, part: str, value: T, kind: type) -> T:
        if not isinstance(value, kind):
            wanted = "list" if kind is Iterable else f"{kind.__name__}(...)"
            raise DeclarationError(f"{self._its(part)} is {value!r}. Give a {wanted}.")
        return value

    def _checked_team(self, viewers: str | None, operators: str | None, private: Any) -> Team:
        for part, word in (("viewers", viewers), ("operators", operators)):
            if word is not None and not (
                isinstance(word, str) and re.fullmatch(r"[\w.:/-]+", word)
            ):
                raise DeclarationError(
                    f'{self._its(part)} is {word!r}. Give one permission, such as "oncall".'
                )
        is_listed = isinstance(private, list | tuple | set | frozenset)
        if not (is_listed and all(isinstance(key, str) for key in private)):
            raise DeclarationError(
                f"{self._its('private_metadata')} is {private!r}. Give a list of keys."
            )
        keys = sorted(set(map(clean, private)))
        return Team(viewers=viewers, operators=operators, private_metadata=keys)

    def _hooks(self, **functions: Function | None) -> dict[str, Hook]:
        hooks = {}
        for name, function in functions.items():
            if function is not None:
                offered = (*_HOOK_VALUES.get(name, ()), *RUN_VALUES)
                hooks[name] = Hook(function, offered, self._its(f"{name} hook"), name)
        return hooks

    def _checked_models(self, models: dict[Stage, str | Scripted]) -> dict[Stage, str | Scripted]:
        for stage, model in models.items():
            if stage not in get_args(Stage):
                hint = suggest(stage, get_args(Stage))
                raise DeclarationError(f"Agent {self.name!r} has a model for {stage!r}. {hint}")
            if not isinstance(model, str if stage == "embedding" else str | Scripted):
                raise DeclarationError(
                    f"{self._its('model')} is {model!r}. Give a name like 'openai:gpt-6.2-sol', "
                    "or wrap a function in Scripted(...)."
                )
        return models

    def _its(self, part: str) -> str:
        """Return the words with which an error message names a part of the declaration."""
        return f"The {part} of agent {self.name!r}"


def _tool_outline(tool: AnyTool) -> dict[str, Any]:
    options = {name: value for name, value in tool.options.items() if not callable(value)}
    if "after" in options:
        options["after"] = tool.after
    return {
        "options": {name: jsonable(value) for name, value in options.items()},
        "hooks": _parameters_of(tool.hooks),
        "typed": isinstance(tool.parameters, SignatureParameters),
        "retrieves": tool.result.mentions(Document),
    }


def _parameters_of(hooks: Mapping[str, Hook]) -> dict[str, list[str]]:
    return {name: sorted(hook.takes) for name, hook in hooks.items()}


def _delegating_tool(agent: Agent, options: ToolOptions, *, handoff: bool) -> AnyTool:
    """Return the tool that stands for a sub-agent. A call of it starts a child run."""
    if _depth(agent) >= MAX_DEPTH:
        raise DeclarationError(
            f"Agent {agent.name!r} already has {MAX_DEPTH} levels of agents below it. Flatten them."
        )

    if "concurrency" in options:
        raise DeclarationError(
            f"Agent {agent.name!r} cannot have a concurrency, since a call that waits for a child "
            "run is not executing. Give that to its tools."
        )

    def never_called(**_: Any) -> None:
        raise TypeError(f"Agent {agent.name!r} runs only as a child run.")

    # The sub-agent's calls pass their own gates, so handing it a task is never irreversible.
    only_reads = all(tool.effect is Effect.READ for tool in agent.tools.values())
    effect = "read" if only_reads and not options.get("approval") else "write"
    ending = " It answers the user in your place, and your part ends." if handoff else ""
    text = (agent.description or f"Hand a task to the agent {agent.name}.") + ending
    tool = Tool.from_schema(agent.name, text, _tool_schema(agent), never_called, effect, **options)
    tool.agent, tool.handoff = agent, handoff
    tool.require_known_keys = lambda sent: agent.input.require_known_keys(as_input(agent, sent))
    return tool


def as_arguments(agent: Agent, data: Any) -> Any:
    """Return a sub-agent's input as the arguments of the tool that stands for it.

    Arguments are always an object, so an input of any other type is put under the key `input`.

    Args:
        agent: The sub-agent.
        data: Its input.
    """
    return data if _input_has_fields(agent) else {"input": data}


def as_input(agent: Agent, arguments: dict[str, Any]) -> Any:
    """Return the input that a call gives a sub-agent. This reverses `as_arguments`.

    Args:
        agent: The sub-agent.
        arguments: The call's arguments.
    """
    return arguments if _input_has_fields(agent) else arguments["input"]


def sub_agents(agent: Agent) -> list[Agent]:
    """Return the agents that an agent can call directly.

    Args:
        agent: The parent.
    """
    return [tool.agent for tool in agent.tools.values() if tool.agent]


def with_sub_agents(agents: Iterable[Agent]) -> list[Agent]:
    """Return these agents, followed by every agent that they can call at any depth, each once.

    Args:
        agents: The agents to start from.
    """
    found = list(agents)
    for agent in found:  # The loop also visits the agents that it appends.
        found += [child for child in dict.fromkeys(sub_agents(agent)) if child not in found]
    return found


def _input_has_fields(agent: Agent) -> bool:
    return "properties" in agent.input.schema


def _tool_schema(agent: Agent) -> dict[str, Any]:
    """Return the JSON Schema of what `as_arguments` gives."""
    schema = dict(agent.input.schema)
    if _input_has_fields(agent):
        return schema
    shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {
        "properties": {"input": schema},
        "required": ["input"],
        "additionalProperties": False,
    } | shared


def _depth(agent: Agent) -> int:
    return max((1 + _depth(child) for child in sub_agents(agent)), default=0)
