"""An agent: a model, its instructions, its tools and its limits."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta
from typing import Any

import pydantic

from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.agents.errors import DeclarationError, Duration, suggest, to_seconds
from latchwork.agents.hook import Hook
from latchwork.agents.parameters import InvalidValue, Untitled
from latchwork.agents.scripted import Scripted
from latchwork.agents.tool import AnyTool, Tool
from latchwork.text import clean

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]

_RUN_VALUES = ("call", "user", "principal", "input", "metadata", "deps")


class Agent:
    """docs/agents.md describes each argument."""

    def __init__(
        self,
        name: str,
        model: str | Scripted,
        instructions: str | Callable[..., Any] = "",
        tools: Iterable[AnyTool] = (),
        *,
        input: Any = str,
        budget: Budget | None = None,
        lifespan: Lifespan | None = None,
        lifetime: Duration = timedelta(days=30),
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise DeclarationError(
                f"{name!r} cannot be an agent's name. Use up to 64 letters, digits and _ - ."
            )
        self.name = name
        if not isinstance(model, str | Scripted):
            raise DeclarationError(
                f"{self._its('model')} is {model!r}. Give a name such as 'openai:gpt-5', "
                "or wrap a function in Scripted(...)."
            )
        self.model = model
        self.instructions = (
            clean(instructions)
            if isinstance(instructions, str)
            else Hook(instructions, _RUN_VALUES, self._its("instructions hook"))
        )
        self.tools = self._by_name(tools)
        self.budget = budget or Budget()
        self.lifespan = lifespan
        self.lifetime = to_seconds(lifetime, self._its("lifetime"))
        self._input = self._adapter("input", input)
        for capped in self.budget.per_tool:
            if capped not in self.tools:
                raise DeclarationError(
                    f"{self._its('budget')} caps {capped!r}, which is not one of its tools. "
                    + suggest(capped, self.tools)
                )

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def open_lifespan(self) -> AbstractAsyncContextManager[Any]:
        opened = self.lifespan() if self.lifespan else nullcontext()
        if not isinstance(opened, AbstractAsyncContextManager):
            raise DeclarationError(
                f"{self._its('lifespan')} is not an async context manager. "
                "Write an async generator, and decorate it with @contextlib.asynccontextmanager."
            )
        return opened

    def parse_input(self, data: Any) -> Any:
        try:
            return self._input.validate_json(json.dumps(data))
        except pydantic.ValidationError as error:
            raise InvalidValue.of(error) from None

    def define(self, model: dict[str, Any]) -> Definition:
        for tool in self.tools.values():
            tool.check_complete()
        return Definition(
            name=self.name,
            model=model,
            instructions=self.instructions if isinstance(self.instructions, str) else None,
            input=self._input.json_schema(schema_generator=Untitled),
            tools={name: tool.definition for name, tool in self.tools.items()},
            budget=self.budget,
            lifetime=self.lifetime,
        )

    def _by_name(self, tools: Iterable[AnyTool]) -> dict[str, AnyTool]:
        named: dict[str, AnyTool] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise DeclarationError(
                    f"Agent {self.name!r} lists {getattr(tool, '__name__', tool)!r}, which is not "
                    "a tool. Decorate it with @tool.read, @tool.write or @tool.irreversible."
                )
            if tool.name in named:
                raise DeclarationError(
                    f"Agent {self.name!r} has two tools named {tool.name!r}. Rename one of them."
                )
            named[tool.name] = tool
        return named

    def _adapter(self, part: str, annotation: Any) -> pydantic.TypeAdapter[Any]:
        try:
            adapter = pydantic.TypeAdapter[Any](annotation)
            adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise DeclarationError(
                f"{self._its(part)} has a type with no JSON form. "
                f"Use a pydantic model, a dataclass or a plain type. ({error.message})"
            ) from None
        return adapter

    def _its(self, part: str) -> str:
        return f"The {part} of agent {self.name!r}"
