"""What a tool's own code says about a call: its identity, its facts and its rule."""

import asyncio
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from latchwork.agents import template
from latchwork.agents.call import Call
from latchwork.agents.errors import Refused
from latchwork.agents.tool import AnyTool
from latchwork.text import digest, jsonable, shorten, suggest


@dataclass(frozen=True)
class Assessment:
    facts: dict[str, Any]
    summary: str
    permission: str
    """What a person needs in order to decide."""
    rule_approves: bool
    rule_error: Exception | None = None


@dataclass(frozen=True)
class Proposal:
    """A call whose arguments fit its tool."""

    tool: AnyTool
    values: dict[str, Any]
    call: Call

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two calls that ask for the same thing."""
        return digest([self.tool.name, template.canonical(self.values)])

    @cached_property
    def resource(self) -> str | None:
        if self.tool.resource:
            return template.identity(self.tool.resource, self.offered())
        # A rule that reads the world is sound only under a lock, so it gets one for the whole tool.
        rule = self.tool.hooks.get("auto_approve")
        return f"tool:{self.tool.name}" if rule and rule.takes & {"facts", "call"} else None

    @cached_property
    def business_key(self) -> str | None:
        key = self.tool.key
        return (
            digest([self.tool.name, template.identity(key, self.offered())])[:32] if key else None
        )

    def offered(self, **extras: Any) -> dict[str, Any]:
        """What hooks and templates may name. An argument left out is None."""
        arguments = dict.fromkeys(self.tool.argument_names) | self.values
        return extras | arguments | {"call": self.call}

    async def assess(self) -> Assessment:
        """Raises `Refused`, or whatever else stops the facts from being known."""
        hooks = self.tool.hooks
        deadline = asyncio.get_running_loop().time() + self.tool.timeout
        async with asyncio.timeout_at(deadline):
            facts = await hooks["precondition"](self.offered()) if "precondition" in hooks else None
            if facts is False:
                raise Refused("Its precondition does not hold.")
            offered = self.offered(facts=facts)
            if "when" in hooks and not await hooks["when"](offered):
                raise Refused("It is not available in the present state.")
            permission = self.tool.approvers or await hooks["approvers"](offered)
        if not isinstance(permission, str):
            raise TypeError(f"The approvers hook must return a permission, not {permission!r}.")
        stored, summary = self._storable(facts), summarise(self.tool, self.values, offered)
        try:
            async with asyncio.timeout_at(deadline):
                approves = "auto_approve" in hooks and await hooks["auto_approve"](offered) is True
        except Exception as error:
            return Assessment(stored, summary, permission, rule_approves=False, rule_error=error)
        return Assessment(stored, summary, permission, approves)

    def changes(self, before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        """The facts that matter and differ, each as it was and as it is."""
        names = self.tool.stale_on if self.tool.stale_on is not None else before | now
        return {
            name: {"was": before.get(name), "now": now.get(name)}
            for name in names
            if before.get(name) != now.get(name)
        }

    def _storable(self, facts: Any) -> dict[str, Any]:
        data = {} if facts is None or facts is True else jsonable(facts)
        named = data if isinstance(data, dict) else {"value": data}
        for name in self.tool.stale_on or ():
            if name not in named:
                raise LookupError(f"stale_on names {name!r}, not a fact. {suggest(name, named)}")
        return named


def summarise(tool: AnyTool, values: dict[str, Any], offered: dict[str, Any]) -> str:
    return template.sentence(tool.summary, offered) if tool.summary else as_call(tool.name, values)


def as_call(tool: str, arguments: dict[str, Any]) -> str:
    """The summary of a tool that declares none."""
    shown = (
        f"{name}={shorten(json.dumps(jsonable(value), ensure_ascii=False), 200)}"
        for name, value in arguments.items()
    )
    return template.sentence("{line}", {"line": f"{tool}({', '.join(shown)})"})
