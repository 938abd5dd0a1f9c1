"""Accepts the calls that callers propose to toolsets.

Accepting a call starts a run whose input is that call. From there on it is an ordinary run, which
`activities/strategies/toolset.py` decides. `queries/toolsets.py` shows it to the caller as a call.
"""

from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue

from latchwork.agents.definition import Definition
from latchwork.decimals import ExactJson, exact_numbers
from latchwork.machine.call import Effect
from latchwork.store import definitions
from latchwork.store.auth import tenants
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock
from latchwork.store.db.database import Connection, Database, Queryable, advisory_lock
from latchwork.store.errors import NotFound
from latchwork.store.guards import toolset_threads
from latchwork.store.runs import starting
from latchwork.store.runs.starting import Name, NewRun
from latchwork.text import digest, jsonable, suggest

MAX_CONTEXT_CHARACTERS = 10_000
REPEAT_WINDOW = timedelta(minutes=10)
"""How long after its end a mutation from an MCP client is still given to a repeat of it."""


class NewCall(BaseModel, extra="forbid"):
    """A call that a caller proposes to a toolset."""

    tool: Name
    arguments: dict[str, ExactJson] = Field(default_factory=dict)
    user: Name | None = Field(None, description="The end user for whom the call is made.")
    thread: Name | None = Field(
        None, description="A label. Its calls share rejections, `after` and the untrusted mark."
    )
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    untrusted: bool = Field(
        False,
        description="The caller's model has read a stranger's text, so changes need a person.",
    )
    context: Annotated[str, Field(max_length=MAX_CONTEXT_CHARACTERS)] | None = Field(
        None, description="Text for the approver, which is shown as the caller's unverified words."
    )
    from_mcp: bool = Field(
        False,
        description="An MCP client made it. It is untrusted unless the toolset trusts those, and "
        "without a key, a repeat of a recent mutation gets that same call.",
    )


async def propose(
    database: Database,
    principal: Principal,
    toolset: str,
    new: NewCall,
    idempotency_key: str | None = None,
) -> tuple[str, bool]:
    """Accept a call. An unknown tool or wrong arguments make a call too, which is then refused.

    Args:
        database: The database.
        principal: Who proposes the call.
        toolset: The toolset's name.
        new: The request.
        idempotency_key: If this key has made a call with the same request, that call is returned.

    Returns:
        The id of the call's run, and whether this request created it.

    Raises:
        NotFound: There is no such toolset.
        Forbidden: The principal lacks the permission `run`, or the tenant is suspended.
        Invalid: The request is too large, or the key was used for another request.
    """
    principal.require("run", "Calling a toolset")
    fields = dict(new) | {"arguments": exact_numbers(new.arguments, None)}
    request_digest = digest(jsonable([toolset, fields]))
    async with database.transaction() as connection:
        await tenants.require_open(connection, principal)
        earlier = await starting.started_before(
            connection, principal, idempotency_key, request_digest
        )
        if earlier:
            return earlier, False
        definition, task_queue = await published_toolset(connection, toolset)
        tool = definition.tools.get(new.tool)
        mutates = tool is not None and tool.effect is not Effect.READ
        may_repeat = mutates and new.from_mcp and idempotency_key is None
        if may_repeat and (
            first := await _repeated_run(connection, principal, new, request_digest)
        ):
            return first, False
        request = _as_run(definition, new)
        starting.check_input(definition, request, None)
        tx = await starting.new_run_transaction(
            connection,
            principal,
            request,
            toolset_call=True,
            definition=definition.digest,
            task_queue=task_queue,
            tools=definition.listed,
            budget=definition.budget.model_dump(mode="json"),
            idempotency_key=idempotency_key,
            request_digest=request_digest,
        )
        starting.take_input(tx, principal)
        if new.from_mcp and not definition.strategy["trust_mcp_clients"]:
            tx.distrust("whatever its MCP client was shown")
        is_untrusted = new.untrusted or definition.untrusted_input
        if not is_untrusted:
            await toolset_threads.share_mark(tx)
        await starting.finish(tx, untrusted=is_untrusted)
    return tx.run.id, True


async def published_toolset(db: Queryable, name: str) -> tuple[Definition, str]:
    """Return a published toolset's definition, and its task queue.

    Args:
        db: The database.
        name: The toolset's name.

    Raises:
        NotFound: No such toolset is published.
    """
    record = await db.fetchrow("select definition, task_queue from agents where name = $1", name)
    if record and (definition := await definitions.get(db, record["definition"])).is_toolset:
        return definition, record["task_queue"]
    names = [each.name for each in (await definitions.published(db)).values() if each.is_toolset]
    hint = suggest(name, names) if names else "Start a worker, which publishes its toolsets."
    raise NotFound(f"There is no toolset named {name!r}. {hint}")


def _as_run(toolset: Definition, new: NewCall) -> NewRun:
    """Return the request for a call's run, whose input is masked and erased like any other."""
    tool = toolset.tools.get(new.tool)
    arguments = exact_numbers(new.arguments, tool.parameters if tool else {})
    call = {"tool": new.tool, "arguments": arguments}
    return NewRun(
        agent=toolset.name,
        input=call | ({"context": new.context} if new.context else {}),
        **new.model_dump(include={"user", "thread", "metadata"}),
    )


async def _repeated_run(
    connection: Connection, principal: Principal, new: NewCall, request_digest: str
) -> str | None:
    """Return the newest run of the very same request that is open or has only just ended."""
    await advisory_lock(connection, "repeat", principal.id, request_digest)
    since = await clock.now(connection) - REPEAT_WINDOW
    run_id: str | None = await connection.fetchval(
        f"""select id from runs as peer where {toolset_threads.IS_ON_THREAD} and request_digest = $5
            and (status in ('running', 'waiting', 'halted') or status_since > $4)
            order by number desc limit 1""",
        *(principal.id, new.user, new.thread, since, request_digest),
    )
    return run_id
