"""The workers that are alive, and the agents that each of them has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from latchwork.agents.definition import Definition
from latchwork.store import definitions
from latchwork.store.database import Database, Queryable
from latchwork.store.rows import new_id
from latchwork.store.sweeps import OPEN

_ON_QUEUE = "select from workers where task_queue = runs.task_queue and alive_until > now()"
_WITH_AGENT = f"{_ON_QUEUE} and agents ? runs.agent"

UNSERVED = f"""case
    when runs.status in ('succeeded', 'failed', 'cancelled') or exists ({_WITH_AGENT}) then null
    when exists ({_ON_QUEUE}) then format(
        'No worker on the task queue %s has the agent %s.', runs.task_queue, runs.agent)
    else format('No worker is running on the task queue %s.', runs.task_queue) end"""
"""Why nothing can move the run of a row of `runs`, or null."""

# If its own lease has run out, Postgres may have been away. Then so have those of the workers that
# were alive beside it, and they get time to renew them.
_RENEWAL = """
    update workers set alive_until = now() + $2 from workers as own
    where own.id = $1 and workers.task_queue = own.task_queue and (workers.id = own.id
        or greatest(own.alive_until, workers.alive_until) < now()
        and own.alive_until - workers.alive_until < $2::interval)
    returning true
"""


@dataclass(frozen=True)
class Presence:
    task_queue: str
    served: Sequence[Definition]
    listed: Sequence[Definition]
    """Those that callers may start. Any other is only a parent's to start."""
    lease: timedelta
    id: str = field(default_factory=lambda: new_id("worker"))

    async def renew(self, database: Database) -> None:
        """A queue's agents are those of its newest live worker, or of the last that there was."""
        agents = {each.name: each.digest for each in self.served}
        if not await database.pool.fetchval(_RENEWAL, self.id, self.lease):
            for definition in self.served:
                await definitions.keep(database.pool, definition)
            await database.pool.execute(
                """with forgotten as (
                       delete from workers where alive_until < now() - interval '1 day')
                   insert into workers (id, task_queue, agents, alive_until)
                   values ($1, $2, $3::json::jsonb, now() + $4)""",
                *(self.id, self.task_queue, agents, self.lease),
            )
        if await database.pool.fetchval(
            """select id = $1 and not published from workers
               where task_queue = $2 and alive_until > now() order by started_at desc limit 1""",
            *(self.id, self.task_queue),
        ):
            async with database.transaction() as connection:
                await definitions.publish(connection, self.task_queue, self.listed)
                await connection.execute(
                    "update workers set published = (id = $1) where task_queue = $2",
                    *(self.id, self.task_queue),
                )

    async def end(self, db: Queryable) -> None:
        await db.execute("delete from workers where id = $1", self.id)


async def versions(db: Queryable, task_queue: str, agent: str) -> list[Definition]:
    """The agent as each of the queue's live workers has it. It is a worker that asks, so if none
    shows as live, the leases are out of date and prove nothing."""
    records = await db.fetch(
        """select distinct agents->>$2 from workers where task_queue = $1 and agents ? $2
           and (alive_until > now() or not exists (
               select from workers where task_queue = $1 and alive_until > now()))""",
        *(task_queue, agent),
    )
    return [await definitions.get(db, digest) for (digest,) in records]


async def count_alive(db: Queryable) -> int:
    return int(await db.fetchval("select count(*) from workers where alive_until > now()"))


async def count_unserved(db: Queryable) -> int:
    sql = f"select count(*) from runs where {OPEN} and not exists ({_WITH_AGENT})"
    return int(await db.fetchval(sql))


async def served_again(db: Queryable) -> list[str]:
    """The runs that halted for want of an agent, their own or a parent's, which is back."""
    records = await db.fetch(
        f"""with recursive needs as (
                select id, parent, agent, task_queue from runs
                where status = 'halted' and stop_reason = 'unserved'
                union all select needs.id, runs.parent, runs.agent, runs.task_queue
                from runs join needs on runs.id = needs.parent)
            select id from needs as runs group by id having bool_and(exists ({_WITH_AGENT}))"""
    )
    return [run_id for (run_id,) in records]
