"""Reads a run's log for a stream, and a thread's messages and questions for a chat front end.

A run's *log* is its steps, interleaved with its *deltas*, which are the pieces of a reply that is
still being written. A *place* in the log is a step's number and a delta's number.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from latchwork.machine.run import RunStatus
from latchwork.steps import Step, read_step
from latchwork.store.db.database import Queryable, atomically
from latchwork.store.errors import NotFound
from latchwork.store.queries import listings
from latchwork.store.queries.watch import RunProgress
from latchwork.store.runs import deltas
from latchwork.store.runs.deltas import Delta

STEPS_AT_ONCE = 100
_WAITS = """(select wait, wake_at from calls where run = $1 and wait is not null order by position)
    union all select 'start', start_at from runs where id = $1 and start_at > clock()"""


@dataclass(frozen=True)
class LoggedStep:
    """A step in the log."""

    step: Step
    said: bool
    """Whether the end user sees the step as part of the conversation."""


@dataclass(frozen=True)
class LogPage:
    """A part of a run's log, and the state of the run when that part was read."""

    entries: list[LoggedStep | Delta]
    more: bool
    """Whether the run already has steps after these."""
    progress: RunProgress
    stop_reason: str | None
    output: Any
    waits: list[str]
    """What a run that is not running waits for: kinds of `Wait`, or `start` for its `start_at`."""
    wake_at: datetime | None
    """When the first of those waits is due, if any has a time."""


def place_of(entry: LoggedStep | Delta) -> tuple[int, int]:
    """Return an entry's place, by which the log is ordered.

    Args:
        entry: A step or a delta.
    """
    return (entry.after_step, entry.number) if isinstance(entry, Delta) else (entry.step.number, 0)


async def read(db: Queryable, run_id: str, after: tuple[int, int]) -> LogPage:
    """Return the entries that follow a place in a run's log, with up to `STEPS_AT_ONCE` steps.

    Args:
        db: The database.
        run_id: A run that the reader may see.
        after: The numbers of the last step and the last delta already read.

    Raises:
        NotFound: There is no such run.
    """
    async with atomically(db) as connection:  # One transaction takes fewer round trips than four.
        return await _read(connection, run_id, after)


async def _read(db: Queryable, run_id: str, after: tuple[int, int]) -> LogPage:
    run = await db.fetchrow(
        """select status, cancel_reason, last_step, last_delta, stop_reason, output
           from runs where id = $1""",
        run_id,
    )
    if run is None:
        raise NotFound(f"There is no run {run_id}.")
    progress = RunProgress.of(run)
    # Read no further than the run's row has counted, all of which is committed. Reading on could
    # skip an entry that commits between the two queries below.
    last_step = min(progress.last_step, after[0] + STEPS_AT_ONCE)
    entries: list[LoggedStep | Delta] = []
    if last_step > after[0]:
        sql = f"{listings.STEPS} and steps.number > $2 and steps.number <= $3"
        records = await db.fetch(sql, run_id, after[0], last_step)
        entries += [LoggedStep(read_step(dict(record)), bool(record["said"])) for record in records]
    if progress.last_delta > after[1]:
        entries += await deltas.between(db, run_id, after, (last_step, progress.last_delta))
    entries.sort(key=place_of)
    more = last_step < progress.last_step
    is_paused = progress.status in (RunStatus.WAITING, RunStatus.HALTED)
    waits = await db.fetch(_WAITS, run_id) if is_paused and not more else []
    kinds, wake_at = [kind for kind, _ in waits], min((at for _, at in waits if at), default=None)
    return LogPage(entries, more, progress, run["stop_reason"], run["output"], kinds, wake_at)


@dataclass(frozen=True)
class ThreadStep:
    """A message that a run of the thread received, or a question that it asked."""

    run: str
    agent: str
    run_ended: bool
    number: int
    key: str | None
    """For a message, the idempotency key with which it was sent or its run was started."""
    question: str | None
    """For a question, its id."""
    answer: str | None
    """For a question, its answer, if it has had one."""
    is_awaiting: bool = True
    """For a question, whether its call still waits. One that has timed out does not."""

    @property
    def is_open_question(self) -> bool:
        """Whether it is a question that still waits for its answer."""
        is_unanswered = self.question is not None and self.answer is None
        return is_unanswered and self.is_awaiting and not self.run_ended


async def steps(db: Queryable, principal: str, user: str | None, thread: str) -> list[ThreadStep]:
    """Return a thread's messages and questions, oldest first.

    Args:
        db: The database.
        principal: The name of the thread's owner.
        user: The thread's end user.
        thread: The thread's name.
    """
    records = await db.fetch(
        """select id, agent, runs.status, steps.number,
                  case when message is null then detail->>'key' else idempotency_key end,
                  case kind when 'question' then steps.turn || '.' || position end,
                  case kind when 'question' then (
                      select text from steps as answer where kind = 'input'
                      and (run, turn, position) = (steps.run, steps.turn, steps.position)) end,
                  exists (select from calls where calls.status = 'awaiting' and (
                      run, turn, position) = (steps.run, steps.turn, steps.position))
           from runs join steps on run = id and kind in ('input', 'question')
           where principal = $1 and end_user is not distinct from $2 and thread = $3
           and not (dry_run or toolset_call) order by runs.number, steps.number""",
        *(principal, user, thread),
    )
    return [
        ThreadStep(run, agent, RunStatus(status).ended, *rest)
        for run, agent, status, *rest in records
    ]
