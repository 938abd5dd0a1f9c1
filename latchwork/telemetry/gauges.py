"""Gauges for alerts. They measure work that is not getting done, which leaves no step to count."""

from opentelemetry import metrics

from latchwork.store.db.database import Queryable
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
