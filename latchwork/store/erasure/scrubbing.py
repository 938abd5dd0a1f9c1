"""Removes the content of runs, and leaves their outline: ids, names, statuses, times and figures.

A new table or column that can hold content belongs in `DELETED` or `BLANKED`. A test fails for any
that is in neither, unless the test lists it as safe to keep.
"""

from datetime import datetime

from latchwork.agents.definition import Definition
from latchwork.store import definitions, totals
from latchwork.store.audit import AuditRow
from latchwork.store.db import clock
from latchwork.store.db.database import Connection, Queryable
from latchwork.store.db.unit import insert
from latchwork.store.erasure.lineage import QUERY_SECONDS
from latchwork.store.guards import later_writes

ERASED = "[erased]"
EVENT = "run.erased"
RUNS_AT_ONCE = 2000
"""How many runs one statement erases, so that none takes long however many there are in all."""
# Digests of a call's arguments are kept only if a call in another run must still be recognised as
# its repeat.
_MAY_BE_REPEATED = """started_at is not null and effect <> 'read' and (
    business_key is not null or (select origin from runs where id = run) is not null)"""

DELETED = (
    "slack_messages",
    *("messages", "epochs", "deltas", "observations", "request_parts"),
    *("responses", "deliveries", "locks", "bodies", "edits", "callbacks"),
)
"""The tables from which an erased run's rows are deleted."""

_MARK = f"'{ERASED}'"
_JSON_MARK = f"to_json({_MARK}::text)"
_TODAY = "date_trunc('day', clock(), 'UTC')"

BLANKED: dict[str, dict[str, str]] = {
    "steps": {
        # A tool that was never offered has a name that the model made up.
        "name": f"""case when kind = 'tool' and exists (
                        select from calls where (run, turn, position, signature)
                        = (steps.run, steps.turn, steps.position, ''))
                    then {_MARK} else name end""",
        "text": f"case when text is not null or message is not null then {_MARK} end",
        "message": "null",
        "detail": """(select coalesce(json_object_agg(key, value), '{}') from json_each(detail)
                      where key in ('approval', 'child', 'decided_by', 'tokens', 'cost'))""",
    },
    "calls": {
        "tool": f"case signature when '' then {_MARK} else tool end",
        "arguments": "'{}'",
        "fingerprint": f"case when {_MAY_BE_REPEATED} then fingerprint end",
        # A key that was used must still stop a repeat, and one that was rejected must still keep
        # rules from approving it.
        "business_key": """case when started_at is not null or exists (
                               select from approvals
                               where status in ('rejected', 'withdrawn', 'expired')
                               and (run, turn, position) = (calls.run, calls.turn, calls.position))
                           then business_key end""",
        "key": f"case when {_MAY_BE_REPEATED} then key end",
        "defaulted": "'[]'",
        "former_keys": "'{}'",
        **dict.fromkeys(("values_digest", "resource", "waits_for", "late_result"), "null"),
        **dict.fromkeys(("callback", "result_schema", "progress", "timer_basis"), "null"),
    },
    "results": {"text": "''"},
    "approvals": {
        **dict.fromkeys(("summary", "permission"), _MARK),
        **dict.fromkeys(("arguments", "facts", "changes", "barred"), "'{}'"),
        "attachments": "'[]'",
        **dict.fromkeys(("escalated_to", "later_permissions", "escalate_at"), "'{}'"),
        **dict.fromkeys(("resource", "proposed_arguments", "note", "reason"), "null"),
    },
    "charges": {
        "end_user": _MARK,
        "erased_user": f"case when created_at >= {_TODAY} then name_digest(end_user) end",
    },
    "runs": {
        "end_user": f"case when end_user is not null then {_MARK} end",
        "input": _JSON_MARK,
        "output": f"case when output is not null then {_JSON_MARK} end",
        "stop_detail": f"case when stop_detail is not null then {_MARK} end",
        "erased_key": "name_digest(idempotency_key)",
        **dict.fromkeys(("metadata", "seen"), "'{}'"),
        # This still tells a repeated request from a different one. Without the idempotency key,
        # nobody can test a guess of the request against it.
        "request_digest": "coalesce(name_digest(idempotency_key || request_digest), '')",
        "salt": "''",
        **dict.fromkeys(("thread", "idempotency_key", "untrusted", "memo", "epoch"), "null"),
        **dict.fromkeys(("audit_salt", "tracestate", "baggage"), "null"),
    },
}
"""Tables whose rows stay, with the SQL for what each of these columns becomes."""

# A kept callback belongs to no run. It is taken to be about one if the run waited on its name, or
# if the name holds the run's id or a call's key, as it does when the run stopped before it waited.
_DELETE_KEPT_CALLBACKS = """
    with marks as materialized (
        select unnest($1::text[]) as mark union select key from calls where run = any($1))
    delete from callbacks where run is null and (
        name in (select callback from calls where run = any($1) union
                 select detail->>'callback' from steps where run = any($1) and kind = 'callback')
        or exists (select from marks where strpos(name, mark) > 0 and mark <> ''))"""

_ROWS = {"runs": "id = any($1)", "charges": "run = any($1) and end_user is not null"}


async def scrub(connection: Connection, ids: list[str], actor: str | None, cause: str) -> None:
    """Remove the content of some runs, mark them as erased, and record that in their audit chains.

    Args:
        connection: A connection whose transaction holds the runs' locks.
        ids: The runs. They must have ended and not yet be erased, and no run outside the list may
            build on them.
        actor: The principal who asked for the erasure, if one did.
        cause: What the audit entries give as the cause, such as "user" or "retention".
    """
    await _drop_own_instructions(connection, ids)
    await later_writes.mark_overwritten(connection, ids, timeout=QUERY_SECONDS)
    for start in range(0, len(ids), RUNS_AT_ONCE):
        await _scrub_some(connection, ids[start : start + RUNS_AT_ONCE], actor, cause)
    await totals.add_up_now(connection)


async def _scrub_some(
    connection: Connection, ids: list[str], actor: str | None, cause: str
) -> None:
    await connection.execute("delete from reviews where run = any($1) and verdict is null", ids)
    if cause != "retention":  # A kept callback is newer than such runs, and soon expires by itself.
        await connection.execute(_DELETE_KEPT_CALLBACKS, ids)
    for table in DELETED:
        await connection.execute(f"delete from {table} where run = any($1)", ids)
    for table, columns in BLANKED.items():
        settings = ", ".join(f"{name} = {value}" for name, value in columns.items())
        rows = _ROWS.get(table, "run = any($1)")
        await connection.execute(f"update {table} set {settings} where {rows}", ids)
    now = await record(connection, ids, EVENT, actor, {"by": cause})
    await connection.execute("update runs set erased_at = $2 where id = any($1)", ids, now)


async def forget_past_spenders(db: Queryable) -> None:
    """Remove the digests of erased users from the charges of earlier days.

    An erasure leaves such a digest only so that the user's spending still counts towards the day's
    cap.

    Args:
        db: The database.
    """
    await db.execute(
        f"""update charges set erased_user = null where id in (
                select id from charges where erased_user is not null and created_at < {_TODAY}
                for update skip locked)"""
    )


async def record(
    connection: Connection, ids: list[str], event: str, actor: str | None, detail: dict[str, str]
) -> datetime:
    """Add an entry to the audit chain of each run, and return the entries' time.

    Args:
        connection: It must hold the runs' locks.
        ids: The runs.
        event: What happened to them.
        actor: Who did it, if anyone.
        detail: It must hold no content.
    """
    now = await clock.now(connection)
    entries = []
    sql = "select id, audit_length + 1, audit_head from runs where id = any($1)"
    for run, number, head in await connection.fetch(sql, ids):
        entry = AuditRow(
            chain=run, number=number, at=now, event=event, actor=actor, detail=detail, digests={}
        )
        entry.hash = entry.hash_after(head)
        entries.append(entry)
    await insert(connection, *entries)
    await connection.execute(
        """update runs set audit_length = audit_length + 1, audit_head = hash
           from unnest($1::text[], $2::text[]) as entry (chain, hash)
           where id = chain and id = any($1)""",
        *([entry.chain for entry in entries], [entry.hash for entry in entries]),
    )
    return now


async def _drop_own_instructions(connection: Connection, ids: list[str]) -> None:
    """Erase the instructions that a fork was given in place of its agent's.

    They are stored in a definition. The fork is pointed at a copy without them, and the original is
    deleted unless something else still refers to it.
    """
    records = await connection.fetch(
        """select distinct definition from runs join steps on run = id and steps.number = 1
           where id = any($1) and (detail->'overrides')::jsonb ? 'instructions'""",
        ids,
        timeout=QUERY_SECONDS,
    )
    for (pinned,) in records:
        fields = (await definitions.get(connection, pinned)).model_dump()
        blank = Definition(**fields | {"instructions": ERASED})
        await definitions.keep(connection, blank)
        for table, run in (("runs", "id"), ("calls", "run")):
            sql = f"update {table} set definition = $3 where {run} = any($1) and definition = $2"
            await connection.execute(sql, ids, pinned, blank.digest)
        # Tenants share definitions, so a fork in another tenant may have the same instructions.
        await connection.execute(
            """delete from definitions where digest = $1
               and not exists (select from latchwork.runs where definition = $1)
               and not exists (select from agents where definition = $1)
               and not exists (select from latchwork.calls where definition = $1)
               and not exists (select from latchwork.epochs
                               where run <> all($2) and strpos(tools::text, $1) > 0)""",
            *(pinned, ids),
        )
