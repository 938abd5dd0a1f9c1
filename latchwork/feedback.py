"""What the model is told when a call has no ordinary result.

Each text says what went wrong, whether anything was executed, whether to retry and what to do
instead. None holds a stack trace.
"""

from collections.abc import Iterable
from typing import Any

from latchwork.text import as_text, clean, shorten

_NOT_EXECUTED = "Nothing was executed."
_EXPLAIN = "Take another approach, or tell the user what could not be done."


def describe(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return clean(shorten(f"{type(error).__name__}: {first_line}".removesuffix(": "), 200))


def unknown_tool(name: str, existing: Iterable[str]) -> str:
    return (
        f"There is no tool named {shorten(name, 80)!r}. {_NOT_EXECUTED} Do not retry that name. "
        f"Use one of the tools that exist, or answer without one: {', '.join(existing) or 'none'}."
    )


def invalid_arguments(tool: str, fault: str) -> str:
    return (
        f"The arguments for {tool} are invalid: {_stop(fault)} {_NOT_EXECUTED} "
        "Retry with one JSON object that fits the tool's schema."
    )


def too_many_calls(made: int, limit: int) -> str:
    return (
        f"Your reply made {made} tool calls, and a turn may make {limit}. {_NOT_EXECUTED} "
        "Retry with fewer, and leave the rest for later turns."
    )


def tool_changed(tool: str) -> str:
    return (
        f"{tool} was changed or removed after this call was proposed. {_NOT_EXECUTED} "
        "Retry only if it is still among your tools, following its current definition."
    )


def refused(tool: str, reason: str) -> str:
    return (
        f"{tool} was refused: {_stop(shorten(clean(reason), 2000) or 'no reason was given')} "
        f"{_NOT_EXECUTED} Do not retry the same call. {_EXPLAIN}"
    )


def check_failed(tool: str, cause: str) -> str:
    return (
        f"The checks before {tool} could not be completed ({cause}). {_NOT_EXECUTED} "
        "You may retry once. If that fails too, tell the user what could not be done."
    )


def read_failed(tool: str, cause: str) -> str:
    return (
        f"{tool} was executed but failed ({cause}). It only reads, so nothing changed. "
        "You may retry once. If that fails too, do without it or tell the user."
    )


def still_unavailable(tool: str, tries: int, reason: str) -> str:
    return (
        f"{tool} was unavailable on each of {tries} tries ({reason}). {_NOT_EXECUTED} "
        f"Do not retry now. {_EXPLAIN}"
    )


def did_not_happen(tool: str, witness: str) -> str:
    return (
        f"{tool} was interrupted, and {witness} confirmed that it did not take effect. "
        f"{_NOT_EXECUTED} You may retry it, or tell the user what could not be done."
    )


def outcome_unknown(tool: str, cause: str) -> str:
    return (
        f"{tool} was started but gave no result ({cause}). It may or may not have been executed: "
        "the outcome is unknown. Do not retry it blindly; the same call now needs a person's "
        "approval. Check with a tool that reads, or tell the user that the outcome is unknown."
    )


def happened(tool: str) -> str:
    return f"{tool} was interrupted, but a person confirmed that it took effect. Do not repeat it."


def key_reused(tool: str) -> str:
    return (
        f"{tool} was already done for the same thing with other arguments. {_NOT_EXECUTED} "
        "Do not retry it. Tell the user that it was already done."
    )


def rejected(tool: str, reason: str) -> str:
    return (
        f"A person rejected this call of {tool}. Their reason: {_stop(reason or 'none was given')} "
        f"{_NOT_EXECUTED} Do not retry it, whole or in parts, unless the reason asks you to. "
        + _EXPLAIN
    )


def expired(tool: str) -> str:
    return (
        f"Nobody approved this call of {tool} before the request expired, which counts as a "
        f"rejection. {_NOT_EXECUTED} Do not retry it. Tell the user what could not be done."
    )


def cancelled(tool: str) -> str:
    return (
        f"The run was stopped before {tool} was carried out. {_NOT_EXECUTED} "
        "Retry it only if the user asks again."
    )


def edited(arguments: dict[str, Any], result: str) -> str:
    return f"The approver changed the arguments to {as_text(arguments)}. The outcome:\n{result}"


def _stop(sentence: str) -> str:
    return sentence if sentence.endswith((".", "!", "?")) else f"{sentence}."
