"""The stored definitions of agents, and which of them can be started.

A *definition* is an agent's declaration as data, named by its digest. The API never imports an
application, so this is all that it knows of an agent. A run *pins* the definition that it began
with by storing that digest, so a deploy adds definitions and changes none.

The table `agents` lists the *published* agents: for each name that a caller may start, the current
definition and the task queue that serves it.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime

from latchwork.agents.definition import Definition
from latchwork.agents.errors import DeclarationError
from latchwork.store.db.database import Connection, Queryable
from latchwork.store.errors import Conflict, NotFound
from latchwork.text import suggest
from latchwork.transcript import ToolSpec

# A digest names one definition for good, so an entry is right for any database and never expires.
_cache: dict[str, Definition] = {}


async def keep(db: Queryable, definition: Definition) -> None:
    """Store a definition, unless it is stored already.

    Args:
        db: The database.
        definition: The definition.
    """
    sql = "insert into definitions values ($1, $2) on conflict do nothing"
    await db.execute(sql, definition.digest, definition.model_dump(mode="json"))


async def get(db: Queryable, digest: str) -> Definition:
    """Return a stored definition. Each is read only once in a process.

    Args:
        db: The database.
        digest: The definition's digest.
    """
    if digest not in _cache:
        body = await db.fetchval("select body from definitions where digest = $1", digest)
        _cache[digest] = Definition.model_validate(body)
    return _cache[digest]


async def specs(db: Queryable, tools: Mapping[str, str]) -> list[ToolSpec]:
    """Return what a model is shown of some tools.

    Args:
        db: The database.
        tools: For each tool's name, the digest of the definition to take it from.
    """
    return [(await get(db, digest)).tools[name].spec for name, digest in tools.items()]


async def current(db: Queryable, agent: str) -> tuple[str, str]:
    """Return the digest of a published agent's definition, and its task queue.

    Args:
        db: The database.
        agent: The agent's name.

    Raises:
        NotFound: No such agent is published.
    """
    record = await db.fetchrow("select definition, task_queue from agents where name = $1", agent)
    if record is None:
        names = [row["name"] for row in await db.fetch("select name from agents order by name")]
        hint = suggest(agent, names) if names else "Start a worker, which publishes its agents."
        raise NotFound(f"There is no agent named {agent!r}. {hint}")
    return record["definition"], record["task_queue"]


async def published(db: Queryable) -> dict[str, Definition]:
    """Return the published agents' definitions by digest, in the order of the agents' names.

    Args:
        db: The database.
    """
    records = await db.fetch("select definition from agents order by name")
    return {digest: await get(db, digest) for (digest,) in records}


async def sub_agents(db: Queryable, agent: Definition) -> list[Definition]:
    """Return the deployed definitions of a published agent's sub-agents, at any depth.

    A sub-agent need not be published, so it is looked up in its application's last deploy.

    Args:
        db: The database.
        agent: The published agent.
    """
    sql = """select deploys.agents::json from deploys join agents using (task_queue)
             where name = $1 order by number desc limit 1"""
    digests = await db.fetchval(sql, agent.name) or {}
    digests.pop(agent.name, None)
    family = [agent]
    for member in family:  # The loop also visits the members that it appends.
        for tool in member.tools.values():
            if digest := digests.pop(tool.agent, None):
                family.append(await get(db, digest))
    return family[1:]


async def tool_names(db: Queryable) -> list[str]:
    """Return the sorted names of the tools of the published agents and of their sub-agents.

    Args:
        db: The database.
    """
    agents = list((await published(db)).values())
    agents += [each for agent in agents for each in await sub_agents(db, agent)]
    return sorted({name for agent in agents for name in agent.listed})


async def versions(db: Queryable, agent: str, limit: int) -> list[tuple[datetime, Definition]]:
    """Return the deploys that changed a published agent's definition, newest first.

    Args:
        db: The database.
        agent: The agent's name.
        limit: The most deploys to return.

    Returns:
        The time of each deploy, and the definition that it made current.
    """
    records = await db.fetch(
        """select deployed_at, digest from (
               select number, deployed_at, deploys.agents->>name as digest,
                      lag(deploys.agents->>name) over (order by number) as before
               from deploys join agents using (task_queue) where name = $1) as history
           where digest is not null and digest is distinct from before
           order by number desc limit $2""",
        *(agent, limit),
    )
    return [(deployed_at, await get(db, digest)) for deployed_at, digest in records]


async def publish(connection: Connection, task_queue: str, agents: Mapping[str, str]) -> None:
    """Make these the published agents of a task queue, in place of any earlier ones.

    Args:
        connection: A connection that is in a transaction.
        task_queue: The application's queue.
        agents: The digest of each agent's stored definition, by its name.

    Raises:
        DeclarationError: Another queue has published one of the names.
    """
    await connection.execute("lock table agents in share row exclusive mode")
    await require_free(connection, task_queue, agents)
    await connection.execute("delete from agents where task_queue = $1", task_queue)
    for name, digest in agents.items():
        await connection.execute("insert into agents values ($1, $2, $3)", name, digest, task_queue)


async def require_free(db: Queryable, task_queue: str, agents: Iterable[str]) -> None:
    """Check that no other application has published an agent under one of these names.

    Args:
        db: The database.
        task_queue: The application's queue.
        agents: The names.

    Raises:
        DeclarationError: One of the names is taken.
    """
    sql = "select name, task_queue from agents where name = any($1) and task_queue <> $2"
    if taken := await db.fetchrow(f"{sql} order by name", list(agents), task_queue):
        name, holder = taken
        raise DeclarationError(
            f"The app on the task queue {holder!r} already has an agent named {name!r} in this "
            f"database. Rename one, or if that app is gone, run `latchwork retire {holder}`."
        )


async def retire(db: Queryable, task_queue: str) -> list[str]:
    """Unpublish an application that is gone, which frees its agents' names. Its runs stay.

    Args:
        db: The database.
        task_queue: The application's queue.

    Returns:
        The names of its agents.

    Raises:
        Conflict: A worker still serves the queue.
        NotFound: The queue has no agents.
    """
    alive = "select true from workers where task_queue = $1 and alive_until > now()"
    if await db.fetchval(alive, task_queue):
        raise Conflict(f"A worker still serves the task queue {task_queue!r}. Stop it first.")
    gone = await db.fetch(
        """with forgotten as (delete from deploys where task_queue = $1),
                unpaused as (delete from webhook_pauses where task_queue = $1),
                undeclared as (delete from declarations where task_queue = $1)
           delete from agents where task_queue = $1 returning name""",
        task_queue,
    )
    if not gone:
        known = sorted({row["task_queue"] for row in await db.fetch("select * from agents")})
        hint = suggest(task_queue, known) if known else ""
        raise NotFound(f"The task queue {task_queue!r} has no agents. {hint}".strip())
    return sorted(row["name"] for row in gone)
