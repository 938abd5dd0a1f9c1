"""From a database's commits to spans, metrics and log lines."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from latchwork.store.database import Database, Queryable
from latchwork.store.tracing import Change
from latchwork.telemetry import content, context, logs, meters, providers, spans, tracer

log = logging.getLogger(__name__)


@asynccontextmanager
async def observing(database: Database) -> AsyncIterator[None]:
    """Report what this process commits, and export what is left at the end."""
    providers.configure()
    database.on_commit = partial(_report, database.pool)
    try:
        yield
    finally:
        await asyncio.to_thread(providers.flush)


async def _report(db: Queryable, change: Change) -> None:
    run, counting, tracing = change.run, meters.current(), tracer.current()
    for step in change.steps:
        try:
            if logs.RUNS.isEnabledFor(logging.INFO):
                logs.note(run, step)
            if counting:
                counting.count(change, step)
            if tracing:
                wanted = content.is_wanted() and context.span_of(run).trace_flags.sampled
                words = await content.of(db, change, step) if wanted else {}
                spans.emit(tracing, change, step, words)
        except Exception:  # The step is committed, and its caller must not hear otherwise.
            log.exception("Step %d was not reported.", step.number, extra={"run_id": run.id})
