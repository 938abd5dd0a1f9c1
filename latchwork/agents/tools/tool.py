"""The `Tool` class: a function with its effect class, its options and its hooks."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from functools import cached_property, partial, update_wrapper
from string import Formatter
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from latchwork.agents.call import Call
from latchwork.agents.definition import ToolDefinition
from latchwork.agents.errors import DeclarationError, to_seconds
from latchwork.agents.hooks import recorder
from latchwork.agents.hooks.hook import Hook
from latchwork.agents.tools.key import Key
from latchwork.agents.tools.options import Rate, ToolOptions, check_options
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.routing import read_escalations, read_limits
from latchwork.agents.values import arguments, template
from latchwork.agents.values.parameters import (
    InvalidValue,
    Parameters,
    SchemaParameters,
    SignatureParameters,
    annotations_of,
    call_parameter,
    result_annotation,
)
from latchwork.agents.values.shapes import ResultShape
from latchwork.machine.call import Effect
from latchwork.text import suggest

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# These are the fields of `call` that any template can name, with their types. Only a summary can
# also name `call.key`, which is not known until the other templates have been filled in.
_CALL_FIELDS = {
    "run": str,
    "user": str,
    "principal": str,
    "input": Any,
    "metadata": dict,
    "deps": Any,
}


class Tool(Generic[P, R]):
    """A function that a model may ask to call, with the checks that come before it.

    Make one with `tool.read`, `tool.write`, `tool.irreversible` or `Tool.from_schema`, and attach
    hooks with its `precondition`, `reconcile`, `abort` and `undo` decorators. A hook, sync or
    async, takes by name whichever it needs of the tool's arguments and `call`. Calling the tool
    yourself runs the plain function, with no checks.

    Args:
        function: The tool's body.
        effect: Its effect class.
        name: The name by which the model calls it.
        description: What the model is told that it does.
        parameters: The schema and the validation of its arguments.
        options: The options that the decorator was given.

    Raises:
        DeclarationError: The name, an option or a template cannot work.

    Example:
        ```python
        from latchwork import Tool

        schema = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
        weather = Tool.from_schema("weather", "Get a forecast.", schema, lambda city: "Rain.")
        assert weather(city="Oslo") == "Rain."
        ```
    """

    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
    """Opens what the tool needs while a worker serves it, such as connections to an MCP server."""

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
        self.agent: Any = None
        """The sub-agent that a call runs, if any. Naming its type would make an import cycle."""
        self.handoff = False
        self.effect = effect
        self.name = name
        self.description = description
        self.parameters = parameters
        # Only a pydantic model drops unknown keys. Arguments that a schema checks keep them all.
        self.require_known_keys: Callable[[dict[str, Any]], None] = lambda _: None
        if isinstance(parameters, SignatureParameters):
            self.require_known_keys = parameters.require_known_keys
        self.options = options
        self.needs_approval = effect is Effect.IRREVERSIBLE or options.get("approval", False)
        self._call_parameter = call_parameter(name, function)
        if not (name.isprintable() and name.strip()):
            raise DeclarationError(f"{name!r} cannot be a tool's name. Use printable text.")
        check_options(name, effect, options)

        self.timeout = to_seconds(options.get("timeout", 30), self._its("timeout"))
        self.expires = to_seconds(options.get("expires", timedelta(days=7)), self._its("expires"))
        default_remind = min(self.expires / 4, 86400) if self.expires >= 3600 else None
        remind = options.get("remind", default_remind)
        self.remind = None if remind is None else to_seconds(remind, self._its("remind"))
        self.self_approval = options.get("self_approval", True)
        self.quorum = options.get("quorum", 1)
        self.idempotent = options.get("idempotent", False)
        self.stale_on = options.get("stale_on")
        self.rate = Rate.parse(options["rate"], self._its("rate")) if "rate" in options else None
        self.concurrency = options.get("concurrency")
        self.across_tenants = options.get("across_tenants", ())
        self.requires = options.get("requires")
        self.after = [getattr(each, "name", str(each)) for each in options.get("after", ())]
        self.untrusted = options.get("untrusted", False)
        self.allow_untrusted = options.get("allow_untrusted", False)
        self.max_output = options.get("max_output", 20_000)
        self.overflow = options.get("overflow", "store")
        self.result = ResultShape(result_annotation(name, function), apart_from=Pending)
        self.summary = self._template("summary", options.get("summary"))
        self.resource = self._template("resource", options.get("resource"))
        key = options.get("key")
        self.key = key if isinstance(key, Key) else Key(name, key) if key else None
        self._template("key", self.key.template if self.key else None)
        escalate, limits = options.get("escalate", {}), options.get("auto_approve_limit", ())
        self.escalations = read_escalations(escalate, self.expires, self._its("escalate"))
        self.limits = read_limits(limits, self._its("auto_approve_limit"))
        for limit in self.limits:
            self._template("auto_approve_limit", limit.by)
            self._template("auto_approve_limit", limit.of and f"{{{limit.of}:f}}")
        approvers = options.get("approvers", "approve")
        self.approvers = approvers if isinstance(approvers, str) else None
        self.hooks: dict[str, Hook] = {}
        if not isinstance(approvers, str):
            self._hook("approvers", approvers, "facts")
        if rule := options.get("auto_approve"):
            self._hook("auto_approve", rule, "facts")
        if condition := options.get("when"):
            self._hook("when", condition, "facts")
        if (start := options.get("not_before")) is not None:
            self._hook("not_before", start, "facts")

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: dict[str, Any],
        fn: Callable[..., Any],
        effect: str = "read",
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., Any]":
        """Build a tool at run time from a JSON Schema, instead of from a function's signature.

        Args:
            name: The name by which the model calls it.
            description: What the model is told that it does.
            parameters: The JSON Schema of its arguments, which must describe an object.
            fn: The body. It gets the arguments by name, as JSON data, and may also take a `Call`.
            effect: `"read"`, `"write"` or `"irreversible"`.
            **options: Those of the `tool` decorator for that effect.

        Raises:
            DeclarationError: The schema, the effect or an option is not valid.
        """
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
        """Attach a hook that looks at the outside world before a call may go ahead.

        It runs when the call is proposed, and again just before it starts. It returns the facts on
        which the call rests, as a dict, a model or a dataclass, or None or True if there are none.
        The approver sees the facts, and is asked again if they change. To refuse the call, the hook
        raises `Refused`, or returns False or a reason. Any other exception refuses it too.

        Args:
            function: The hook, which is returned unchanged.

        Raises:
            DeclarationError: The tool has one already, or it takes a parameter that is not on
                offer.

        Example:
            ```python
            from latchwork import Refused, tool
            from latchwork.testing import check_tool

            @tool.irreversible(summary="Refund ${facts.paid} on order {order}")
            def refund(order: str) -> str:
                "Refund a whole order."
                return "Refunded."

            @refund.precondition
            def was_paid(order: str) -> dict:
                if order != "7":
                    raise Refused("That order has not been paid.")
                return {"paid": 420}

            async def test_the_precondition():
                assert (await check_tool(refund, {"order": "7"})).facts == {"paid": 420}
                assert (await check_tool(refund, {"order": "8"})).outcome == "refused"
            ```
        """
        return self._hook("precondition", function)

    def reconcile(self, function: F) -> F:
        """Attach a hook that asks the outside system about a call that gave no result.

        The hook returns the result if the call happened, or None if it finds no trace of it. The
        call may then still happen, so a repeat needs a person. Only a hook that has made sure that
        it never will, for instance by cancelling it, should raise `Refused`. The call then counts
        as failed, and the model may propose it again. It may also return `Pending`, to wait for a
        callback. It is asked when a pending call times out, and None then leaves that call unknown.

        Args:
            function: The hook, which is returned unchanged.

        Raises:
            DeclarationError: The tool has one already, or it takes a parameter that is not on
                offer.

        Example:
            ```python
            from latchwork import Agent, Call, Scripted, tool, use

            bank = {}

            @tool.irreversible(auto_approve=lambda: True)
            def pay(call: Call, invoice: str) -> str:
                "Pay an invoice."
                bank[call.key] = f"Paid {invoice}."
                raise ConnectionError("The bank's reply was lost.")

            @pay.reconcile
            def find_payment(call: Call) -> str | None:
                return bank.get(call.key)

            async def test_the_lost_result_is_found(latchwork):
                model = Scripted([use("pay", invoice="7"), "Done."])
                run = await latchwork.run(Agent("payer", model, tools=[pay]), "Pay invoice 7")
                assert await run.results() == ["Paid 7."]
            ```
        """
        return self._hook("reconcile", function)

    def abort(self, function: F) -> F:
        """Attach a hook that asks the outside system to stop a pending call, when its run stops.

        The hook answers like `reconcile`. It raises `Refused` if nothing has taken effect and
        nothing will, returns the result if it was too late, or returns `Pending` if a callback will
        tell. After anything else, or without this hook, the outcome is unknown. A crash can make it
        run twice.

        Args:
            function: The hook, which is returned unchanged.

        Raises:
            DeclarationError: The tool only reads or has such a hook already, or the hook takes a
                parameter that is not on offer.
        """
        if self.effect is Effect.READ:
            raise DeclarationError(f"Tool {self.name!r} only reads, so it has nothing to abort.")
        return self._hook("abort", function)

    def undo(self, function: F) -> F:
        """Attach a hook that reverses a call of this write, when someone undoes its run.

        The hook may also take the call's `result`. It raises `Refused` if it has changed nothing.
        After any other exception, a person must say whether it took effect.

        Args:
            function: The hook, which is returned unchanged.

        Raises:
            DeclarationError: The tool is not a write or has such a hook already, or the hook takes
                a parameter that is not on offer.

        Example:
            ```python
            from latchwork import Agent, Scripted, tool, use

            booked = set()

            @tool.write
            def book(seat: str) -> None:
                "Book a seat."
                booked.add(seat)

            @book.undo
            def release(seat: str) -> None:
                booked.remove(seat)

            async def test_a_booking_is_reversed(latchwork):
                model = Scripted([use("book", seat="12A"), "Booked."])
                run = await latchwork.run(Agent("tickets", model, tools=[book]), "A seat, please")
                assert booked == {"12A"}
                await run.undo()
                assert booked == set()
            ```
        """
        if self.effect is not Effect.WRITE:
            raise DeclarationError(
                f"Tool {self.name!r} is classed {self.effect}, so it has no undo. Use tool.write."
            )
        return self._hook("undo", function, "result")

    def use_body(self, function: Callable[P, R]) -> None:
        """Replace the body, and keep the schema and the gates. An eval does this to its own copy.

        Args:
            function: The new body.
        """
        self.function, self._call_parameter = function, call_parameter(self.name, function)

    def complete(
        self,
        sent: dict[str, Any],
        *,
        label: str = "",
        edit_of: list[arguments.Path] | None = None,
        can_store: Callable[[Any], bool] = lambda _: True,
        from_code: bool = False,
    ) -> arguments.Arguments:
        """Validate a new call's arguments and, for a mutation, fill in their defaults for good.

        The module `values.arguments` explains why. What was filled in is noted for replays.

        Args:
            sent: The arguments that the model or an approver gave.
            label: The call's turn and position, under which a replay finds what was filled in.
            edit_of: If an approver gave them, the defaulted fields that the edit left alone.
            can_store: Says whether a default would survive being stored.
            from_code: Whether a pipeline gave them. Its values may have more fields than are
                needed.

        Raises:
            InvalidValue: They do not fit the tool, or have a key that it would drop.
            Unrepeatable: They give other values each time that they are validated.
        """
        note = partial(recorder.note, f"{self.name}.completed", label)
        # A read has no approval or key and may run twice, so its values need not be repeatable.
        if is_read := self.effect is Effect.READ:
            done = arguments.load(self.parameters, sent)
        else:
            try:
                done = arguments.complete(self.parameters, sent, self.needs_approval, can_store)
            except arguments.Unrepeatable:
                note({"sent": sent})
                raise
        try:
            if not from_code:
                self.require_known_keys(sent)
        except InvalidValue as fault:
            note({"sent": sent, "fault": fault})
            raise
        if is_read:
            return done
        if edit_of is not None:
            done = arguments.as_edited(self.parameters, sent, done, edit_of)
        if done.values != sent or done.digest != done.fingerprint:
            filled = {"data": done.data, "defaulted": done.defaulted}
            note({"sent": sent, "fingerprint": done.fingerprint, **filled})
        return done

    def bound(self, call: Call, values: dict[str, Any]) -> Callable[[], Any]:
        """Return the body with its arguments filled in, ready to be called.

        Args:
            call: What to pass for the body's `Call` parameter, if it has one.
            values: The validated arguments.
        """
        context = {self._call_parameter: call} if self._call_parameter else {}
        function: Callable[..., Any] = self.function
        return partial(function, **(values | context))

    @cached_property
    def definition(self) -> ToolDefinition:
        """The tool as plain data."""
        return ToolDefinition(
            name=self.name,
            description=self.description,
            parameters=self.parameters.schema,
            effect=self.effect,
            approval=self.needs_approval,
            summary=self.summary,
            agent=self.agent.name if self.agent else None,
            handoff=self.handoff,
        )

    @property
    def has_checks(self) -> bool:
        """Whether any of its hooks must run before a call can start."""
        checks = {"precondition", "auto_approve", "approvers", "when", "not_before"}
        return bool(self.hooks.keys() & checks)

    @property
    def has_one_lock(self) -> bool:
        """Whether all of its calls take the same lock, whatever their arguments."""
        if self.resource:
            return all(name is None for _, name, *_ in Formatter().parse(self.resource))
        # A rule that reads outside state could approve two racing calls on the same facts. Without
        # a declared resource, the only safe lock is one on the whole tool.
        rule = self.hooks.get("auto_approve")
        return bool(rule and rule.takes & {"facts", "call"})

    @property
    def argument_names(self) -> list[str]:
        """The names of the arguments that the model can give."""
        return list(self.parameters.schema.get("properties", {}))

    def check_complete(self) -> None:
        """Check what can be checked only once all the hooks have been attached.

        Raises:
            DeclarationError: Something uses facts, and there is no precondition to supply them.
        """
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

    def _template(self, option: str, text: str | None) -> str | None:
        """Check the template that an option gives, if it gives one, and return it."""
        if text is not None:
            kinds = dict(annotations_of(self.parameters))
            if option == "summary":
                kinds.setdefault("facts", Any)  # An argument named `facts` hides the facts.
            kinds["call"] = _CALL_FIELDS | {"key": str} if option == "summary" else _CALL_FIELDS
            template.check(text, kinds, self._its(option))
        return text

    def _hook(self, name: str, function: F, *extras: str) -> F:
        if name in self.hooks:
            raise DeclarationError(f"Tool {self.name!r} has two {name} hooks. Merge them.")
        offered = [*self.argument_names, "call", *extras]
        self.hooks[name] = Hook(function, offered, self._its(name), f"{self.name}.{name}")
        return function

    def _its(self, part: str) -> str:
        """Return the words with which an error message names a part of the declaration."""
        return f"The {part} of tool {self.name!r}"


AnyTool = Tool[..., Any]
