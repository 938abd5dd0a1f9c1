"""The `Toolset` class, which puts the gates in front of an agent that runs elsewhere."""

from collections.abc import Iterable
from typing import Any

from latchwork.agents.agent import Agent
from latchwork.agents.budget import Budget
from latchwork.agents.errors import DeclarationError
from latchwork.agents.scripted import Scripted
from latchwork.agents.strategies import CallerProposes
from latchwork.agents.tools.builtins import BUILTINS
from latchwork.agents.tools.tool import AnyTool

DEFAULT_BUDGET = Budget(seconds=None)
"""One call cannot loop, so it needs no ceiling on time. The other ceilings bound a sub-agent."""

_ONLY_FOR_AGENTS = {
    *("model", "instructions", "input", "output", "done", "next", "strategy", "context"),
    *("retriever", "cache", "give_up"),
}


class Toolset(Agent):
    """Tools that are served like an agent, but with no model: a caller proposes each call.

    Use one to put approvals and the other gates in front of an agent that you already have, in
    another framework or in an MCP client. Each call is a run of its own, so it passes the same
    gates and leaves the same record as an agent's call.

    Args:
        name: The name by which callers reach it: up to 64 letters, digits, `_`, `-` and `.`.
        tools: The tools. An entry may also be an agent, or a group of tools such as an MCP server.
        trust_mcp_clients: Whether calls that come over MCP count as trusted. By default they do
            not, since Latchwork cannot see what the client's model has read.
        budget: The ceilings of each call, which a sub-agent shares. The default is
            `Budget(seconds=None)`.
        **options: Those arguments of `Agent` that do not concern its model's turns, such as
            `description`, `lifespan`, `permissions`, `lifetime` and `retired_keys`.

    Raises:
        DeclarationError: The toolset cannot work as it is declared, or one of its tools needs a
            model. The message says what to change.

    Example:
        ```python
        from latchwork import Toolset, tool

        @tool.irreversible(summary="Pay ${amount}")
        def pay(amount: int) -> str:
            "Pay an amount."
            return f"Paid ${amount}."

        payments = Toolset("payments", tools=[pay])

        async def test_a_payment_waits_for_a_person(latchwork):
            call = await latchwork.call(payments, "pay", {"amount": 420})
            assert call.status == "waiting"
            assert (await call.approve()).result == "Paid $420."
        ```
    """

    def __init__(
        self,
        name: str,
        tools: Iterable[AnyTool | Agent | Iterable[AnyTool]],
        *,
        trust_mcp_clients: bool = False,
        budget: Budget = DEFAULT_BUDGET,
        **options: Any,
    ) -> None:
        for option in options.keys() & _ONLY_FOR_AGENTS:
            raise DeclarationError(f"Toolset {name!r} takes no {option}, since it has no model.")
        # A run's input is the call that was proposed, as `store/runs/toolset_calls.py` writes it.
        options |= {"input": dict[str, Any], "budget": budget, "give_up": False}
        super().__init__(name, Scripted([]), "", tools, **options)
        if not isinstance(trust_mcp_clients, bool):
            given = f"{self._its('trust_mcp_clients')} is {trust_mcp_clients!r}"
            raise DeclarationError(f"{given}. Give True or False.")
        self.strategy = CallerProposes(trust_mcp_clients=trust_mcp_clients)
        for tool in self.tools.values():
            if why := _why_unusable(tool):
                raise DeclarationError(f"Toolset {name!r} cannot have {tool.name!r}, {why}.")

    def __repr__(self) -> str:
        return f"<Toolset {self.name}>"

    def as_tool(self, **options: Any) -> AnyTool:
        """Refuse to be a sub-agent, since a toolset has no model to which to hand a task.

        Args:
            **options: They are ignored.

        Raises:
            DeclarationError: Always. The message says what to list instead.
        """
        raise DeclarationError(
            f"Toolset {self.name!r} has no model, so it cannot take a task. "
            "List its tools instead, as `toolset.tools.values()`."
        )

    as_handoff = as_tool

    def _its(self, part: str) -> str:
        return f"The {part} of toolset {self.name!r}"


def _why_unusable(tool: AnyTool) -> str | None:
    if tool.name in BUILTINS or tool.handoff:
        return "which is only of use to an agent's own model. Leave it out"
    if tool.overflow == "summarise":
        return "whose long results need a model to summarise them. Give it another `overflow`"
    if tool.name.startswith("latchwork_"):
        return "since such names are kept for the tools that MCP clients are also given. Rename it"
    return None
