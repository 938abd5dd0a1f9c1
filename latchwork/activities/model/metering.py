"""Charges a run for its model calls, in tokens and dollars.

What a call costs is known only afterwards, when it is too late to keep within a budget. So the run
is first charged the most that the call can cost, and the reply's length is limited to what the run
can afford. That reservation is corrected when the provider reports. If the worker dies first, the
reservation stays, so a crash can only overcharge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from latchwork.activities.runtime.attempt import Stopped
from latchwork.activities.runtime.loaded_run import LoadedRun, out_of_budget
from latchwork.agents.definition import Stage
from latchwork.agents.tools.options import Rate
from latchwork.gateway import Account, Model, Tokens, cost_of
from latchwork.machine.stops import StopReason
from latchwork.store.guards import limits
from latchwork.store.rows import ChargeRow, RunRow, new_id
from latchwork.store.transaction import RunTransaction

LEAST_OUTPUT = 64
"""A reply with less room than this is not worth asking for."""
_ANTHROPIC_TOOL_PROMPT = 600
"""An allowance for the tokens of the prompt that Anthropic adds to a request with tools."""


class Deferred(Exception):
    """A rate limit or a spending cap has no room for the call yet.

    The activity passes the delay on to the workflow, which sleeps without holding a worker's slot.

    Args:
        seconds: How long to wait before trying again.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass(frozen=True)
class Charge:
    """What one model call costs.

    Attributes:
        tokens: The tokens, by kind.
        cost: The dollars, or None if the model's price is not known.
        estimated: Whether the tokens are our own estimate, and not the provider's count.
        cache_hit: Whether the reply came from Latchwork's cache of responses.
    """

    tokens: Tokens
    cost: Decimal | None
    estimated: bool = False
    cache_hit: bool = False

    def detail(self) -> dict[str, Any]:
        """Return the charge as fields of a step's detail."""
        return {
            "tokens": vars(self.tokens),
            "cost": None if self.cost is None else f"{self.cost.normalize():f}",
            "estimated": self.estimated or None,
            "cache_hit": self.cache_hit or None,
        }


NO_CHARGE = Charge(Tokens(0, 0), Decimal(0))


@dataclass(frozen=True)
class Reservation:
    """A charge that was made before a call, and that stands until it is corrected.

    Attributes:
        charge: What was reserved.
        row: The row that records it.
        shortfall: If a ceiling shortened the reply's limit, the halt to raise should the reply be
            cut off.
    """

    charge: Charge
    row: ChargeRow
    shortfall: Stopped | None = None

    def correct(self, tx: RunTransaction, actual: Charge) -> None:
        """Replace the reserved charge with the real one, in the run's totals and on the row.

        Args:
            tx: The run's transaction.
            actual: What the call cost.
        """
        _spend(tx.run, actual, instead_of=self.charge)
        # This changes a copy of the row, so that it can be repeated if the transaction fails.
        vars(tx.track(replace(self.row))).update(_columns(actual), reported=True)


def charge_for(model: Model, tokens: Tokens, *, estimated: bool = False) -> Charge:
    """Return the charge for some tokens at a model's prices.

    Args:
        model: The model.
        tokens: The tokens.
        estimated: Whether the tokens are our own estimate.
    """
    return Charge(tokens, cost_of(model, tokens), estimated)


def most_input_tokens(model: Model, size: int, earlier: tuple[int, int] | None) -> int:
    """Return an upper bound on a request's tokens, given that no token is shorter than a byte.

    Args:
        model: The model. A scripted one is always charged a token for every four bytes.
        size: The request's size in bytes.
        earlier: The size and the reported token count of a request that this one extends, if there
            is one. The bound then applies only to the added part.
    """
    if model.api == "scripted":
        return size // 4
    if earlier:
        return earlier[1] + max(0, size - earlier[0])
    return size + (_ANTHROPIC_TOOL_PROMPT if model.api == "messages" else 0)


async def reserve(
    tx: RunTransaction,
    loaded_run: LoadedRun,
    stage: Stage,
    account: Account,
    input_tokens: int,
    output: int,
) -> Reservation:
    """Charge the run the most that a call can cost, after limiting its reply to what is left.

    Args:
        tx: The run's transaction.
        loaded_run: The run as the attempt read it, which leads to the worker's spending caps.
        stage: What the model is used for.
        account: The model, and whose rate limits at its provider the call counts against.
        input_tokens: An upper bound on the request's tokens.
        output: The most tokens wanted for the reply.

    Returns:
        The reservation. Its `charge.tokens.output` is the limit to send with the request.

    Raises:
        Stopped: The budget or a daily cap leaves too little for a useful reply.
        Deferred: A rate limit has no room, or other calls' reservations fill a cap for now.
    """
    run, budget, model = tx.run, tx.run.unlent, account.model
    room = _OutputLimit(model, input_tokens, output)
    if budget.tokens is not None:
        room.within_tokens(budget.tokens, run.tokens)
    if budget.dollars is not None and run.cost is not None:
        room.within_dollars(budget.dollars, run.cost, lambda state: out_of_budget("cost", state))
    tables = loaded_run.attempt.runtime.caps.get(run.agent, ())
    wanted = room.worst_case(room.output).cost or Decimal(0)
    for allowance in await limits.allowances(tx, tables, wanted):
        if allowance.in_flight and not room.fits(allowance.cap - allowance.spent):
            raise Deferred(0.25)  # Calls in flight usually cost less than they have reserved.
        room.within_dollars(allowance.cap, allowance.spent, _spend_cap_halt(allowance))
    most = room.worst_case(room.output)
    await _take_rates(tx, account, most.tokens.total)
    return replace(book(tx, stage, model, most), shortfall=room.shortfall)


def book(tx: RunTransaction, stage: Stage, model: Model, charge: Charge) -> Reservation:
    """Charge the run without checking any limit.

    Args:
        tx: The run's transaction.
        stage: What the model is used for.
        model: The model.
        charge: The charge.
    """
    run = tx.run
    _spend(run, charge)
    row = ChargeRow(
        id=new_id("charge"),
        run=run.id,
        agent=run.agent,
        principal=run.principal,
        end_user=run.end_user,
        model=model.label,
        stage=stage,
        created_at=tx.now,
        **_columns(charge),
    )
    return Reservation(charge, tx.add(row))


@dataclass
class _OutputLimit:
    """The limit on a reply's tokens, which one ceiling after another can lower."""

    model: Model
    input_tokens: int
    output: int
    shortfall: Stopped | None = None

    def worst_case(self, output: int) -> Charge:
        # Input costs the most when the provider writes all of it to its prompt cache.
        tokens = Tokens(self.input_tokens, output, cache_write=self.input_tokens)
        return charge_for(self.model, tokens, estimated=True)

    def fits(self, dollars: Decimal) -> bool:
        cost = self.worst_case(self.output).cost
        return not cost or cost <= dollars

    def within_tokens(self, ceiling: int, used: int) -> None:
        state = f"has used {used:,} of its {ceiling:,} tokens, and its next request could take "
        state += f"{self.input_tokens + self.output:,}"
        self._narrow(ceiling - used - self.input_tokens, out_of_budget("tokens", state))

    def within_dollars(
        self, ceiling: Decimal, spent: Decimal, stop: Callable[[str], Stopped]
    ) -> None:
        if self.fits(left := ceiling - spent):
            return
        floor, most = (self.worst_case(output).cost or Decimal(0) for output in (0, self.output))
        state = f"has spent ${spent:.4f} of its ${ceiling:.4f}, "
        state += f"and its next request could take ${most:.4f}"
        affordable = int(self.output * (left - floor) / (most - floor)) if floor < left else -1
        self._narrow(affordable, stop(state))

    def _narrow(self, output: int, stop: Stopped) -> None:
        if output < min(LEAST_OUTPUT, self.output):
            raise stop
        if output < self.output:
            self.output, self.shortfall = output, stop


def _spend_cap_halt(allowance: limits.Allowance) -> Callable[[str], Stopped]:
    whose, is_daily = allowance.whose, allowance.period == "day"
    now, later = ("Today", "tomorrow") if is_daily else ("This month", "next month")
    cap = "its cap" if allowance.is_overall else "[caps] in latchwork.toml"
    remedy = f"Resume the run {later} (UTC), or after raising {cap}."
    return lambda state: Stopped(StopReason.SPEND_CAP, f"{now}, {whose} {state}. {remedy}")


async def _take_rates(tx: RunTransaction, account: Account, tokens: int) -> None:
    """Count the call against the model's limits per minute, or raise `Deferred`.

    The limits are those of an account at the provider. So a tenant that has its own account is
    counted apart, and all the others are counted together.
    """
    model = account.addressed
    # A tenant's own address is left out of the name, since the name is stored.
    place = f"tenant {account.tenant}" if account.tenant else model.endpoint or model.location
    rates = (
        ("requests", model.requests_per_minute, 1),
        ("tokens", model.tokens_per_minute, tokens),
    )
    claims = [
        (f"model:{model.label}:{place}:{unit}", Rate(limit, 60), amount)
        for unit, limit, amount in rates
        if limit
    ]
    if claims and (wait := await limits.take_rate(tx, *claims)):
        raise Deferred(wait)


def _columns(charge: Charge) -> dict[str, Any]:
    return {
        "input_tokens": charge.tokens.input,
        "cached_tokens": charge.tokens.cached,
        "output_tokens": charge.tokens.output,
        "cost": charge.cost,
        "estimated": charge.estimated,
        "cache_hit": charge.cache_hit,
    }


def _spend(run: RunRow, charge: Charge, instead_of: Charge = NO_CHARGE) -> None:
    """Add a charge to the run's totals. One unpriced call makes the total cost unknown."""
    run.tokens += charge.tokens.total - instead_of.tokens.total
    if run.cost is None or charge.cost is None:
        run.cost = None
    else:
        run.cost += charge.cost - (instead_of.cost or 0)
