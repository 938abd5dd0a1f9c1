"""Reviews: a person's verdict on a run that has ended, for agents that have `review=True`."""

from enum import StrEnum

from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select_one
from latchwork.store.errors import Conflict, Forbidden
from latchwork.store.rows import ReviewRow
from latchwork.store.transaction import run_transaction

PERMISSION = "approve"
"""The permission that it takes to review a run."""


class ReviewVerdict(StrEnum):
    """What a reviewer made of a run."""

    ACCEPTED = "accepted"
    FLAGGED = "flagged"


async def record(
    database: Database, principal: Principal, run_id: str, verdict: ReviewVerdict, note: str | None
) -> None:
    """Record a verdict, which also becomes a step of the run. A run gets only one.

    Args:
        database: The database.
        principal: The reviewer.
        run_id: The run's id.
        verdict: The verdict.
        note: The reviewer's comment.

    Raises:
        Forbidden: The principal may not review, or is the user for whom the run acted.
        Conflict: The run is not up for review, has not ended, or has been reviewed already.
    """
    await access.run_row(database.pool, principal, run_id)
    principal.require(PERMISSION, "Reviewing a run")
    async with run_transaction(database, run_id) as tx:
        if principal.id == tx.run.user_as_principal:
            raise Forbidden(f"This run acted for {principal.id}, so someone else must review it.")
        found = await tx.load(ReviewRow, "run = $1", run_id)
        if not found or not tx.run.status.ended:
            raise Conflict(f"{run_id} is not up for review.")
        [review] = found
        if review.verdict:
            raise Conflict(
                f"{review.reviewed_by} reviewed this run first, and {review.verdict} it."
            )
        review.verdict, review.reviewed_by = verdict, principal.id
        tx.step("review", principal.id, note, status=verdict)


async def of_run(db: Queryable, run_id: str) -> ReviewRow | None:
    """Return a run's review, with or without a verdict, or None if it is not to be reviewed.

    Args:
        db: The database.
        run_id: The run's id.
    """
    return await select_one(db, ReviewRow, "run = $1", run_id)
