"""The agents that the simulated workers serve, with their model and the bank that their tools use.

The model, the hooks and the bodies take a step wherever real ones would wait. Each writes what it
saw into the ledger.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from latchwork import Agent, Call, Key, Pending, Refused, Retry, Scripted, Tool, use
from latchwork.activities.runtime.worker_state import ServedAgent
from latchwork.agents.scripted import ScriptedMove, Transcript
from latchwork.agents.tools.options import ToolOptions
from latchwork.gateway import SCRIPTED
from simulation.jobs import DELEGATE, REPEAT, RULE_LIMIT
from simulation.ledger import Execution, Ledger, ModelRequest, Precondition
from simulation.process import running
from simulation.scheduler import Scheduler
from simulation.temporal import current_attempt

AGENT = "desk"
DOLLARS_PER_TOKEN = 0.00001
TIMEOUT, EXPIRES, CALLBACK_TIMEOUT = 20, 900, 600
_ACCOUNT = "account:{account}"
_PERSON = ToolOptions(self_approval=False, expires=EXPIRES)
TOOLS: dict[str, tuple[str, ToolOptions]] = {
    "look": ("read", {}),
    "debit": ("write", {"resource": _ACCOUNT}),
    "credit": ("write", {"resource": _ACCOUNT, "idempotent": True}),
    "audit": ("write", {"requires": "audit"}),
    "pay": ("irreversible", {**_PERSON, "resource": _ACCOUNT}),
    "close": ("irreversible", {**_PERSON, "resource": _ACCOUNT, "quorum": 2}),
    "pay_invoice": ("irreversible", {**_PERSON, "key": Key("invoice", "{ref}")}),
    "wire": ("irreversible", {**_PERSON, "resource": _ACCOUNT}),
}
"""Each tool's effect and options. Nobody has the permission `audit`."""
RULED = ("pay_invoice", "wire")
"""The tools that have a rule and a `reconcile` hook. Every irreversible one has a precondition."""
_PARAMETERS = {
    "type": "object",
    "properties": {
        "ref": {"type": "string"},
        "account": {"type": "string"},
        "amount": {"type": "integer"},
    },
    "required": ["ref", "account", "amount"],
}
# The referee can count only the tokens of the instructions, so they are most of each request.
_INSTRUCTIONS = "Do as planned. " * 500
_BEHAVIOURS = {
    "prompt": 75,
    "slow": 5,
    "refuses": 2,
    "retry soon": 3,
    "retry much later": 0.5,
    "fails first": 3,
    "fails afterwards": 4,
    "hangs": 1.5,
    "overruns": 2,
}

current_bank: ContextVar["Bank"] = ContextVar("bank")
"""The bank of the seed that is being simulated."""


class Bank:
    """Everything that the application's code reaches: the accounts, and the model.

    Args:
        scheduler: The scheduler.
        ledger: The ledger.

    Attributes:
        balances: The money in each tenant's accounts.
        on_pending: Is called with the execution of each wire, its callback's name and its receipt.
            A wire that fails has no receipt.
    """

    def __init__(self, scheduler: Scheduler, ledger: Ledger) -> None:
        self._scheduler, self._ledger = scheduler, ledger
        self.balances: dict[tuple[str, str], int] = defaultdict(lambda: 250)
        self.on_pending: Callable[[Execution, str, str | None], None] = lambda *_: None
        self._receipts: dict[str, str] = {}
        self._wires: Counter[str] = Counter()

    async def reply(self, seen: Transcript) -> ScriptedMove:
        """Answer as the model. Two requests for one turn may get different replies.

        Args:
            seen: The request.
        """
        scheduler, random = self._scheduler, self._scheduler.random
        await scheduler.step("the model is asked")
        [job] = [job for job in self._ledger.jobs if job.name == seen.goal]
        run, tokens = current_attempt.get().run, len(seen.instructions) // 4
        results = [result.text for result in seen.results]
        request = ModelRequest(job, run, seen.turn, scheduler.clock.now, tokens, results)
        self._ledger.model_requests.append(request)
        if scheduler.chance(0.05):
            await asyncio.sleep(random.uniform(0, 6))
        await scheduler.step("the model replies")
        if scheduler.chance(0.01):
            return ""
        if seen.turn > len(job.turns):
            request.answer = f"Done with {job.name} at {scheduler.clock.now:.3f}."
            return request.answer
        if (calls := job.turns[seen.turn - 1])[0][0] == REPEAT:
            last = [message.calls for message in seen.messages if message.calls][-1]
            calls = [(call.name, json.loads(call.arguments)) for call in last]
        elif calls[0][0] != DELEGATE and scheduler.chance(0.1):
            calls = [(calls[0][0], calls[0][1] | {"amount": random.randint(10, 99)}), *calls[1:]]
        return [use(tool, **arguments) for tool, arguments in calls]

    async def check(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        """Answer as a precondition, whose one fact is the account's balance.

        Args:
            call: The call.
            arguments: Its arguments.
        """
        scheduler = self._scheduler
        await scheduler.step("a precondition reads the balance")
        balance = self.balances[call.tenant, arguments["account"]]
        facts = {"balance": balance} if balance >= arguments["amount"] else None
        answer = Precondition(current_attempt.get(), arguments, facts, scheduler.clock.now)
        self._ledger.preconditions.append(answer)
        await scheduler.step(f"a precondition returns {facts}")
        if facts is None:
            raise Refused("The account has too little money.")
        return facts

    async def reconcile(self, call: Call) -> str | None:
        """Answer as a `reconcile` hook, with the receipt that the call's key has so far.

        Args:
            call: The call.
        """
        await self._scheduler.step("reconcile looks for a receipt")
        receipt = self._receipts.get(call.key)
        await self._scheduler.step(f"reconcile returns {receipt}")
        if self._scheduler.chance(0.1):
            raise ConnectionError("The bank does not answer.")
        return receipt

    async def execute(self, tool: str, call: Call, arguments: dict[str, Any]) -> str | Pending:
        """Run as a tool's body.

        Args:
            tool: The tool's name.
            call: The call.
            arguments: Its arguments.
        """
        scheduler, attempt = self._scheduler, current_attempt.get()
        [behaviour] = scheduler.random.choices(list(_BEHAVIOURS), list(_BEHAVIOURS.values()))
        await scheduler.step(f"{tool} begins with {arguments}, and is to be: {behaviour}")
        [job] = [job for job in self._ledger.jobs if job.name == call.input]
        place = (attempt.run, attempt.command.turn, attempt.command.position)
        now = scheduler.clock.now
        execution = Execution(
            job, place, tool, arguments, call.tenant, call.key, attempt, running(), now
        )
        self._ledger.executions.append(execution)
        work = asyncio.ensure_future(self._behave(execution, behaviour))
        try:
            while behaviour == "overruns" and not work.done():  # A thread cannot be interrupted.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([work])
            return await work
        finally:
            execution.ended_at = scheduler.clock.now

    async def _behave(self, execution: Execution, behaviour: str) -> str | Pending:
        scheduler = self._scheduler
        execution.declined = behaviour in ("refuses", "retry soon", "retry much later")
        if behaviour == "refuses":
            raise Refused("The bank refuses.")
        if execution.declined:
            raise Retry("The bank is busy.", after=0.01 if behaviour == "retry soon" else 3601)
        if behaviour == "fails first":
            raise ConnectionError("The bank does not answer.")
        longest = {"slow": 3, "hangs": 2 * TIMEOUT, "overruns": 3 * TIMEOUT}.get(behaviour, 0.08)
        await asyncio.sleep(scheduler.random.uniform(0, longest))
        await scheduler.step(f"{execution.tool} reaches the bank")
        bounces = execution.tool == "wire" and scheduler.chance(0.2)
        receipt = None if bounces else self._take_effect(execution)
        pending = None
        if execution.tool == "wire":
            self._wires[execution.tenant] += 1  # So every tenant's first wire has the same name.
            pending = Pending(f"wire:{self._wires[execution.tenant]}", timeout=CALLBACK_TIMEOUT)
            self.on_pending(execution, pending.name, receipt)
        if behaviour == "hangs":
            await asyncio.sleep(longest)
        await scheduler.step(f"{execution.tool} returns")
        if behaviour == "fails afterwards":
            raise ConnectionError("The bank's answer was lost.")
        return pending or str(receipt)

    def _take_effect(self, execution: Execution) -> str:
        receipt = f"receipt {len(self._ledger.executions)} for {execution.job.tenant}"
        if TOOLS[execution.tool][0] == "read":
            return receipt
        execution.effect_at, amount = self._scheduler.clock.now, execution.arguments["amount"]
        account = (execution.job.tenant, execution.arguments["account"])
        if execution.tool != "credit":
            self.balances[account] -= amount
        elif execution.key not in self._receipts:
            self.balances[account] += amount
        return self._receipts.setdefault(execution.key, receipt)


async def _reply(seen: Transcript) -> ScriptedMove:
    return await current_bank.get().reply(seen)


async def _check(call: Call, ref: str, account: str, amount: int) -> dict[str, Any]:
    return await current_bank.get().check(call, {"ref": ref, "account": account, "amount": amount})


async def _reconcile(call: Call) -> str | None:
    return await current_bank.get().reconcile(call)


async def _rule(amount: int) -> bool:
    return amount < RULE_LIMIT


def _tool(name: str) -> Tool[..., Any]:
    async def body(call: Call, **arguments: Any) -> Any:
        return await current_bank.get().execute(name, call, arguments)

    effect, declared = TOOLS[name]
    options: ToolOptions = {**declared, "timeout": TIMEOUT}
    if name in RULED:
        options["auto_approve"] = _rule
    tool = Tool.from_schema(name, "A test.", _PARAMETERS, body, effect, **options)
    if effect == "irreversible":
        tool.precondition(_check)
    if name in RULED:
        tool.reconcile(_reconcile)
    return tool


def served_agents() -> dict[str, ServedAgent]:
    """Return the agent and its sub-agent by name, with a model that has a price."""
    tools, model = [_tool(name) for name in TOOLS], Scripted(_reply)
    helper = Agent(DELEGATE, model, _INSTRUCTIONS, tools, description="Does part of a job.")
    desk = Agent(AGENT, model, _INSTRUCTIONS, [*tools, helper])
    per_million = Decimal(str(DOLLARS_PER_TOKEN)) * 1_000_000
    price = {"input": str(per_million), "output": str(per_million)}
    priced = SCRIPTED.model_validate(SCRIPTED.model_dump() | {"price": price, "max_output": 200})
    pinned = priced.model_dump(mode="json")
    return {
        agent.name: ServedAgent(agent, agent.define(dict.fromkeys(agent.models, pinned)), None)
        for agent in (desk, helper)
    }
