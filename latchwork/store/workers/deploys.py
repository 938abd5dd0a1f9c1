"""Which version of an application is the current one on its task queue.

It is the newest version that has a live worker, where a version's age counts from when it first
became current. So restarting an old worker does not roll a deploy back, but stopping all the new
ones does. While no worker is alive, the current version stays what it was.

The table `deploys` has a row for each change. A queue's last row names its current version, and a
version's first row says when it appeared.
"""

import json

from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.db.database import Connection, Database, Queryable, advisory_lock
from latchwork.store.rows import RunRow

# This finds the version that should be current, unless it is already. A version with no row in
# `deploys` is appearing right now, so it is the newest.
_SUCCESSOR = """
    select * from (
        select version, agents, listed from workers where task_queue = $1 and alive_until > now()
        order by (select min(number) from deploys
                  where (task_queue, version) = ($1, workers.version)) desc nulls first
        limit 1) as newest
    where version is distinct from (
        select version from deploys where task_queue = $1 order by number desc limit 1)
"""


def latest(column: str, task_queue: str) -> str:
    """Return the SQL for one column of a task queue's last deploy.

    Args:
        column: A column of `deploys`.
        task_queue: An SQL expression that names the queue.
    """
    return f"""(select {column} from deploys where deploys.task_queue = {task_queue}
                order by deploys.number desc limit 1)"""


async def current(db: Queryable, task_queue: str) -> str | None:
    """Return the current version, or None if no worker has served the queue.

    Args:
        db: The database.
        task_queue: The application's queue.
    """
    version: str | None = await db.fetchval(f"select {latest('version', '$1')}", task_queue)
    return version


async def has_appeared(db: Queryable, task_queue: str, version: str) -> bool:
    """Return whether a version has ever been current.

    Args:
        db: The database.
        task_queue: The application's queue.
        version: The version in question.
    """
    sql = "select exists (select from deploys where task_queue = $1 and version = $2)"
    return bool(await db.fetchval(sql, task_queue, version))


async def version_that_accepted(db: Queryable, run: RunRow) -> str | None:
    """Return the version that was current when a run was created, if that is on record.

    Args:
        db: The database.
        run: The run.
    """
    version: str | None = await db.fetchval(
        """select version from deploys where task_queue = $1 and deployed_at <= $2
           order by number desc limit 1""",
        *(run.task_queue, run.created_at),
    )
    return version


async def has_agent(db: Queryable, run: RunRow) -> bool:
    """Return whether the current version has a run's agent.

    Args:
        db: The database.
        run: The run.
    """
    sql = f"select {latest('agents', '$1')} ? $2"
    return bool(await db.fetchval(sql, run.task_queue, run.agent))


async def halted_under_other_code(db: Queryable) -> list[str]:
    """Return the runs that halted as `code_changed` before their queue's last deploy.

    Args:
        db: The database.
    """
    # The time is taken from the guard's step, when the code was checked. The run's status changes a
    # little later, and a deploy could come in between.
    records = await db.fetch(
        f"""select id from runs where status = 'halted' and stop_reason = 'code_changed'
            and {latest("deployed_at", "runs.task_queue")} > (
                select created_at from steps
                where run = runs.id and kind = 'guard' and name = 'code_changed'
                order by steps.number desc limit 1)"""
    )
    return [run_id for (run_id,) in records]


async def elect_if_due(database: Database, task_queue: str) -> None:
    """Call `elect` if that would change anything. Usually it would not, and no lock is taken.

    Args:
        database: The database.
        task_queue: The application's queue.
    """
    if await database.pool.fetchrow(_SUCCESSOR, task_queue):
        async with database.transaction() as connection:
            await elect(connection, task_queue)


async def lock(connection: Connection, task_queue: str) -> None:
    """Keep others from changing a queue's version until the transaction ends.

    Args:
        connection: It must be in a transaction.
        task_queue: The application's queue.
    """
    await advisory_lock(connection, "deploys", task_queue)


async def elect(connection: Connection, task_queue: str) -> None:
    """Make the newest version that has a live worker current, and publish its agents.

    Args:
        connection: A connection that is in a transaction.
        task_queue: The application's queue.

    Raises:
        DeclarationError: Another queue has published an agent with one of their names.
    """
    await lock(connection, task_queue)
    if (successor := await connection.fetchrow(_SUCCESSOR, task_queue)) is None:
        return
    agents = json.loads(successor["agents"])
    listed = {name: agents[name] for name in successor["listed"]}
    await definitions.publish(connection, task_queue, listed)
    for name, digest in sorted(agents.items()):
        await access.set_team(connection, name, (await definitions.get(connection, digest)).team)
    await connection.execute(
        "insert into deploys (task_queue, version, agents) values ($1, $2, $3)",
        *(task_queue, successor["version"], successor["agents"]),
    )
