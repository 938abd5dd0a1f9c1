"""The texts that Latchwork itself sends to a model, most of them in place of a call's result.

A text about a failed call says what went wrong, whether anything was executed, whether to retry and
what to do instead. None holds a stack trace. Changing a text changes how agents behave.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from latchwork.names import stored_name
from latchwork.text import as_text, causes, clean, is_for_the_model, shorten

_NOT_EXECUTED = "Nothing was executed."
_EXPLAIN = "Take another approach, or tell the user what could not be done."


def describe(error: BaseException) -> str:
    """Name an error in one short line, or for an exception group, its causes.

    An exception's message can hold a secret, such as a URL with a key in it. So only its type is
    given, unless its class sets `is_for_the_model`. The step keeps the rest, in its traceback.

    Args:
        error: The error.
    """

    def line(cause: BaseException) -> str:
        first_line = str(cause).strip().partition("\n")[0] if is_for_the_model(cause) else ""
        return f"{stored_name(type(cause))}: {first_line}".removesuffix(": ")

    return clean(shorten("; ".join(dict.fromkeys(map(line, causes(error)))), 200))


def cause_in(text: str) -> str:
    """Return only the part of a refusal that says what went wrong, without the advice to a model.

    Args:
        text: One of this module's refusals, which is to be shown to a person.
    """
    return text.partition(_NOT_EXECUTED)[0].strip()


def unknown_tool(name: str, existing: Iterable[str]) -> str:
    """Say that a call names no tool that the model was given.

    Args:
        name: The name that the model used.
        existing: The names of the tools on offer.
    """
    return (
        f"There is no tool named {shorten(name, 80)!r}. {_NOT_EXECUTED} Do not retry that name. "
        f"Use one of the tools that exist, or answer without one: {', '.join(existing) or 'none'}."
    )


def invalid_arguments(tool: str, fault: str) -> str:
    """Say that a call's arguments do not fit its tool.

    Args:
        tool: The name of the tool.
        fault: What is wrong with them.
    """
    return (
        f"The arguments for {tool} are invalid: {_sentence(fault)} {_NOT_EXECUTED} "
        "Retry with one JSON object that fits the tool's schema."
    )


def too_many_calls(made: int, limit: int) -> str:
    """Say that a reply made more calls than a turn may.

    Args:
        made: How many it made.
        limit: How many a turn may make.
    """
    return (
        f"Your reply made {made} tool calls, and a turn may make {limit}. {_NOT_EXECUTED} "
        "Retry with fewer, and leave the rest for later turns."
    )


def tool_changed(tool: str) -> str:
    """Say that a deploy changed or removed a tool after its call was proposed.

    Args:
        tool: The name of the tool.
    """
    return (
        f"{tool} was changed or removed after this call was proposed. {_NOT_EXECUTED} "
        "Retry only if it is still among your tools, following its current definition."
    )


def unrepeatable(tool: str) -> str:
    """Say that a tool's validators give other values each time that they run.

    Args:
        tool: The name of the tool.
    """
    return (
        f"The arguments for {tool} come out differently each time that they are validated, so what "
        f"was checked could not be what runs. {_NOT_EXECUTED} Do not retry it. {_EXPLAIN}"
    )


def refused(tool: str, reason: str) -> str:
    """Say that a tool, its precondition or a guard refused a call.

    Args:
        tool: The name of the tool.
        reason: The tool's reason, which may be empty.
    """
    return (
        f"{tool} was refused: {_sentence(reason or 'no reason was given')} "
        f"{_NOT_EXECUTED} Do not retry the same call. {_EXPLAIN}"
    )


def check_failed(tool: str, cause: str) -> str:
    """Say that a tool's validators or hooks raised an error before its body ran.

    Args:
        tool: The name of the tool.
        cause: What went wrong, in a few words.
    """
    return (
        f"The checks before {tool} could not be completed ({cause}). {_NOT_EXECUTED} "
        "You may retry once. If that fails too, tell the user what could not be done."
    )


def read_failed(tool: str, cause: str) -> str:
    """Say that a read raised an error or timed out.

    Args:
        tool: The name of the tool.
        cause: What went wrong, in a few words.
    """
    return (
        f"{tool} was executed but failed ({cause}). It only reads, so nothing changed. "
        "You may retry once. If that fails too, do without it or tell the user."
    )


def still_unavailable(tool: str, tries: int, reason: str) -> str:
    """Say that a tool raised `Retry` until it had no tries left.

    Args:
        tool: The name of the tool.
        tries: How often it was tried.
        reason: The description of the last `Retry`.
    """
    return (
        f"{tool} was unavailable on each of {tries} tries ({reason}). {_NOT_EXECUTED} "
        f"Do not retry now. {_EXPLAIN}"
    )


def did_not_happen(tool: str, confirmed_by: str) -> str:
    """Say that an interrupted mutation is known to have had no effect.

    Args:
        tool: The name of the tool.
        confirmed_by: Who or what knows that, such as "the outside system".
    """
    return (
        f"{tool} was interrupted, and {confirmed_by} confirmed that it did not take effect. "
        f"{_NOT_EXECUTED} You may retry it, or tell the user what could not be done."
    )


def reported_failure(tool: str, reason: str) -> str:
    """Say that a callback reported that a pending call had no effect.

    Args:
        tool: The name of the tool.
        reason: The callback's `error`.
    """
    return (
        f"{tool} was begun, but the outside system reported that it failed: {reason.rstrip('.')}. "
        f"{_NOT_EXECUTED} You may retry it, or tell the user what could not be done."
    )


def unanswered() -> str:
    """Say that a question to the user has timed out."""
    return (
        "The user did not answer in time. Do not assume an answer. Go on without one if that is "
        "safe, or say what you still need."
    )


def outcome_unknown(tool: str, cause: str) -> str:
    """Say that a mutation started, and may or may not have taken effect.

    Args:
        tool: The name of the tool.
        cause: What went wrong, in a few words.
    """
    return (
        f"{tool} was started but gave no result ({cause}). It may or may not have been executed: "
        "the outcome is unknown. Do not retry it blindly; the same call now needs a person's "
        "approval. Check with a tool that reads, or tell the user that the outcome is unknown."
    )


def unconfirmed(tool: str, cause: str) -> str:
    """Say that a mutation gave no result, and that its `reconcile` hook found no sign of it.

    Args:
        tool: The name of the tool.
        cause: What went wrong, in a few words.
    """
    return (
        f"{tool} was started but gave no result ({cause}). The outside system shows no sign of it "
        "yet, but it may still take effect. You may retry it with the same arguments, which needs "
        "a person's approval, or tell the user that it is not confirmed."
    )


def done_after_all(tool: str) -> str:
    """Say that a call gets the result of an earlier try, which succeeded late.

    Args:
        tool: The name of the tool.
    """
    return (
        f"An earlier try of this call of {tool} took effect after all, so it was not run again. "
        "This is the result of that try."
    )


def confirmed_by_person(tool: str) -> str:
    """Say that a person confirmed that an interrupted mutation took effect.

    Args:
        tool: The name of the tool.
    """
    return f"{tool} was interrupted, but a person confirmed that it took effect. Do not repeat it."


def done_but_erased(tool: str) -> str:
    """Say that a call repeats an earlier one, whose result has been erased.

    Args:
        tool: The name of the tool.
    """
    return (
        f"{tool} was already done with these arguments, so it was not done again. "
        "Its result has since been erased. Do not repeat it."
    )


def key_reused(tool: str, first_tool: str) -> str:
    """Say that a call's business key was used with other arguments, or by another caller.

    Args:
        tool: The name of the tool.
        first_tool: The name of the tool that used the key.
    """
    return (
        f"{tool} was not run, because {first_tool} was already done for the same thing, with other "
        f"arguments or for another caller. {_NOT_EXECUTED} Do not retry it, with this tool or "
        "another. Tell the user that it was already done."
    )


def rejected(tool: str, reason: str) -> str:
    """Say that a person rejected a call.

    Args:
        tool: The name of the tool.
        reason: The person's reason, which may be empty.
    """
    reason = _sentence(reason or "none was given")
    return (
        f"A person rejected this call of {tool}. Their reason: {reason} {_NOT_EXECUTED} "
        f"Do not retry it, whole or in parts, unless the reason asks you to. {_EXPLAIN}"
    )


def expired(tool: str) -> str:
    """Say that a call's approval expired before the call started.

    Args:
        tool: The name of the tool.
    """
    return (
        f"The approval of this call of {tool} expired before it could start, which counts as a "
        f"rejection. {_NOT_EXECUTED} Do not retry it. Tell the user what could not be done."
    )


def cancelled(tool: str) -> str:
    """Say that the run was cancelled before a call was carried out.

    Args:
        tool: The name of the tool.
    """
    return (
        f"The run was stopped before {tool} was carried out. {_NOT_EXECUTED} "
        "Retry it only if the user asks again."
    )


def pending(tool: str, why: str | None) -> str:
    """Say to a toolset's caller that its call has no outcome yet.

    Args:
        tool: The name of the tool.
        why: What the call waits for, if it is not simply under way.
    """
    waits = f" {_sentence(why)}" if why else ""
    return (
        f"This call of {tool} is pending, and may still take effect.{waits} "
        "Do not make it again, and do not tell the user that it was done."
    )


def erased(tool: str, status: str) -> str:
    """Say to a toolset's caller that only the status of its call is left.

    Args:
        tool: The name of the tool.
        status: The call's status.
    """
    return f"This call of {tool} has the status {status}. Its details have since been erased."


def edited(arguments: dict[str, Any]) -> str:
    """Say that an approver changed a call's arguments.

    Args:
        arguments: The new arguments.
    """
    return f"The approver changed the arguments to {as_text(arguments)}."


def not_offered(tool: str, why: str) -> str:
    """Say that a tool exists, but cannot be used now.

    Args:
        tool: The name of the tool.
        why: The reason, as a clause without a full stop.
    """
    return (
        f"{tool} is not available now: {why}. {_NOT_EXECUTED} Do not retry it until that has "
        "changed. Use the tools on offer, or tell the user what could not be done."
    )


def repeated_mutation(tool: str) -> str:
    """Say that a mutation repeats one that succeeded, with nothing learnt in between.

    Args:
        tool: The name of the tool.
    """
    return (
        f"This call of {tool} already succeeded, and nothing has been learnt since. "
        f"{_NOT_EXECUTED} Do not retry it. Go on from its earlier result."
    )


def malformed(tool: str, fault: str, *, mutated: bool) -> str:
    """Say that a result does not have the type that its tool declares.

    Args:
        tool: The name of the tool.
        fault: How the result differs from that type.
        mutated: Whether the call was a mutation, which has taken effect all the same.
    """
    effect = "It did take effect, so do not retry it." if mutated else "Retrying will not help."
    return (
        f"{tool} was executed, but its result is not of the declared type and is withheld: "
        f"{_sentence(fault)} {effect} Tell the user that its result could not be read."
    )


def dry_run(summary: str, needs_person: bool) -> str:
    """Say that a mutation was not executed, because this is a dry run.

    Args:
        summary: What the call would have done.
        needs_person: Whether it would have needed a person's approval.
    """
    approval = " It would first need a person's approval." if needs_person else ""
    done = _sentence(summary)
    return f"This is a dry run. {_NOT_EXECUTED} Go on as if this was done: {done}{approval}"


def cut_short(shown: int, total: int, kept: int, handle: str | None) -> str:
    """Say that only the start of a long result is shown.

    Args:
        shown: How many characters are shown.
        total: How many the result had.
        kept: How many are stored.
        handle: The handle for `read_result`, or None if the model cannot read the rest.
    """
    seen = f"Only the first {shown:,} of this result's {total:,} characters are shown"
    return f"{seen}. The other {total - shown:,} {_whereabouts(total, kept, handle)}"


def summarised(read: int, total: int, kept: int, handle: str) -> str:
    """Say that a summary is shown in place of a long result.

    Args:
        read: How many characters the summary covers.
        total: How many the result had.
        kept: How many are stored.
        handle: The handle for `read_result`.
    """
    seen = f"This is a summary of the first {read:,} of the result's {total:,} characters"
    return f"{seen}. The characters themselves {_whereabouts(total, kept, handle)}"


def documents_cut(shown: int, total: int, characters: int) -> str:
    """Say that retrieved documents were left out or cut short for lack of room.

    Args:
        shown: How many documents are shown.
        total: How many were found.
        characters: How many characters were left out.
    """
    return (
        f"{shown} of {total} documents are shown, and {characters:,} characters were left out for "
        "lack of room. Search more narrowly to see others."
    )


def going_in_circles(turns: int) -> str:
    """Warn the model that it is in a loop, and that the run will halt if it goes on.

    Args:
        turns: For how many turns it has had no new result.
    """
    return (
        f"Warning: your last {turns} turns only repeated earlier calls and got the same results. "
        "Do something different, answer with what you have, or give up. Otherwise the run halts."
    )


def invalid_output(fault: str) -> str:
    """Say that an answer does not fit the agent's `output`.

    Args:
        fault: What is wrong with it.
    """
    return (
        f"Your answer does not fit its schema: {_sentence(fault)} Reply again with only the JSON."
    )


def not_done(why: str) -> str:
    """Say that the agent's `done` hook rejected an answer.

    Args:
        why: The hook's reason.
    """
    return f"The task is not done yet: {_sentence(why)} Put that right, or give up if you cannot."


def child_stopped(agent: str, why: str) -> str:
    """Say that a sub-agent's run ended without an answer.

    Args:
        agent: The name under which the sub-agent was called.
        why: Its stop reason, with the detail.
    """
    return (
        f"The agent {agent} was run, but gave no answer ({why}). Whatever it did "
        f"before that stays done. Do not retry it blindly. {_EXPLAIN}"
    )


def critique(text: str) -> str:
    """Give the model the critique of its last attempt, under the Reflexion strategy.

    Args:
        text: The critique.
    """
    return f"A critique of your attempt: {text}\nTry again. Do not repeat a change that was made."


def try_another(tried: Sequence[str], reflections: Sequence[str]) -> str:
    """Ask for a new move in a tree search. The text is empty if both lists are.

    Args:
        tried: The moves that were already tried from this point.
        reflections: What was learnt from branches that scored low.
    """
    lines = [f"Learnt from other attempts: {reflection}" for reflection in reflections]
    lines += [f"Already tried from here, so do something else: {move}" for move in tried]
    return "\n".join(lines)


def file_withheld(file: str) -> str:
    """Say that the model is not shown an attachment.

    Args:
        file: The attachment's `repr`.
    """
    return (
        f"{file} is withheld, because it could not be read or the model's provider rejected it. "
        "You have not seen it. Do not guess what it holds, and tell the user if that matters."
    )


def text_withheld() -> str:
    """Say that the model is not shown a message, because its provider rejected it."""
    return (
        "This message is withheld, because the model's provider rejected it. If it is a tool's "
        "result, the call may well have taken effect, so do not repeat it. Do not guess what it "
        "said, and tell the user if that matters."
    )


def not_reversed(label: str, why: str) -> str:
    """Say why an undo left a call alone.

    Args:
        label: The call, in the run that is being undone.
        why: What stands in the way.
    """
    return f"Call {label} was not reversed: {_sentence(why)} {_NOT_EXECUTED}"


def _whereabouts(total: int, kept: int, handle: str | None) -> str:
    """Finish a sentence about the characters that are not shown, by saying where they are."""
    if handle is None:
        return "were dropped. Ask for less to see other parts."
    lost = f" The last {total - kept:,} were too many to keep." if kept < total else ""
    return f"are stored: call read_result with the handle {handle!r} to page or search.{lost}"


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
