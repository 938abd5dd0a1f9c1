"""The guard by which a toolset's call hears of what the other calls on its thread have read."""

from latchwork.activities.guards.candidate import Candidate
from latchwork.store.guards import toolset_threads


async def share_untrusted_mark(candidate: Candidate) -> None:
    """Mark a toolset's call as untrusted if its thread has become so since the call was accepted.

    Args:
        candidate: The call. An agent's call passes unchanged.
    """
    if candidate.tx.run.toolset_call:
        await toolset_threads.share_mark(candidate.tx)
