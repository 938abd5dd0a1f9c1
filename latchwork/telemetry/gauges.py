"""Gauges for alerts. They measure work that is not getting done, which leaves no step to count."""

from collections.abc import Awaitable, Callable

from opentelemetry import metrics

from latchwork.machine.stops import StopReason
from latchwork.store.db.database import Queryable
from latchwork.store.queries import attention
from latchwork.store.recovery import sweeps
from latchwork.store.runs import deliveries, outbox, queueing
from latchwork.store.workers.presence import count_alive, count_unserved
from latchwork.telemetry.providers import is_set

# Each gauge has a name, a unit, a description and the query that measures it.
_GAUGES = (
    ("latchwork.workers", "{worker}", "Workers that are alive.", count_alive),
    ("latchwork.runs.unserved", "{run}", "Open runs that no worker serves.", count_unserved),
    ("latchwork.queue.size", "{run}", "Runs that wait for a worker.", queueing.count),
    ("latchwork.queue.age", "s", "The longest such wait.", queueing.longest_wait),
    ("latchwork.outbox.size", "{entry}", "What Temporal has yet to be told.", outbox.size),
    ("latchwork.sweep.age", "s", "Since runs were compared with workflows.", sweeps.seconds_since),
    ("latchwork.webhooks.backlog", "{event}", "Events yet to be delivered.", deliveries.backlog),
    ("latchwork.webhooks.age", "s", "The oldest such event's wait.", deliveries.backlog_age),
    ("latchwork.approvals.expiring", "{approval}", "Soon to expire.", attention.expiring_approvals),
    ("latchwork.schedules.blocked", "{schedule}", "Held up by a run.", attention.blocked_schedules),
)


async def read(db: Queryable) -> None:
    """Set every gauge from the database, if metrics are set up.

    Args:
        db: The database.
    """
    if is_set(provider := metrics.get_meter_provider()):
        meter = provider.get_meter("latchwork")
        for name, unit, description, count in _GAUGES:
            meter.create_gauge(name, unit, description).set(await count(db))
        halted = await attention.halted_runs(db)
        gauge = meter.create_gauge("latchwork.runs.halted", "{run}", "Runs that are halted now.")
        # A gauge keeps its last value, so a reason that no run has any more must be set to 0.
        for reason in (each.value for each in StopReason if each.status == "halted"):
            gauge.set(halted.get(reason, 0), {"latchwork.stop.reason": reason})


async def read_readiness(complaint: Callable[[], Awaitable[str | None]]) -> None:
    """Set the gauge that says whether this process is ready, if metrics are set up.

    The other gauges keep their last values while Postgres is down, so only this one shows that.

    Args:
        complaint: Returns why the process is not ready, or None if it is.
    """
    if is_set(provider := metrics.get_meter_provider()):
        meter = provider.get_meter("latchwork")
        gauge = meter.create_gauge("latchwork.ready", "{process}", "1 if both servers can be used.")
        gauge.set(0 if await complaint() else 1)
