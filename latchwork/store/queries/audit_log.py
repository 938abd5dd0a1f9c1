"""Lists the audit log, and checks it for tampering.

The log is made of *chains*, in which each entry's hash covers the entry before it (see
`store/audit.py`). A chain's *head* is its length and last hash, which are stored apart from the
entries. Verifying checks the hashes, the head, and the rows that the entries describe.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from latchwork import views
from latchwork.store.audit import AuditRow, salted
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browsing
from latchwork.store.db.database import Connection, Database, Queryable
from latchwork.store.db.unit import select
from latchwork.store.erasure import scrubbing
from latchwork.store.errors import NotFound
from latchwork.store.paging import page_of

CHAINS_AT_ONCE = 500

# This selects up to $2 chains from the name $1 on. It finds a chain by its entries or by its head,
# so that deleting either one does not hide the chain.
_CHAINS = """
    select chain, coalesce(audit_length, length) as length,
           coalesce(audit_head, head) as head, audit_salt as salt, erased_at
    from (
        (select distinct chain from audit where chain >= $1 order by chain limit $2)
        union (select id from runs where id >= $1 order by id limit $2)
        union (select chain from audit_heads where chain >= $1 order by chain limit $2)
    ) as chains
    left join runs on runs.id = chain left join audit_heads using (chain)
    order by chain limit $2
"""
# This selects the arguments of the approvals and mutations in the runs $1, each under the name by
# which an entry's detail refers to it.
_STORED_ARGUMENTS = """
    select run, id as name, arguments from approvals where run = any($1)
    union all select run, turn || '.' || position, arguments from calls
    where run = any($1) and effect <> 'read'
"""
_MUTATION_ENDS = {
    f"mutation.{end}" for end in ("succeeded", "failed", "refused", "unknown", "unconfirmed")
}


async def entries(
    db: Queryable, principal: Principal, chain: str, after: int, limit: int
) -> views.Page[views.AuditEntry]:
    """Return a page of one chain's entries, in order.

    Args:
        db: The database.
        principal: An admin, or for a run's chain anyone who may see the run.
        chain: A run's id, or a name such as `key:NAME` or `tool:NAME`.
        after: The number of the last entry already read, or 0.
        limit: The size of a page.

    Raises:
        NotFound: There is no such chain, or the principal may not see it.
    """
    if not principal.can("admin"):
        await access.run_row(db, principal, chain)
    where = "chain = $1 and number > $2 order by number limit $3"
    found = await select(db, AuditRow, where, chain, after, limit + 1)
    if not found and not after:
        raise _no_such(chain)
    return page_of(list(map(vars, found)), limit, lambda fields: views.AuditEntry(**fields))


async def verify(
    database: Database, principal: Principal, *, only: str | None = None, start: str = ""
) -> views.Verification:
    """Check one chain, or up to `CHAINS_AT_ONCE` chains in the order of their names.

    Args:
        database: The database.
        principal: An admin.
        only: The one chain to check.
        start: The name to start from, which is the `next` of the previous result.

    Raises:
        Forbidden: The principal is not an admin.
        NotFound: There is no chain named `only`.
    """
    principal.require("admin", "Verifying the audit log")
    # This reads one snapshot, or an advancing run would seem to disagree with its chain.
    async with browsing(database.pool, principal.id) as connection:
        chains = await connection.fetch(_CHAINS, only or start, 1 if only else CHAINS_AT_ONCE + 1)
        if only and [each["chain"] for each in chains] != [only]:
            raise _no_such(only)
        count, faults = await _check(connection, chains[:CHAINS_AT_ONCE])
    return views.Verification(
        chains=len(chains[:CHAINS_AT_ONCE]),
        entries=count,
        faults=faults,
        next=chains[-1]["chain"] if len(chains) > CHAINS_AT_ONCE else None,
    )


async def _check(connection: Connection, chains: list[Any]) -> tuple[int, list[views.AuditFault]]:
    """Return the number of entries in some chains, and their faults.

    Each of the four checks below yields an entry's number and what is wrong with it.
    """
    names = [each["chain"] for each in chains]
    rows = await select(connection, AuditRow, "chain = any($1) order by number", names)
    arguments = {
        (run, name): given for run, name, given in await connection.fetch(_STORED_ARGUMENTS, names)
    }
    by_chain = defaultdict(list)
    for row in rows:
        by_chain[row.chain].append(row)
    return len(rows), [
        views.AuditFault(chain=chain, number=number, problem=problem)
        for chain, length, head, salt, erased_at in chains
        for number, problem in (
            *_broken_links(by_chain[chain]),
            *_wrong_end(by_chain[chain], length, head),
            *_unrecorded_erasure(by_chain[chain], salt, erased_at),
            *_changed_arguments(by_chain[chain], salt, arguments),
        )
    ]


def _broken_links(chain: list[AuditRow]) -> Iterator[tuple[int, str]]:
    expected, previous = 1, None
    for entry in chain:
        if entry.number > expected:
            yield expected, _missing(expected, entry.number - 1)
        elif entry.hash != entry.hash_after(previous):
            yield entry.number, "It was edited, or the entry before it was edited and hashed again."
        expected, previous = entry.number + 1, entry.hash


def _wrong_end(
    chain: list[AuditRow], length: int | None, head: str | None
) -> Iterator[tuple[int, str]]:
    number, hashed = (chain[-1].number, chain[-1].hash) if chain else (0, None)
    if length is None:
        yield number, "The row that says where this chain ends is gone."
    elif number < length:
        yield number + 1, _missing(number + 1, length)
    elif number > length:
        yield length + 1, f"It was added: the chain should end after {length} entries."
    elif hashed != head:
        yield number, "It is not the entry that the chain should end with."


def _unrecorded_erasure(
    chain: list[AuditRow], salt: str | None, erased_at: datetime | None
) -> Iterator[tuple[int, str]]:
    """Check that an entry records any erasure.

    Arguments cannot be checked without the run's salt, so removing it would hide a change to them.
    """
    salted_at = next((entry.number for entry in chain if entry.digests), None)
    recorded = any(entry.event == scrubbing.EVENT for entry in chain)
    if not recorded and (erased_at or (salted_at and not salt)):
        yield salted_at or 1, "The run's salt or content was erased, and no entry records that."


def _changed_arguments(
    chain: list[AuditRow], salt: str | None, arguments: dict[tuple[str, str], Any]
) -> Iterator[tuple[int, str]]:
    for entry in chain if salt else ():
        if entry.event in _MUTATION_ENDS or entry.event.startswith("approval."):
            name = entry.detail.get("approval") or entry.detail.get("call")
            stored = arguments.get((entry.chain, str(name)))
            if salted(salt or "", stored) != entry.digests.get("arguments"):
                yield entry.number, f"The stored arguments of {name} are not those that it records."


def _missing(first: int, last: int) -> str:
    return "It is missing." if first == last else f"It is missing, as are those up to {last}."


def _no_such(chain: str) -> NotFound:
    return NotFound(f"There is no audit chain {chain!r}. Give a run's id, key:NAME or tool:NAME.")
