"""Questions about earlier calls and decisions, whose answers bear on a new call or turn."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from latchwork.store.db.database import Queryable
from latchwork.store.guards.toolset_threads import DID_NOT_GO_SMOOTHLY, PEERS
from latchwork.store.rows import RULE, CallRow, RunRow
from latchwork.store.transcripts import chain_sql

# This defines `thread`: the calls in the transcript of run $1, including earlier runs' calls.
_THREAD = f"""{chain_sql("2147483647")}, thread as (
    select calls.* from calls join chain on calls.run = chain.id where message < upto)"""

# This defines `related`: run $1, its ancestors, the earlier runs on their thread, and the
# descendants of all these. Rejections count across all of them. Otherwise a model could get round
# one by handing the task to a fresh sub-agent. A toolset's call has peers in place of earlier runs.
RELATED_RUNS = f"""
    with recursive above as (
        select id, parent, extends from runs where id = $1
        union select runs.id, runs.parent, runs.extends
        from runs join above on runs.id in (above.parent, above.extends)
    ), related as (
        select id from above
        union {PEERS} and own.id = any(array(select id from above)) and {DID_NOT_GO_SMOOTHLY}
        union select runs.id from runs join related on runs.parent = related.id
    )
"""


async def repeats_across_a_fork(
    db: Queryable, run: RunRow, tool: str, fingerprints: Sequence[str]
) -> bool:
    """Return whether a run that shares this one's origin by forking has made the same call.

    The original run counts only calls that have started. A fork also counts those that are only
    proposed, since two forks could otherwise each see that the other has not started.

    Args:
        db: The database.
        run: The run that wants to make the call.
        tool: The tool's name.
        fingerprints: The call's fingerprint, in each form in which it may be stored.
    """
    sql = """select exists (select from runs join calls on calls.run = runs.id
             where (id = $1 or origin = $1) and id <> $2 and not dry_run
             and tool = $3 and fingerprint = any($4)
             and calls.status not in ('refused', 'failed')
             and (started_at is not null or $1 <> $2))"""
    return bool(await db.fetchval(sql, run.origin or run.id, run.id, tool, fingerprints))


async def was_rejected(db: Queryable, call: CallRow) -> bool:
    """Return whether a related run was refused approval for this call's tool and resource.

    A withdrawn or expired approval counts as refused. After an edit, both the proposed resource and
    the edited one count. If no worker has yet worked out the edited one, every resource does.

    Args:
        db: The database.
        call: The new call.
    """
    sql = f"""{RELATED_RUNS} select exists (
        select from approvals as refused join approvals as asked using (run, turn, position)
        join calls using (run, turn, position)
        where refused.status in ('rejected', 'withdrawn', 'expired') and refused.tool = $2
        and (asked.resource is not distinct from $3 or (edited and fingerprint is null))
        and run in (select id from related))"""
    return bool(await db.fetchval(sql, call.run, call.tool, call.resource))


async def is_resource_barred(db: Queryable, call: CallRow, since: datetime) -> bool:
    """Return whether a person's latest decision on this tool and resource, in any run, was a no.

    Args:
        db: The database.
        call: A call whose tool declares its resource.
        since: Decisions before this time no longer count.
    """
    sql = f"""select status <> 'approved' from approvals
              where tool = $1 and md5(resource) = md5($2) and resource = $2
              and decided_by is distinct from '{RULE}' and decided_at > $3
              and status in ('approved', 'rejected', 'withdrawn')
              order by decided_at desc limit 1"""
    return bool(await db.fetchval(sql, call.tool, call.resource, since))


async def was_marked_this_turn(db: Queryable, run_id: str) -> bool:
    """Return whether the run's thread became untrusted only after its current calls were proposed.

    Args:
        db: The database.
        run_id: The run's id.
    """
    sql = """select kind = 'guard' from steps where run = $1 and (message is not null
             and kind in ('model', 'code') or kind = 'guard' and name = 'untrusted')
             order by number desc limit 1"""
    return bool(await db.fetchval(sql, run_id))


async def repeats_without_learning(
    db: Queryable, run: RunRow, tool: str, fingerprints: Sequence[str]
) -> bool:
    """Return whether the same call has succeeded in this run, with nothing learnt since.

    `store.progress` decides what counts as learning.

    Args:
        db: The database.
        run: The run.
        tool: The tool's name.
        fingerprints: The call's fingerprint, in each form in which it may be stored.
    """
    sql = """select exists (select from calls where run = $1 and tool = $2 and fingerprint = any($3)
                            and status = 'succeeded' and (message >= $4 or message < $5))"""
    # The Reflexion strategy makes several attempts at a task. A later one may never repeat an
    # earlier one's call, whatever it has learnt.
    attempt_from = (run.memo or {}).get("attempt_from", 0)
    return bool(await db.fetchval(sql, run.id, tool, fingerprints, run.learnt_at, attempt_from))


async def successes(db: Queryable, run_id: str, tools: Sequence[str]) -> list[tuple[str, Any]]:
    """Return the tool and arguments of each call that succeeded in the thread and was not undone.

    Args:
        db: The database.
        run_id: The run's id.
        tools: Only calls of these tools are returned.
    """
    sql = f"""{_THREAD} select tool, arguments from (
                  select * from thread
                  union all select * from calls where run in ({PEERS} and own.id = $1)) as earlier
              where status = 'succeeded' and not undone and tool = any($2)"""
    return [(tool, arguments) for tool, arguments in await db.fetch(sql, run_id, tools)]


async def recent_tools(db: Queryable, run_id: str, limit: int) -> list[str]:
    """Return the tools that the thread has called, most recent first, if they were ever offered.

    Args:
        db: The database.
        run_id: The run's id.
        limit: The most to return.
    """
    sql = f"""{_THREAD} select tool from thread where signature <> ''
              group by tool order by max(message) desc limit $2"""
    return [record["tool"] for record in await db.fetch(sql, run_id, limit)]


async def recent_user_messages(db: Queryable, run_id: str, limit: int) -> list[str]:
    """Return the user's latest inputs, notes and answers in the thread, newest first.

    Args:
        db: The database.
        run_id: The run's id.
        limit: The most to return.
    """
    sql = f"""{_THREAD} select coalesce(text, body->>'text') as said
              from chain join steps on steps.run = chain.id
              left join messages on (messages.run, messages.number) = (steps.run, steps.message)
              where kind = 'input' order by first_message desc, steps.number desc limit $2"""
    return [record["said"] for record in await db.fetch(sql, run_id, limit)]


async def latest_read(db: Queryable, run: RunRow, tool: str, before: int) -> int | None:
    """Return the message number of a read tool's last result that is still in the context, if any.

    Args:
        db: The database.
        run: The run.
        tool: The tool's name.
        before: Only messages with a lower number count.
    """
    sql = f"""{_THREAD} select max(message) from thread
              where tool = $2 and effect = 'read' and message < $3 and message <> all($4)
              and message >= coalesce((select first_message from epochs where id = $5), 0)"""
    number: int | None = await db.fetchval(sql, run.id, tool, before, run.discarded, run.epoch)
    return number


async def undone_lately(db: Queryable, run: RunRow) -> list[tuple[str, Any]]:
    """Return the tool and arguments of the thread's calls undone since the previous run began.

    Args:
        db: The database.
        run: The run.
    """
    sql = f"""{_THREAD} select thread.tool, thread.arguments from thread
              join runs on runs.undoes = thread.run join calls on calls.run = runs.id
              where calls.arguments->>'of' = thread.turn || '.' || thread.position
              and calls.status = 'succeeded'
              and calls.started_at > (select created_at from runs where id = $2)
              order by thread.message"""
    return [(tool, arguments) for tool, arguments in await db.fetch(sql, run.id, run.extends)]


async def whole_result(db: Queryable, run_id: str, message: int) -> str | None:
    """Return the stored full result of one of the thread's calls, or None if it has none.

    Args:
        db: The database.
        run_id: The run's id.
        message: The number of the call's message.
    """
    sql = f"{_THREAD} select text from thread join results using (run, message) where message = $2"
    text: str | None = await db.fetchval(sql, run_id, message)
    return text


async def times_fired(db: Queryable, run_id: str, guard: str) -> int:
    """Return how many steps a guard has added to a run.

    Args:
        db: The database.
        run_id: The run's id.
        guard: The guard's name.
    """
    sql = "select count(*) from steps where run = $1 and kind = 'guard' and name = $2"
    return int(await db.fetchval(sql, run_id, guard))
