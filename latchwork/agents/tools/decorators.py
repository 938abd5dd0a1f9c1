"""The decorators `tool.read`, `tool.write` and `tool.irreversible`, and their options."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack, overload

from latchwork.agents.errors import DeclarationError
from latchwork.agents.tools.options import ToolOptions
from latchwork.agents.tools.tool import P, R, Tool
from latchwork.agents.values.parameters import SignatureParameters, description_of
from latchwork.machine.call import Effect


class _Decorator:
    """The decorator for one effect class. It works with or without options in parentheses."""

    def __init__(self, effect: Effect) -> None:
        self._effect = effect

    @overload
    def __call__(
        self, function: Callable[P, R], /, **options: Unpack[ToolOptions]
    ) -> Tool[P, R]: ...

    @overload
    def __call__(
        self, /, **options: Unpack[ToolOptions]
    ) -> Callable[[Callable[P, R]], Tool[P, R]]: ...

    def __call__(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        if function is None:
            return lambda function: self(function, **options)
        name = getattr(function, "__name__", "")
        if not callable(function) or not name.isidentifier():
            raise DeclarationError(
                f"tool.{self._effect} was given {function!r}. Put it on a named function, "
                "and pass options by name."
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError(f"Tool {name!r} is a generator. Return its result instead.")
        parameters = SignatureParameters(name, function)
        return Tool(function, self._effect, name, description_of(function), parameters, options)


class tool:
    """The decorators that turn a function into a `Tool`. Choose one by what the function does.

    - `@tool.read` changes nothing, so it may be repeated freely.
    - `@tool.write` changes something that can be put right.
    - `@tool.irreversible` changes something for good, so it starts only on a recorded approval.

    The function may be sync or async. The model is given its name, its docstring and a schema made
    from its annotations. A parameter of the type `Call` is hidden from the model.

    Each decorator also takes options by name, as in `@tool.read(timeout=5)`. A duration is a number
    of seconds or a timedelta. A template is a format string whose fields are the call's arguments,
    parts of them, or fields of `call`, as in `"order:{order}"`, `"{payee.iban}"` or
    `"{call.user}"`. A hook is a function that takes, by name, whichever it needs of the arguments,
    `call` and the precondition's `facts`. Options that cannot work raise `DeclarationError`.
    """

    read = _Decorator(Effect.READ)
    """Declares a tool that changes nothing. After a crash, it simply runs again.

    These options apply to every tool:

    - `timeout`: how long the body may take, and again its checks. The default is 30 seconds. A
      coroutine is then cancelled, but a thread runs on.
    - `resource`: a template that names a lock. Calls with the same resource run one at a time,
      across all runs and workers.
    - `rate`: a limit across all workers, such as `"10/minute"` or `"1/5s"`. Calls beyond it wait.
    - `concurrency`: the most calls that execute at once, across all workers. Others wait.
    - `across_tenants`: a list of those of `"resource"`, `"rate"` and `"concurrency"` that all
      tenants share. By default each tenant has its own.
    - `requires`: a permission without which the model never sees the tool.
    - `after`: a list of tools that must first succeed in the thread, with the same values for the
      arguments that they share with this one.
    - `when`: a hook that must return True for the tool to be offered and to run. If it takes
      arguments or `facts`, the tool is always offered, and only its calls are checked.
    - `not_before`: a hook that returns when the call may start: a datetime with a time zone, a date
      (at midnight UTC), either as ISO text, a timedelta from now, or None for at once. The call is
      checked and approved now, and checked again then.
    - `untrusted`: whether strangers write its results. Once a thread has read one, its mutations
      need a person.
    - `max_output`: the most characters of a result that the model is shown. The default is 20,000.
    - `overflow`: what happens to a longer result. With `"store"`, the default, the model gets the
      start and can ask for more. With `"summarise"`, which is only for reads, it gets a summary and
      can ask for more. `"truncate"` drops the rest.

    Example:
        ```python
        from latchwork import tool

        @tool.read(timeout=5, rate="10/minute")
        def order_status(order: str) -> str:
            "Look up where an order is."
            return "delivered"

        assert order_status("7") == "delivered"  # It can still be called as a function.
        ```
    """
    write = _Decorator(Effect.WRITE)
    """Declares a tool that changes something that can be put right.

    After a crash, a timeout or an exception, the model is told that the outcome is unknown. A write
    takes the options of `tool.read` (`timeout`, `resource`, `rate`, `requires`, `after`, `when`,
    `not_before`, `across_tenants`, `untrusted`, `max_output` and `overflow`), and these:

    - `idempotent`: whether it is safe to repeat with the same `call.key`. If so, a call that gave
      no result is tried again, 5 times in all.
    - `key`: a business key, as a template or a `Key`. An effect with that key happens only once,
      across all runs.
    - `allow_untrusted`: whether it may go ahead without a person even after the thread has read
      untrusted content.
    - `approval`: whether each call needs an approval. If so, the options of `tool.irreversible`
      apply too.

    Example:
        ```python
        from latchwork import Call, tool

        notes = {}

        @tool.write(resource="order:{order}", idempotent=True)
        def add_note(call: Call, order: str, text: str) -> str:
            "Add a note to an order."
            notes[call.key] = (order, text)  # A repeat overwrites the first try.
            return "Noted."
        ```
    """
    irreversible = _Decorator(Effect.IRREVERSIBLE)
    """Declares a tool that changes something for good, so that each call needs an approval.

    After a crash, a timeout or an exception, the run halts until a person says what happened,
    unless the tool is idempotent or has a `reconcile` hook. It takes the options of `tool.read`
    (`timeout`, `resource`, `rate`, `requires`, `after`, `when`, `not_before`, `across_tenants`,
    `untrusted`, `max_output` and `overflow`), those of `tool.write` (`idempotent`, `key` and
    `allow_untrusted`), and these:

    - `summary`: a template for the sentence that the approver reads. It may also name
      `{facts.NAME}`. By default the approver sees the call itself.
    - `auto_approve`: a hook, called the rule, that approves a call by returning True. Otherwise a
      person is asked.
    - `auto_approve_limit`: a list of `Limit`, beyond any of which a person is asked even though
      the rule approves.
    - `escalate`: a permission for each duration, as in `{timedelta(hours=4): "finance_lead"}`. Once
      an approval has waited that long, the permission's holders can decide too.
    - `approvers`: the permission that it takes to decide, or a hook that returns one. The default
      is `"approve"`.
    - `self_approval`: whether the principal that started the run may decide. The default is True.
    - `quorum`: how many people must approve. The default is 1, and one rejection is always enough.
    - `expires`: the time from the request within which the call must start. The default is 7 days.
      Expiry counts as a rejection. With `not_before`, it counts from that time.
    - `remind`: how long before expiry a webhook sends a reminder, or None for no reminder. The
      default is a quarter of `expires` up to a day, or None if `expires` is under an hour.
    - `stale_on`: the names of the facts whose change means that a person is asked again. By
      default, any change does.

    Example:
        ```python
        from latchwork import tool
        from latchwork.testing import check_tool

        @tool.irreversible(
            summary="Refund ${amount} on order {order}",
            auto_approve=lambda amount: amount < 100,
            approvers="finance",
        )
        def refund(order: str, amount: int) -> str:
            "Refund an order."
            return f"Refunded ${amount}."

        async def test_a_large_refund_needs_finance():
            verdict = await check_tool(refund, {"order": "7", "amount": 420})
            assert (verdict.outcome, verdict.approvers) == ("needs_approval", "finance")
        ```
    """

    # `@tool` alone calls this. The class is only a namespace, and has no instances.
    def __init__(self, *_: object, **__: object) -> None:
        raise DeclarationError(
            "A tool needs an effect class. Use @tool.read, @tool.write or @tool.irreversible."
        )
