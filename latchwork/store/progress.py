"""Tracks whether a run still gets new results, for the guards against loops and repeats.

A turn is *stale* if each of its calls has been made before with the same result. After a few stale
turns in a row the model is warned, and after a few more the run halts.
"""

from latchwork.machine.call import CallStatus, Effect
from latchwork.store.rows import CallRow, RunRow
from latchwork.text import digest

REMEMBERED_RESULTS = 64
"""How many results a run remembers. It is the most calls that one turn can have."""
WARN_AFTER, HALT_AFTER = 2, 4
"""The numbers of stale turns in a row at which the model is warned, and the run halts."""


def observe(run: RunRow, call: CallRow, result: str) -> None:
    """Update a run's `seen`, `progress_turn` and `learnt_at` for a call's result.

    Args:
        run: The run, which is changed.
        call: The call, with its final status.
        result: The result's text.
    """
    result_digest = digest([call.tool, call.fingerprint or call.arguments, result])[:12]
    succeeded = call.status is CallStatus.SUCCEEDED
    # A person's answer always counts as new, even if they say the same again.
    if result_digest in run.seen and not (succeeded and call.tool == "ask_user"):
        # Checking again after a wait is no loop, although it justifies no repeat of a mutation.
        if succeeded and (call.timer_basis or call.callback):
            run.progress_turn = call.turn
        return
    run.seen = [*run.seen[1 - REMEMBERED_RESULTS :], result_digest]
    run.progress_turn = call.turn
    # `learnt_at` is stricter, since it allows an earlier mutation to be repeated. A refusal does
    # not move it, and nor does a blank result, such as a scratchpad's. A mutation moves it only to
    # the start of its turn, so that it cannot justify repeating a call of the same turn.
    if succeeded and call.effect is not Effect.READ:
        run.learnt_at = max(run.learnt_at, call.message - call.position)
    elif succeeded and result.strip():
        run.learnt_at = max(run.learnt_at, call.message)


def stale_turns(run: RunRow) -> int:
    """Return how many turns in a row were stale, or 0 if a person's message is still unread.

    Args:
        run: The run.
    """
    return 0 if run.has_unread else run.turn - run.progress_turn
