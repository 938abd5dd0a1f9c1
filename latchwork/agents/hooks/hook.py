"""Calling a hook with the values that it names, and checking its answer.

Each hook may give only certain answers, and any other is an error that names the hook. Python reads
most values as true, so a sentence that explains a refusal, or a search that found nothing, could
otherwise pass for a yes. The answers of `done`, `next`, `retriever` and pipelines' stages are
checked where they are used.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel

from latchwork.agents.errors import DeclarationError, Refused, WrongAnswer
from latchwork.agents.hooks import recorder, user_code
from latchwork.text import jsonable, suggest


def check_answer(source: str, answer: Any) -> None:
    """Raise unless a hook may give this answer.

    Args:
        source: The hook's name, after its tool's if it has one, as in `refund.precondition`.
        answer: What it returned.

    Raises:
        Refused: A precondition has answered with its reason for refusing.
        WrongAnswer: The answer is not one of those that the hook may give.
    """
    tool, _, hook = source.rpartition(".")
    if source.startswith("stage ") or hook not in _ANSWERS:
        return
    if hook == "precondition" and isinstance(answer, str):
        raise Refused(answer)
    is_allowed, wanted = _ANSWERS[hook]
    if not is_allowed(answer):
        whose = f"the {hook} hook of {tool}" if tool else f"the {hook} hook"
        # The value itself is left out, since a model may read this.
        raise WrongAnswer(f"{whose} must return {wanted}, not this {type(answer).__name__}")


def _is_bool_or_none(answer: Any) -> bool:
    return answer is None or isinstance(answer, bool)


def _are_facts(answer: Any) -> bool:
    return isinstance(answer, Mapping | BaseModel) or dataclasses.is_dataclass(type(answer))


def _are_permissions(answer: Any) -> bool:
    names = answer if isinstance(answer, list | tuple | set | frozenset) else [answer]
    return answer is None or all(isinstance(name, str) for name in names)


def _is_a_result(answer: Any) -> bool:
    """Return whether a value can be a call's result: not an error, a bare object or empty data."""
    str_method: object = type(answer).__str__
    is_opaque = str_method is object.__str__ and jsonable(answer) == repr(answer)
    is_error = isinstance(answer, BaseException)
    return not (is_opaque or is_error) and _is_not_empty(jsonable(answer))


def _is_not_empty(data: Any) -> bool:
    if isinstance(data, dict | list):
        return any(map(_is_not_empty, data.values() if isinstance(data, dict) else data))
    return bool(data.strip() if isinstance(data, str) else data)


# Each hook has a test of its answer, and words for the error that say what it must return.
_ANSWERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "precondition": (
        lambda it: _is_bool_or_none(it) or _are_facts(it),
        "facts as a dict or a model, True, None, False or a reason to refuse",
    ),
    "when": (_is_bool_or_none, "True or False"),
    "auto_approve": (lambda it: it is True or not it, "True or False"),
    "approvers": (lambda it: isinstance(it, str) and bool(it.strip()), "a permission"),
    "reconcile": (
        lambda it: _is_bool_or_none(it) or _is_a_result(it),
        "the call's result, or None if it finds none",
    ),
    "abort": (
        lambda it: _is_bool_or_none(it) or _is_a_result(it),
        "the call's result or Pending, or else raise Refused",
    ),
    "undo": (lambda it: it is not False, "once it has succeeded, or else raise Refused"),
    "permissions": (_are_permissions, "a list of permissions"),
    "instructions": (lambda it: isinstance(it, str), "text"),
}


class Hook:
    """A user's function that is passed, by name, only the values that it asks for.

    Args:
        function: The user's function, sync or async.
        offered: The names of the values that it may ask for. With `**kwargs` it gets them all.
        what: Names it in errors, as the start of a sentence.
        source: Names it in the run's record, as in `refund.precondition`.

    Attributes:
        takes: The names of the values that it asks for.

    Raises:
        DeclarationError: It is not a function, or has a required parameter that is not on offer.
    """

    def __init__(
        self, function: Callable[..., Any], offered: Collection[str], what: str, source: str
    ) -> None:
        if not callable(function):
            raise DeclarationError(f"{what} is {function!r}. Give a function.")
        self.function = function
        self.source = source
        self.takes: set[str] = set()
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes.update(offered)
            elif name in offered and parameter.kind is not parameter.POSITIONAL_ONLY:
                self.takes.add(name)
            elif parameter.default is parameter.empty:
                raise DeclarationError(
                    f"{what} takes {name!r}, which cannot be passed to it by name. "
                    + suggest(name, offered)
                )

    async def __call__(self, values: Mapping[str, Any]) -> Any:
        """Run the hook, note its answer or its error for replays, and return the answer.

        Args:
            values: The values on offer, by name. `call` must be among them.
        """
        taken = {name: values.get(name) for name in self.takes}
        key = values["call"].key
        with recorder.noting_errors(self.source, key):
            # A refusal from these hooks is taken as proof that nothing happened, so they get
            # the same strict handling of errors as a mutation's body.
            has_effects = self.source.endswith((".undo", ".reconcile", ".abort"))
            answer = await user_code.run(partial(self.function, **taken), has_effects=has_effects)
            check_answer(self.source, answer)
        recorder.note(self.source, key, answer)
        return answer
