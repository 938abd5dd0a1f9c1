"""The threads of toolsets' calls, which are labels and have no transcript.

Each call of a toolset is a run. Its *peers* are the other such runs with the same principal, user
and thread, whichever toolset they call. Peers may be open at the same time, and they share what an
agent's runs share through a transcript: rejections, calls in doubt, `after` and the untrusted mark.

Calls that name no thread are peers too, but only for a while: a call shares with those that are
still open, or that ended less than 24 hours before it was made.

The conditions here are written exactly as the migration `toolsets` indexes them.
"""

from latchwork.store.transaction import RunTransaction

# This is the time until which the run `peer` counts as being in use.
_IN_USE_UNTIL = """case
    when peer.thread is null and peer.status in ('succeeded', 'failed', 'cancelled')
    then peer.status_since else 'infinity' end"""
_SHARED_FOR = "interval '24 hours'"


def _is_peer(principal: str, user: str, thread: str, since: str) -> str:
    """Return SQL for whether the run `peer` is on a thread. Each argument is an SQL expression."""
    return f"""peer.toolset_call and peer.erased_at is null and peer.principal = {principal}
        and peer.tenant = (select current_tenant())
        and coalesce(peer.end_user, '') = coalesce({user}, '')
        and coalesce(peer.thread, '') = coalesce({thread}, '') and {_IN_USE_UNTIL} > {since}"""


IS_ON_THREAD = _is_peer("$1", "$2::text", "$3::text", "$4::timestamptz")
"""SQL for whether the run `peer` has the principal $1, user $2 and thread $3, and was in use after
the time $4."""

_OF_OWN = _is_peer("own.principal", "own.end_user", "own.thread", f"own.created_at - {_SHARED_FOR}")
PEERS = f"select peer.id from runs as own, runs as peer where own.toolset_call and {_OF_OWN}"
"""SQL that selects the peers of each run `own`. Append a condition that picks `own`."""

DID_NOT_GO_SMOOTHLY = (
    "(peer.output->>'status' is distinct from 'succeeded' or peer.child_steps > 0)"
)
"""SQL for whether `peer` or its children can hold a rejection or a call in doubt.

Few runs can, so this keeps a busy caller's other calls out of the guards' queries.
"""

_MARKED_PEER = f"""
    select peer.id, peer.untrusted, peer.mark_is_shared from runs as peer
    where {_is_peer("$1", "$2::text", "$3::text", f"$4::timestamptz - {_SHARED_FOR}")}
    and peer.untrusted is not null and (peer.thread is not null or not peer.mark_is_shared) limit 1
"""


def call_id(run_id: str) -> str:
    """Return the id of the call that a toolset's run makes.

    Args:
        run_id: The run's id.
    """
    return f"call_{run_id.removeprefix('run_')}"


async def share_mark(tx: RunTransaction) -> None:
    """Give a toolset's run the untrusted mark of one of its peers, if any has one.

    Without a thread, only a peer that read something itself counts. If shared marks did, a steady
    flow of calls would pass one on for ever.

    Args:
        tx: The run's transaction.
    """
    run = tx.run
    if run.untrusted:
        return
    thread = (run.principal, run.end_user, run.thread, run.created_at)
    if peer := await tx.connection.fetchrow(_MARKED_PEER, *thread):
        # The peer's own phrase can name a document, which its erasure would not find here.
        source = f"untrusted content (in {call_id(peer['id'])})"
        tx.distrust(peer["untrusted"] if peer["mark_is_shared"] else source, shared_by=peer["id"])
