"""Copies into a restored backup what must not be undone, from the data that the backup replaces.

Only restrictions are carried over: revocations, suspensions, erasures, pauses and used business
keys. Nothing here grants anything. Webhooks are also told of the pending approvals that the restore
drops. Each transaction reads all tenants, and switches to a row's own tenant to write.

The replaced data is in another schema of the same database, whose name is passed as `old`. In the
SQL, `was` is one of its rows. It may be from an older or a newer release, or damaged. So each kind
of restriction is read in a transaction of its own, and needs as few columns as possible.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any

import asyncpg

from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.machine.call import CallStatus, can_reach
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.store import audit, definitions, endpoints
from latchwork.store.auth import keys, slack_users
from latchwork.store.auth.principals import Principal
from latchwork.store.db.commits import place_in_trace
from latchwork.store.db.database import UNREACHABLE, Connection, Database, switched_to
from latchwork.store.db.unit import UnitOfWork, insert
from latchwork.store.erasure import blanking, erasing, scrubbing
from latchwork.store.guards import pauses
from latchwork.store.rows import CallRow, ResultRow, RunRow, new_id
from latchwork.store.runs.deliveries import NO_QUEUE

RUNS_AT_ONCE = 500
_QUERY_SECONDS = 3600
_CAUSE = "restore"
_TENANT = "coalesce(to_jsonb(was)->>'tenant', 'default')"
"""SQL for the tenant of a replaced row, which has no such column if it is an older release's."""

# This selects the backup's calls with a business key that restrict at least as much as the replaced
# call `was` does. A call in doubt restricts less than one that succeeded, and another tenant's
# restricts nothing.
_KNOWN = f"""
    select from calls where business_key is not null and started_at is not null and not undone
    and calls.tenant = {_TENANT}
    and (status = 'succeeded'
         or was.status <> 'succeeded'
         and status in ('started', 'pending', 'unknown', 'unconfirmed'))"""


@dataclass
class CarryOverReport:
    """What became of each kind of restriction.

    Args:
        counts: How many of a kind the backup lacked and now has, by the kind's name.
        unread: The error for each kind that could not be read.
    """

    counts: dict[str, int] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)


async def carry_over(database: Database, old: str) -> CarryOverReport:
    """Apply the replaced data's restrictions to the restored data, as far as they can be read.

    Args:
        database: The restored data, already migrated.
        old: The name of the schema that holds the replaced data.
    """
    kinds: dict[str, Callable[[Connection, str], Awaitable[int]]] = {
        "revocations": _revocations,
        "suspensions": _suspensions,
        "erasures": _erasures,
        "pauses": _pauses,
        "used business keys": _business_keys,
        "approvals to announce as cancelled": _lost_approvals,
    }
    carried = CarryOverReport()
    for kind, carry in kinds.items():
        try:
            async with database.transaction() as connection, switched_to(connection, None):
                carried.counts[kind] = await carry(connection, old)
        except UNREACHABLE:  # The old data is not at fault, so the restore fails and keeps it.
            raise
        except (asyncpg.PostgresError, ValueError) as error:
            carried.counts.pop(kind, None)
            carried.unread[kind] = str(error).partition("\n")[0]
    async with database.transaction() as connection:
        detail: dict[str, Any] = {"counts": carried.counts, "unread": list(carried.unread)}
        await audit.append(connection, "database", "database.replaced", None, **detail)
    return carried


async def _revocations(connection: Connection, old: str) -> int:
    # Someone who first signed in after the backup needs a row, in order to stay shut out.
    await connection.execute(
        f"""insert into principals (name, permissions, created_at, vouched_at, tenant)
            select name, permissions, created_at, vouched_at, {_TENANT} from {old}.principals as was
            where revoked_at is not null on conflict do nothing"""
    )
    # A key that was created again is no longer marked as revoked, but its audit chain shows the
    # revocation.
    revoked = await connection.fetch(
        f"""select name from principals join {old}.principals as was using (name)
            where principals.revoked_at is null and coalesce(was.revoked_at, (
                select max(at) from {old}.audit where chain = 'key:' || name
                and event = 'key.revoked'
                and (principals.vouched_at is null or was.vouched_at is null)
            )) > coalesce((
                select max(at) from audit where chain = 'key:' || name
                and event in ('key.created', 'key.restored')), '-infinity')"""
    )
    for (id,) in revoked:
        principal = Principal.of(id, ())
        async with switched_to(connection, principal.tenant):
            await keys.revoke(connection, principal.name)
    # A key that has been rotated since may have leaked, so it retires when it would have.
    await connection.execute(
        f"""update keys set retires_at = least(retires_at, (
                select min((detail->>'until')::timestamptz) from {old}.audit
                where chain = 'key:' || principal and event = 'key.rotated'
                and at > keys.created_at))"""
    )
    await connection.execute("delete from sessions")  # Some may have been signed out since.
    unlinked = await _slack_unlinks(connection, old)
    return len(revoked) + unlinked + await _endpoint_changes(connection, old)


async def _endpoint_changes(connection: Connection, old: str) -> int:
    """Keep events from going to a URL, or being signed with a secret, that a tenant has given up.

    An endpoint that was changed keeps the backup's settings, since undoing the change may be why
    the backup is restored. It is stopped until its admin has looked at it.
    """
    if not await connection.fetchval("select to_regclass($1)::text", f"{old}.endpoints"):
        return 0
    changed = await connection.fetch(
        f"""select id, endpoints.tenant, array_agg(event) from endpoints
            join {old}.audit as was on was.chain = 'endpoint:' || id
            where event in ('endpoint.deleted', 'endpoint.rotated', 'endpoint.changed')
            and was.at > (select max(at) from audit where chain = was.chain) group by 1, 2"""
    )
    for id, tenant, events in changed:
        async with switched_to(connection, tenant):
            if "endpoint.deleted" in events:
                await endpoints.remove(connection, id, None)
                continue
            await connection.execute(
                f"""with stopped as (
                        insert into webhook_pauses select $2, id, endpoints.address, 'infinity'
                        from endpoints join {old}.endpoints as was using (id) where id = $1
                        and (endpoints.url, endpoints.events, endpoints.agents)
                            is distinct from (was.url, was.events, was.agents)
                        on conflict (task_queue, webhook, address) do update set until = 'infinity')
                    update endpoints set secret = was.secret, old_secrets = was.old_secrets,
                        old_secrets_until = was.old_secrets_until,
                        allow_private = endpoints.allow_private and was.allow_private
                    from {old}.endpoints as was where was.id = $1 and endpoints.id = $1""",
                *(id, NO_QUEUE),
            )
            await endpoints.log(connection, id, "restored", None)
    return len(changed)


async def _slack_unlinks(connection: Connection, old: str) -> int:
    """Remove the links of Slack users that were unlinked after the backup had last linked them."""
    latest = """select max(at) from {} where chain = 'key:' || principal and event = 'slack.{}'
                and (detail->>'team', detail->>'user') = (team, member)"""
    unlinked = await connection.fetch(
        f"""select tenant, team, member from slack_users
            where ({latest.format(f"{old}.audit", "unlinked")})
                > ({latest.format("audit", "linked")})"""
    )
    for tenant, team, member in unlinked:
        async with switched_to(connection, tenant):
            await slack_users.unlink(connection, team, member)
    return len(unlinked)


async def _suspensions(connection: Connection, old: str) -> int:
    if not await connection.fetchval("select to_regclass($1)::text", f"{old}.tenants"):
        return 0
    tenants = await connection.fetch(
        f"""insert into tenants (tenant, created_at, suspended_at, erased_at)
            select tenant, created_at, suspended_at, erased_at from {old}.tenants
            where suspended_at is not null on conflict (tenant) do update
            set suspended_at = excluded.suspended_at, erased_at = excluded.erased_at
            where tenants.erased_at is null returning tenant, erased_at"""
    )
    for tenant, erased_at in tenants:
        async with switched_to(connection, tenant):
            await audit.append(connection, f"tenant:{tenant}", "tenant.suspended", None)
            if erased_at:
                await erasing.delete_tenant_leftovers(connection, None)
    return len(tenants)


async def _erasures(connection: Connection, old: str) -> int:
    schedules = await connection.fetch(
        f"delete from schedules where {_in_audit(old, 'schedule.erased')} returning id, tenant"
    )
    await _log_schedules(connection, schedules, "schedule.erased")
    erased = await connection.fetch(
        f"""select runs.tenant, array_agg(id) from runs join {old}.runs as was using (id)
            where was.erased_at is not null and runs.erased_at is null group by 1""",
        timeout=_QUERY_SECONDS,
    )
    for tenant, ids in erased:
        async with switched_to(connection, tenant):
            await blanking.blank_copies(connection, ids, None)
            for start in range(0, len(ids), RUNS_AT_ONCE):
                batch = ids[start : start + RUNS_AT_ONCE]
                await _end_as_they_ended(connection, old, batch)
                await scrubbing.scrub(connection, batch, None, _CAUSE)
    return sum(len(ids) for _, ids in erased) + len(schedules)


async def _log_schedules(connection: Connection, schedules: list[Any], event: str) -> None:
    for schedule, tenant in schedules:
        async with switched_to(connection, tenant):
            await audit.append(connection, f"schedule:{schedule}", event, None)


async def _end_as_they_ended(connection: Connection, old: str, ids: list[str]) -> None:
    """Settle the runs and calls that the backup shows open, since an open run cannot be erased."""
    for run_id in ids:
        await _end_like(connection, old, run_id)
    for sql in (
        f"""update approvals set status = was.status, decided_by = was.decided_by,
                                 decided_at = was.decided_at
            from {old}.approvals as was where was.id = approvals.id and approvals.run = any($1)""",
        """insert into results (run, message, text) select run, message, '' from calls
           where run = any($1) and status = 'succeeded' and effect <> 'read'
           on conflict do nothing""",
        "delete from outbox where run = any($1)",
    ):
        await connection.execute(sql, ids)


async def _end_like(connection: Connection, old: str, run_id: str) -> None:
    """Give one run and its calls the statuses that they have in the replaced data.

    The two histories may have diverged, as when the replaced data came from an older backup. An
    outcome that this backup already has is then kept, since it is what really happened.
    """
    unit = UnitOfWork(connection)
    [run] = await unit.load(RunRow, "id = $1", run_id)
    if not run.status.ended:
        sql = f"select status, status_since, stop_reason from {old}.runs where id = $1"
        [(status, ended_at, run.stop_reason)] = await connection.fetch(sql, run_id)
        run.move(RunStatus(status), ended_at)
    calls = {(it.turn, it.position): it for it in await unit.load(CallRow, "run = $1", run_id)}
    sql = f"select turn, position, status, started_at, undone from {old}.calls where run = $1"
    for turn, position, status, started_at, undone in await connection.fetch(sql, run_id):
        if (call := calls.get((turn, position))) and can_reach(call.status, CallStatus(status)):
            call.move(CallStatus(status), after_restore=True)
            call.started_at, call.undone, call.overrunning = started_at, undone, False
            await unit.flush()
    await unit.flush()


async def _pauses(connection: Connection, old: str) -> int:
    tools = await connection.fetch(
        f"""insert into paused_tools (name, paused_by, tenant) select name, paused_by, {_TENANT}
            from {old}.paused_tools as was on conflict do nothing
            returning name, paused_by, tenant"""
    )
    for tool, by, tenant in tools:
        async with switched_to(connection, tenant):
            await audit.append(connection, pauses.chain_of(tool), "tool.paused", by)
    # A schedule that was deleted comes back with the backup, but must not start runs again.
    schedules = await connection.fetch(
        f"""update schedules set paused = true, next_at = null where not paused
            and (id in (select id from {old}.schedules where paused)
                 or {_in_audit(old, "schedule.deleted")}) returning id, tenant"""
    )
    await _log_schedules(connection, schedules, "schedule.paused")
    return len(tools) + len(schedules)


async def _lost_approvals(connection: Connection, old: str) -> int:
    """Queue `approval.cancelled` for each pending approval that the backup lacks.

    A receiver would otherwise wait for its end for ever. The event has ids and declared names only,
    since the backup may lack its run too, and then no erasure could find it.
    """
    # A Slack app can take the buttons off its messages only if it still knows where they are.
    if await connection.fetchval("select to_regclass($1)::text", f"{old}.slack_messages"):
        columns = "delivery, webhook, run, approval, channel, ts, tenant"
        await connection.execute(
            f"""insert into slack_messages ({columns}) select {columns} from {old}.slack_messages
                where approval in (select id from {old}.approvals where status = 'pending')
                on conflict do nothing"""
        )
    queued = await connection.fetch(
        f"""insert into deliveries (tenant, task_queue, webhook, event, run, lost)
            select {_TENANT}, subscriber.task_queue, webhook, 'approval.cancelled', was.run,
            json_build_object(
                'agent', agent, 'dry_run', dry_run, 'approval', json_build_object(
                    'id', was.id, 'tool', tool, 'summary', tool, 'note', null, 'cause', null,
                    'permission', null, 'status', 'cancelled', 'expires_at', was.expires_at,
                    'decided_by', null, 'escalated_to', null))
            from {old}.approvals as was join {old}.runs on runs.id = was.run,
            subscribers_of(runs.task_queue, {_TENANT}, agent, 'approval.cancelled') as subscriber
            where was.status = 'pending' and not exists (select from approvals where id = was.id)
            returning lost->'approval'->>'id'""",
        timeout=_QUERY_SECONDS,
    )
    return len({approval for (approval,) in queued})


def _in_audit(old: str, event: str) -> str:
    """Return the SQL for whether the replaced data has this event for a row of `schedules`."""
    return f"""exists (select from {old}.audit
                       where chain = 'schedule:' || schedules.id and event = '{event}')"""


async def _business_keys(connection: Connection, old: str) -> int:
    """Mark as used the business keys that were used after the backup, and return how many calls.

    For each run whose keyed calls the backup lacks, this adds a substitute: an erased run that has
    those calls. The guards already treat an erased run's keys as used. The substitute has a new id,
    since the backup may hold an earlier state of the real run, which can still be resumed.
    """
    lost = await connection.fetch(
        f"""select was.run, to_json(was) as call, agent, task_queue, principal, end_user,
                   runs.definition, runs.created_at, {_TENANT} as tenant
            from {old}.calls as was join {old}.runs on runs.id = was.run
            where business_key is not null and started_at is not null and not undone
            and was.status in ('succeeded', 'started', 'pending', 'unknown', 'unconfirmed')
            and not exists ({_KNOWN} and business_key = was.business_key)
            and not exists ({_KNOWN} and (run, turn, position) = (was.run, was.turn, was.position))
            order by runs.number""",
        timeout=_QUERY_SECONDS,
    )
    for _, group in groupby(lost, key=lambda record: record["run"]):
        records = list(group)
        run = await _substitute_run(connection, old, records[0])
        calls = [_call_of(run, record["call"]) for record in records]
        results = [ResultRow(run=run.id, message=call.message, text="") for call in calls]
        async with switched_to(connection, run.tenant):
            await insert(connection, run, *calls, *results)
            await scrubbing.scrub(connection, [run.id], None, _CAUSE)
    return len(lost)


async def _substitute_run(connection: Connection, old: str, was: asyncpg.Record) -> RunRow:
    # A run needs its principal. One that the backup lacks gets a row that allows nothing.
    await connection.execute(
        f"""insert into principals (name, permissions, vouched_at, revoked_at, tenant)
            select name, '{{}}', vouched_at, case when vouched_at is null then clock() end,
                   {_TENANT}
            from {old}.principals as was where name = $1 on conflict do nothing""",
        was["principal"],
    )
    sql = f"select body from {old}.definitions where digest = $1"
    body = await connection.fetchval(sql, was["definition"])
    # A fork's own instructions are content, which an erased run must not keep.
    definition = Definition.model_validate(body | {"instructions": scrubbing.ERASED})
    await definitions.keep(connection, definition)
    return RunRow(
        id=new_id("run"),
        definition=definition.digest,
        **{name: was[name] for name in ("agent", "task_queue", "tenant", "principal", "end_user")},
        thread=None,
        input=None,
        metadata={},
        tools=[],
        dry_run=False,
        region=None,
        budget=Budget().model_dump(mode="json"),
        created_at=was["created_at"],
        status=RunStatus.CANCELLED,
        status_since=was["created_at"],
        stop_reason=StopReason.RESTORED,
        **place_in_trace(),
    )


def _call_of(run: RunRow, was: dict[str, Any]) -> CallRow:
    """Return a substitute run's copy of a replaced call.

    Columns that the first release lacks get the values that their migration gives them.
    """
    kept = ("turn", "position", "tool", "effect", "signature", "message", "fingerprint")
    # A repeat of a call in doubt must need a person. `unconfirmed` ensures that, and unlike
    # `unknown` it holds no lock.
    is_certain = was["status"] == CallStatus.SUCCEEDED
    return CallRow(
        run=run.id,
        definition=run.definition,
        **{name: was[name] for name in kept},
        status=CallStatus.SUCCEEDED if is_certain else CallStatus.UNCONFIRMED,
        answered=True,
        started_at=datetime.fromisoformat(was["started_at"]),
        business_key=was["business_key"],
        key=was.get("key") or was["business_key"],
        key_namespace=was.get("key_namespace", was["tool"]),
        key_version=was.get("key_version", 1),
    )
