"""What earlier calls and decisions mean for a new call."""

from dataclasses import dataclass

from latchwork.store.database import Queryable
from latchwork.store.rows import CallRow, RunRow

_CONVERSATION = "run in (select id from runs where conversation = $1)"


@dataclass(frozen=True)
class FirstCall:
    """The call that used a business key."""

    run: str
    fingerprint: str
    result: str
    same_owner: bool


async def first_with_key(db: Queryable, run: RunRow, key: str) -> FirstCall | None:
    # The result is in the call's last tool step, which is a person's word if it was in doubt.
    record = await db.fetchrow(
        """select calls.run, fingerprint, coalesce(steps.text, body->>'text', '') as result,
                  (principal, end_user) is not distinct from ($2::text, $3::text) as same_owner
           from calls join runs on runs.id = calls.run
           join steps on (steps.run, steps.turn, steps.position, steps.kind)
                       = (calls.run, calls.turn, calls.position, 'tool')
           left join messages on (messages.run, messages.number) = (steps.run, steps.message)
           where business_key = $1 and calls.status = 'succeeded' and started_at is not null
           order by started_at, steps.number desc limit 1""",
        *(key, run.principal, run.end_user),
    )
    return FirstCall(**record) if record else None


async def repeats_an_unknown(db: Queryable, run: RunRow, call: CallRow) -> bool:
    found = await db.fetchval(
        f"""select exists (select from calls where status = 'unknown' and fingerprint = $2
                           and {_CONVERSATION})
            or exists (select from calls where status = 'unknown' and business_key = $3)""",
        *(run.conversation, call.fingerprint, call.business_key),
    )
    return bool(found)


async def was_rejected(db: Queryable, run: RunRow, call: CallRow) -> bool:
    found = await db.fetchval(
        f"""select exists (select from approvals where status in ('rejected', 'expired')
                           and tool = $2 and resource is not distinct from $3
                           and {_CONVERSATION})""",
        *(run.conversation, call.tool, call.resource),
    )
    return bool(found)
