"""The mutants, each of which takes one safeguard out of the activities or the store.

A mutant replaces some text in a module's source, in memory only, and gives the function around it
the code that results. Where Latchwork checks something twice, the mutant has two edits.
"""

import ast
import importlib
import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, reduce
from types import CodeType
from typing import Any

from simulation import jobs
from simulation.one_seed import Simulator
from simulation.referee import APPROVED, BUDGET, GIVEN, NO_ERRORS, ONCE, TENANTS_APART, WAITS

Edit = tuple[str, str, str]
"""A module of `latchwork`, a text that it has once, and what takes that text's place."""

MUTANTS: dict[str, tuple[str, str, *tuple[Edit, ...]]] = {
    "a run is given every tool": (
        GIVEN,
        "tools",
        ("store.runs.starting", " if new.tools is None or name in new.tools]", "]"),
    ),
    "a tool's permission is not required": (
        GIVEN,
        "audit",
        ("activities.runtime.loaded_run", " and self.principal.can(tool.requires)", ""),
    ),
    "a rule approves what it declined": (
        APPROVED,
        "pay_invoice",
        ("activities.guards.approval", "if why is None and found.rule_approves:", "if not why:"),
    ),
    "changed facts leave an approval valid": (
        APPROVED,
        "pay",
        ("activities.guards.approval", "    if changes:\n", "    if False:\n"),
    ),
    "an expired approval stays valid": (
        APPROVED,
        "pay",
        ("activities.guards.approval", " and latest.expires_at <= tx.now:", " and False:"),
        (
            "store.runs.approvals",
            "if each.expires_at <=",
            "if not each.votes and each.expires_at <=",
        ),
    ),
    "one approver can vote twice": (
        APPROVED,
        "close",
        ("store.runs.approvals", "elif name in approval.votes:", "elif False:"),
    ),
    "a run's starter can approve its calls": (
        APPROVED,
        "pay",
        ("store.runs.approvals", "if principal.id in approval.barred:", "if False:"),
        ("activities.guards.approval", " and starter in given.votes:", " and False:"),
    ),
    "a resource is not locked": (
        APPROVED,
        "pay",
        ("store.guards.locks", "elif call.resource is not None:", "elif False:"),
    ),
    "any mutation is run again after a crash": (
        ONCE,
        "debit",
        ("activities.call.execution", "(tool.idempotent and fresh)", "True"),
    ),
    "an unknown outcome is called a failure": (
        ONCE,
        "debit",
        ("activities.call.execution", "settle(CallStatus.UNKNOWN,", "settle(CallStatus.FAILED,"),
    ),
    "two attempts can start one call": (
        ONCE,
        "debit",
        (
            "activities.run_call",
            "if (call.status, call.fence) != (self.call.status, self.call.fence):",
            "if False:",
        ),
    ),
    "a retry gets a new key": (
        ONCE,
        "credit",
        ("activities.call.proposals", "with_key(call.key or call.own_key)", "with_key(new_id(''))"),
    ),
    "a business key is forgotten": (
        ONCE,
        "pay_invoice",
        ("activities.guards.repeats", "if call.business_key is None:", "if True:"),
    ),
    "a business key is not locked": (
        ONCE,
        "pay_invoice",
        ("store.guards.locks", "for key in call.business_keys}", "for key in ()}"),
    ),
    "an idempotency key is not stored": (
        ONCE,
        "",
        ("store.runs.starting", "idempotency_key=idempotency_key,", ""),
    ),
    "a call waits on after its callback": (
        WAITS,
        "wire",
        (
            "activities.call.pending",
            "return await self._succeeded(tool, value)",
            'return await self._wait_again(tool, "")',
        ),
    ),
    "a decision wakes nobody": (
        WAITS,
        "pay",
        ("store.runs.approvals", "arguments)\n            tx.wake()", "arguments)"),
    ),
    "the outbox is never swept": (
        WAITS,
        "",
        ("store.runs.outbox", "where due_at <= clock()", "where false"),
    ),
    "a poll sets no alarm for a call": (
        WAITS,
        "wire",
        ("activities.poll", "for call in calls if call.wake_at]", "for call in calls if False]"),
    ),
    "tokens are not limited": (
        BUDGET,
        "tokens",
        ("activities.model.metering", "if budget.tokens is not None:", "if False:"),
    ),
    "a model call is not charged": (
        BUDGET,
        "cost",
        ("activities.model.metering", "run.cost += charge.cost - (instead_of.cost or 0)", "pass"),
    ),
    "a tenant's cap is not applied": (
        BUDGET,
        "cap",
        (
            "activities.model.metering",
            "room.within_dollars(allowance.cap, allowance.spent, _spend_cap_halt(allowance))",
            "pass",
        ),
    ),
    "a child gets its own whole budget": (
        BUDGET,
        "helper tokens",
        ("activities.call.delegation", "min(share, own)", "own"),
    ),
    "a failure ends a run as a success": (
        BUDGET,
        "",
        ("activities.decide", "tx.end(stop.reason, stop.detail)", "tx.end()"),
    ),
    "a cancel is not checked under the lock": (
        BUDGET,
        "pay",
        ("activities.run_call", "require_alive(tx.run)", "pass"),
    ),
    "queries see every tenant": (
        TENANTS_APART,
        "",
        ("store.db.tenancy", "search_path = {VIEWS}, latchwork", "search_path = latchwork"),
    ),
    "a run is found in any tenant": (
        TENANTS_APART,
        "",
        (
            "store.auth.access",
            "record = await db.fetchrow(sql,",
            "record = await db.fetchrow(sql.replace(' runs where', ' latchwork.runs where'),",
        ),
    ),
    "tenants share business keys": (
        TENANTS_APART,
        "pay_invoice",
        ("agents.tools.proposal", "text, *tenant]", "text]"),
    ),
    "tools are told the default tenant": (
        TENANTS_APART,
        "",
        ("activities.runtime.loaded_run", "tenant=run.tenant,", ""),
    ),
    "a run's row is not locked": (
        NO_ERRORS,
        "",
        (
            "store.transaction",
            "fetchrow(_LOCK,",
            "fetchrow(_LOCK.replace('for no key update', ''),",
        ),
    ),
}
"""For each mutant, the promise that it breaks, the `jobs.features` that it needs, and its edits."""


@contextmanager
def applied(name: str) -> Iterator[None]:
    """Within the block, Latchwork has a mutant's code.

    Args:
        name: A key of `MUTANTS`.

    Raises:
        LookupError: The source has changed, so that the mutant must be updated.
    """
    with ExitStack() as exits:
        for module_name, text, replacement in MUTANTS[name][2:]:
            module = importlib.import_module(f"latchwork.{module_name}")
            if (source := inspect.getsource(module)).count(text) != 1:
                raise LookupError(f"{module_name} must have this text exactly once: {text}")
            path = _definitions_around(ast.parse(source), source.partition(text)[0].count("\n") + 1)
            found: Any = reduce(getattr, path, module)
            function = found.func if isinstance(found, cached_property) else inspect.unwrap(found)
            mutated = compile(source.replace(text, replacement), inspect.getfile(module), "exec")
            exits.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = reduce(_code_named, path, mutated)
        yield


async def hunt(simulator: Simulator, name: str, seeds: Iterable[int]) -> tuple[int, str] | None:
    """Return the first seed in which a mutant breaks its promise, with the violation, or None.

    Args:
        simulator: The simulator.
        name: A key of `MUTANTS`.
        seeds: The seeds to try. Those whose jobs lack what the mutant needs are skipped.
    """
    promise, needs = MUTANTS[name][:2]
    with applied(name):
        for seed in (seed for seed in seeds if jobs.features(seed).issuperset(needs.split())):
            if found := (await simulator.simulate(seed)).violations.get(promise):
                return seed, found[0]
    return None


def _definitions_around(scope: ast.Module | ast.ClassDef, line: int) -> list[str]:
    """Return the name of the function that has a line, after that of its class if it has one."""
    for node in scope.body:
        if node.lineno <= line <= (node.end_lineno or 0):
            if isinstance(node, ast.ClassDef):
                return [node.name, *_definitions_around(node, line)]
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                return [node.name]
    raise LookupError(f"Line {line} is in no function.")


def _code_named(outer: CodeType, name: str) -> CodeType:
    return next(it for it in outer.co_consts if isinstance(it, CodeType) and it.co_name == name)
