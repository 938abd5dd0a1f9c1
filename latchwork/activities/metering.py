"""Tokens and dollars: reserved before a model is called, and corrected when it reports."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from latchwork.activities.standing import out_of_budget
from latchwork.agents.rate import Rate
from latchwork.gateway import Model, Tokens, cost_of
from latchwork.store import rates
from latchwork.store.ledger import Ledger
from latchwork.store.rows import RunRow

LEAST_OUTPUT = 64
"""A reply with less room than this is not worth asking for."""
_ANTHROPIC_TOOL_PROMPT = 600


class Deferred(Exception):
    """A rate limit has no room. The workflow waits, so that no worker slot does."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass(frozen=True)
class Charge:
    tokens: Tokens
    cost: Decimal | None
    estimated: bool

    def detail(self) -> dict[str, Any]:
        cost = None if self.cost is None else f"{self.cost.normalize():f}"
        return {"tokens": asdict(self.tokens), "cost": cost, "estimated": self.estimated or None}


NO_CHARGE = Charge(Tokens(0, 0), Decimal(0), estimated=False)


def charge_for(model: Model, tokens: Tokens, *, estimated: bool = False) -> Charge:
    return Charge(tokens, cost_of(model, tokens), estimated)


def most_input_tokens(model: Model, size: int, earlier: tuple[int, int] | None) -> int:
    """An upper bound, as no token is shorter than a byte. `earlier` is the size and the token count
    of a request that this one extends."""
    if model.api == "scripted":
        return size // 4
    if earlier:
        return earlier[1] + max(0, size - earlier[0])
    return size + (_ANTHROPIC_TOOL_PROMPT if model.api == "messages" else 0)


async def reserve(ledger: Ledger, model: Model, input_tokens: int, wanted_output: int) -> Charge:
    """Charge the run for the most that a call can use, if budget and rate limits allow."""
    most = _reservation(ledger.run, model, input_tokens, wanted_output)
    name = f"model:{model.label}:{model.endpoint}"
    limits = {
        "requests": (model.requests_per_minute, 1),
        "tokens": (model.tokens_per_minute, most.tokens.total),
    }
    claims = [
        (f"{name}:{unit}", Rate(limit, 60), use) for unit, (limit, use) in limits.items() if limit
    ]
    if claims and (wait := await rates.take(ledger, *claims)):
        raise Deferred(wait)
    spend(ledger.run, most)
    return most


def _reservation(run: RunRow, model: Model, input_tokens: int, wanted_output: int) -> Charge:
    """The most that a call can use, its output clamped to what the budget has left."""

    def worst_case(output: int) -> Charge:
        tokens = Tokens(input_tokens, output, cache_write=input_tokens)
        return charge_for(model, tokens, estimated=True)

    budget, least = run.ceilings, min(LEAST_OUTPUT, wanted_output)
    output = wanted_output
    if budget.tokens is not None:
        output = min(output, budget.tokens - run.tokens - input_tokens)
        if output < least:
            raise out_of_budget(
                "tokens",
                f"has used {run.tokens:,} of its {budget.tokens:,} tokens, "
                f"and its next request could take {input_tokens + least:,} or more",
            )
    most = worst_case(output)
    if budget.dollars is None or run.cost is None or most.cost is None:
        return most
    if most.cost <= (left := budget.dollars - run.cost):
        return most
    floor = worst_case(least).cost or Decimal(0)
    if floor > left:
        raise out_of_budget(
            "cost",
            f"has spent ${run.cost:.4f} of its ${budget.dollars:.4f}, "
            f"and its next request could take ${floor:.4f} or more",
        )
    return worst_case(least + int((output - least) * (left - floor) / (most.cost - floor)))


def spend(run: RunRow, charge: Charge, instead_of: Charge = NO_CHARGE) -> None:
    run.tokens += charge.tokens.total - instead_of.tokens.total
    known = run.cost is not None and charge.cost is not None
    run.cost = (
        (run.cost or 0) + (charge.cost or 0) - (instead_of.cost or Decimal(0)) if known else None
    )
