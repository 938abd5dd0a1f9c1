"""What a tool's templates and hooks say about one call: its lock, keys, facts and approval.

Nothing here reads the database, so `testing.check_tool` can use the same code as a worker.
"""

import asyncio
import json
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from latchwork.agents.call import Call
from latchwork.agents.errors import Refused
from latchwork.agents.tools import legacy_keys
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values import template
from latchwork.agents.values.identity import SEQUENCES, SETS, members
from latchwork.names import DEFAULT_TENANT
from latchwork.text import digest, jsonable, shorten, suggest


@dataclass(frozen=True)
class Assessment:
    """What a tool's hooks said about a call that they did not refuse.

    Attributes:
        facts: What the precondition returned, as JSON data.
        summary: The sentence that an approver reads.
        permission: The permission that a person needs in order to decide.
        rule_approves: Whether `auto_approve` returned True.
        rule_error: What `auto_approve` raised, if anything. A person is then asked.
    """

    facts: dict[str, Any]
    summary: str
    permission: str
    rule_approves: bool
    rule_error: Exception | None = None


@dataclass(frozen=True)
class Proposal:
    """A call whose arguments have been validated.

    Attributes:
        tool: The tool to call.
        values: The validated arguments.
        call: What the body and the hooks get as `call`.
    """

    tool: AnyTool
    values: dict[str, Any]
    call: Call

    @cached_property
    def resource(self) -> str | None:
        """The name of the lock that the call needs, if it needs one."""
        if self.tool.resource:
            return template.lock_name(self.tool.resource, self.offered())
        # A rule that reads outside state could approve two racing calls on the same facts. Without
        # a declared resource, the only safe lock is one on the whole tool.
        rule = self.tool.hooks.get("auto_approve")
        return f"tool:{self.tool.name}" if rule and rule.takes & {"facts", "call"} else None

    @cached_property
    def business_keys(self) -> list[str]:
        """The call's business key in the tool's own namespace, and then in each former one."""
        if (key := self.tool.key) is None:
            return []
        text = template.identity(key.template, self.offered())
        # Tenants may share an outside system, which must not take one's key for another's.
        tenant = [] if self.call.tenant == DEFAULT_TENANT else [self.call.tenant]
        return [digest([namespace, text, *tenant])[:32] for namespace in key.namespaces]

    @cached_property
    def legacy_business_keys(self) -> list[str]:
        """The same keys in the old format, which rows with `key_version` 1 hold."""
        with suppress(ArithmeticError, TypeError, ValueError):  # Then no old row has this key.
            if key := self.tool.key:
                values = self.offered()
                return [legacy_keys.business_key(it, key.template, values) for it in key.namespaces]
        return []

    def legacy_fingerprints(self, tool: str) -> list[str]:
        """Return the fingerprint of these arguments in the old format, as a list of one or none.

        Args:
            tool: The tool's name in the old row, since that format included it.
        """
        with suppress(TypeError, ValueError):
            return [legacy_keys.fingerprint(tool, self.values)]
        return []

    def with_key(self, key: str) -> "Proposal":
        """Return a copy of the proposal with another `call.key`.

        Args:
            key: The new key.
        """
        return replace(self, call=replace(self.call, key=key))

    def offered(self, **extras: Any) -> dict[str, Any]:
        """Return the values that hooks and templates can name. An omitted argument is None.

        The arguments are copies, so that a hook cannot change what the body will get.

        Args:
            **extras: Further values, such as `facts`. An argument of the same name hides one.
        """
        arguments = dict.fromkeys(self.tool.argument_names)
        arguments |= {name: _copy(value) for name, value in self.values.items()}
        return extras | arguments | {"call": self.call}

    async def assess(self) -> Assessment:
        """Run the hooks `precondition`, `when`, `approvers` and `auto_approve`, in that order.

        They share the tool's timeout. A failure of the rule is returned in the assessment, since a
        person can still decide. A failure of any other hook is raised.

        Raises:
            Refused: The precondition or `when` refuses the call.
        """
        hooks = self.tool.hooks
        deadline = asyncio.get_running_loop().time() + self.tool.timeout
        async with asyncio.timeout_at(deadline):
            facts = await hooks["precondition"](self.offered()) if "precondition" in hooks else None
            if facts is False:
                raise Refused("Its precondition does not hold.")
            offered = partial(self.offered, facts=facts)
            if "when" in hooks and not await hooks["when"](offered()):
                raise Refused("It is not available in the present state.")
            permission = self.tool.approvers or await hooks["approvers"](offered())
        stored, summary = self._storable(facts), self._summary(offered())
        try:
            async with asyncio.timeout_at(deadline):
                rule = hooks.get("auto_approve")
                approves = rule is not None and await rule(offered()) is True
        except Exception as error:
            return Assessment(stored, summary, permission, rule_approves=False, rule_error=error)
        return Assessment(stored, summary, permission, approves)

    def changes(self, before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        """Return the changed facts that make an approval stale, each with its `was` and `now`.

        Args:
            before: The facts that were approved.
            now: The facts as they are now.
        """
        names = self.tool.stale_on if self.tool.stale_on is not None else before | now
        return {
            name: {"was": before.get(name), "now": now.get(name)}
            for name in names
            if before.get(name) != now.get(name)
        }

    def _summary(self, offered: dict[str, Any]) -> str:
        if self.tool.summary:
            return template.sentence(self.tool.summary, offered)
        return as_call(self.tool.name, self.values)

    def _storable(self, facts: Any) -> dict[str, Any]:
        data = {} if facts is None or facts is True else jsonable(facts)
        named = data if isinstance(data, dict) else {"value": data}
        for name in self.tool.stale_on or ():
            if name not in named:
                raise LookupError(f"stale_on names {name!r}, not a fact. {suggest(name, named)}")
        return named


def _copy(value: Any) -> Any:
    is_data = isinstance(value, (dict, *SEQUENCES, *SETS)) or members(value) is not None
    return deepcopy(value) if is_data else value


def as_call(tool: str, arguments: dict[str, Any]) -> str:
    """Return a call as one line, such as `refund(order="7")`. This is the default summary.

    Args:
        tool: The tool's name.
        arguments: The call's arguments. Long values are shortened.
    """
    shown = (
        f"{name}={shorten(json.dumps(jsonable(value), ensure_ascii=False), 200)}"
        for name, value in arguments.items()
    )
    return template.sentence("{line}", {"line": f"{tool}({', '.join(shown)})"})
