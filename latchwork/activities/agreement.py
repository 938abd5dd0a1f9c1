"""Whether a workflow and a worker are the right ones for a run's rows, and what to do if not."""

from temporalio.exceptions import ApplicationError

from latchwork.activities.attempt import Attempt, Superseded
from latchwork.machine.commands import Check, Close, Decide, Look, Start
from latchwork.store import queries, restores
from latchwork.store.database import UNREACHABLE
from latchwork.store.errors import NotFound
from latchwork.store.firings import Fire
from latchwork.store.ledger import calls_of_turn
from latchwork.store.rows import RunRow
from latchwork.store.submitting import Fetch, Submit


def require(run: RunRow, command: object) -> None:
    if run.detached or _is_ahead(run, command):
        raise Superseded


async def diagnose(attempt: Attempt, command: object, error: Exception) -> None:
    """After a failure, look for the two causes that no retry would mend."""
    if isinstance(error, UNREACHABLE) or isinstance(command, Fire | Submit):
        return
    run_id = command.run if isinstance(command, Fetch) else attempt.run_id
    try:
        run = (await queries.snapshot(attempt.pool, run_id))[0]
    except NotFound as missing:
        raise ApplicationError(str(missing), type="NoSuchRun", non_retryable=True) from None
    if run.detached or run.status.ended:
        return
    skips_a_result = (
        isinstance(command, Decide)
        and command.turn > run.turn
        and not all(call.answered for call in await calls_of_turn(attempt.pool, run.id, run.turn))
    )
    if skips_a_result or _is_ahead(run, command):
        evidence = f"the workflow of {run.id} is ahead of its rows"
        await restores.declare(attempt.runtime.database, evidence)


def _is_ahead(run: RunRow, command: object) -> bool:
    """A workflow learns everything from the rows, so it can know more only if they went back."""
    match command:
        case Decide(turn):
            return turn > run.turn + 1
        case Look(turn=turn, resumes=resumes):
            return turn > run.turn or resumes > run.resumes
        case Check(turn) | Start(turn):
            return turn > run.turn
        case Close():
            return not (run.cancel_reason or run.status.ended)
    return False
