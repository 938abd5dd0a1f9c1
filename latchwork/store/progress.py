"""Whether a run is still learning anything. A turn is stale if it has seen every result before."""

from latchwork.machine.call import CallStatus, Effect
from latchwork.store.rows import CallRow, RunRow
from latchwork.text import digest

REMEMBERED_RESULTS = 32
WARN_AFTER, HALT_AFTER = 2, 4
"""Stale turns in a row."""


def observe(run: RunRow, call: CallRow, result: str) -> None:
    mark = digest([call.tool, call.fingerprint or call.arguments, result])[:12]
    if is_new := mark not in run.seen:
        run.seen = [*run.seen[1 - REMEMBERED_RESULTS :], mark]
        run.progress_turn = call.turn
    # A refusal is news, but it teaches nothing that would justify doing something twice.
    if call.status is CallStatus.SUCCEEDED and (is_new or call.effect is not Effect.READ):
        run.learnt_at = max(run.learnt_at, call.message)


def stale_turns(run: RunRow) -> int:
    return run.turn - run.progress_turn
