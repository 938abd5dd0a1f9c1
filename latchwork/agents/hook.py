"""Hooks: users' functions that take, by name, whichever of the offered values they need."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from latchwork.agents import answers, user_code, witness
from latchwork.agents.errors import DeclarationError
from latchwork.text import suggest


class Hook:
    def __init__(
        self, function: Callable[..., Any], offered: Collection[str], what: str, source: str
    ) -> None:
        """`what` names it in errors, and `source` in the record."""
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
        taken = {name: values.get(name) for name in self.takes}
        key = values["call"].key
        with witness.noting_errors(self.source, key):
            # An undo acts, and a reconcile hook's refusal vouches that nothing was done.
            acts = self.source.endswith((".undo", ".reconcile"))
            answer = await user_code.run(partial(self.function, **taken), has_effects=acts)
            answers.check(self.source, answer)
        witness.note(self.source, key, answer)
        return answer
