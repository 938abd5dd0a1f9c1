"""A tool: a function, its effect class and the gates in front of it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cached_property, partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack

from latchwork.agents import template
from latchwork.agents.call import Call
from latchwork.agents.definition import ToolDefinition
from latchwork.agents.errors import DeclarationError, Duration, suggest, to_seconds
from latchwork.agents.hook import Hook
from latchwork.agents.parameters import Parameters, SchemaParameters, call_parameter
from latchwork.machine.call import Effect

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class ToolOptions(TypedDict, total=False):
    """docs/tools.md describes each."""

    timeout: Duration
    summary: str
    resource: str
    key: str
    idempotent: bool
    approval: bool
    auto_approve: Callable[..., Any]
    approvers: str | Callable[..., Any]
    expires: Duration
    stale_on: Sequence[str]


_NEED_A_GATE = ("auto_approve", "approvers", "stale_on")


class Tool(Generic[P, R]):
    """Made by `tool.read`, `tool.write`, `tool.irreversible` or `Tool.from_schema`."""

    def __init__(
        self,
        function: Callable[P, R],
        effect: Effect,
        name: str,
        description: str,
        parameters: Parameters,
        options: ToolOptions,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.effect = effect
        self.name = name
        self.description = description
        self.parameters = parameters
        self.gated = effect is Effect.IRREVERSIBLE or options.get("approval", False)
        self._call_parameter = call_parameter(function)
        self._check(options)

        self.timeout = to_seconds(options.get("timeout", 30), self._its("timeout"))
        self.expires = to_seconds(options.get("expires", timedelta(days=7)), self._its("expires"))
        self.idempotent = options.get("idempotent", False)
        self.stale_on = options.get("stale_on")
        self.summary = self._template("summary", options.get("summary"), "facts", "call")
        self.resource = self._template("resource", options.get("resource"), "call")
        self.key = self._template("key", options.get("key"), "call")
        approvers = options.get("approvers", "approve")
        self.approvers = approvers if isinstance(approvers, str) else None
        self.hooks: dict[str, Hook] = {}
        if not isinstance(approvers, str):
            self._hook("approvers", approvers, "facts")
        if rule := options.get("auto_approve"):
            self._hook("auto_approve", rule, "facts")

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: dict[str, Any],
        fn: Callable[..., Any],
        effect: str = "read",
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., Any]":
        """Build a tool at run time. `fn` gets the arguments by name, and may take a `Call`."""
        if effect not in list(Effect):
            raise DeclarationError(
                f"Tool {name!r} has the effect {effect!r}. {suggest(effect, map(str, Effect))}"
            )
        checked = SchemaParameters(name, parameters)
        return Tool(fn, Effect(effect), name, description, checked, options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.effect} tool {self.name}>"

    def precondition(self, function: F) -> F:
        """Runs when a call is proposed and again before it starts. Returns the facts, or raises
        `Refused`."""
        return self._hook("precondition", function)

    def reconcile(self, function: F) -> F:
        """Asks the outside system about a call in doubt. Returns its result, or None if it did
        not happen."""
        return self._hook("reconcile", function)

    def bound(self, call: Call, values: dict[str, Any]) -> Callable[[], Any]:
        context = {self._call_parameter: call} if self._call_parameter else {}
        function: Callable[..., Any] = self.function
        return partial(function, **(values | context))

    @cached_property
    def definition(self) -> ToolDefinition:
        return ToolDefinition(
            name=self.name,
            description=self.description,
            parameters=self.parameters.schema,
            effect=self.effect,
            approval=self.gated,
            summary=self.summary,
        )

    @property
    def has_checks(self) -> bool:
        """Whether users' code must run before a call can start."""
        return bool(self.hooks.keys() & {"precondition", "auto_approve", "approvers"})

    @property
    def argument_names(self) -> list[str]:
        return list(self.parameters.schema.get("properties", {}))

    def check_complete(self) -> None:
        """What can be checked only once the hooks have been attached."""
        readers = [name for name, hook in self.hooks.items() if "facts" in hook.takes]
        if self.summary and template.mentions(self.summary, "facts"):
            readers.append("summary")
        if self.stale_on:
            readers.append("stale_on")
        if readers and "precondition" not in self.hooks and "facts" not in self.argument_names:
            raise DeclarationError(
                f"{self._its(readers[0])} uses facts, but nothing supplies them. "
                f"Add a function decorated with @{self.name}.precondition that returns them."
            )

    def _check(self, options: ToolOptions) -> None:
        if not self.name.isidentifier() and not (self.name.isprintable() and self.name.strip()):
            raise DeclarationError(f"{self.name!r} cannot be a tool's name. Use printable text.")
        for option in options:
            if option not in ToolOptions.__annotations__:
                raise DeclarationError(
                    f"Tool {self.name!r} has the unknown option {option!r}. "
                    + suggest(option, ToolOptions.__annotations__)
                )
            if option in _NEED_A_GATE and not self.gated:
                raise DeclarationError(
                    f"{self._its(option)} would never apply, as the tool needs no approval. "
                    "Use tool.irreversible, or tool.write(approval=True)."
                )
        if self.effect is Effect.IRREVERSIBLE and options.get("approval") is False:
            raise DeclarationError(
                f"Tool {self.name!r} is irreversible, so it cannot do without approval. "
                "Give it an auto_approve rule instead."
            )
        if isinstance(options.get("stale_on"), str):
            raise DeclarationError(f"{self._its('stale_on')} must be a list of the facts' names.")

    def _template(self, option: str, text: str | None, *extras: str) -> str | None:
        if text is not None:
            template.check(text, [*self.argument_names, *extras], self._its(option))
        return text

    def _hook(self, name: str, function: F, *extras: str) -> F:
        if name in self.hooks:
            raise DeclarationError(f"Tool {self.name!r} has two {name} hooks. Merge them.")
        self.hooks[name] = Hook(function, [*self.argument_names, "call", *extras], self._its(name))
        return function

    def _its(self, part: str) -> str:
        return f"The {part} of tool {self.name!r}"


AnyTool = Tool[..., Any]
