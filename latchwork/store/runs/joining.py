"""Starts a run, or gives the request to its thread's open run, as the request's `if_busy` says.

The thread stays locked from the moment that it is found busy until the request has been handled. So
of any number of racing requests, one starts a run and all the others reach that run.
"""

from typing import Literal, Self

from pydantic import Field, model_validator

from latchwork.decimals import exact_numbers
from latchwork.store import definitions
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database
from latchwork.store.errors import Invalid, ThreadBusy
from latchwork.store.runs import notes, starting
from latchwork.store.transaction import RunTransaction, lock_run
from latchwork.text import as_text, jsonable


class RunRequest(starting.NewRun):
    """A request to start a run, with what to do if its thread has an open run."""

    if_busy: Literal["refuse", "join", "send"] = Field(
        "refuse",
        description="If the thread has an open run, `refuse` gives 409 with its id in `run`, "
        "`join` returns it, and `send` also gives it the input as a message.",
    )

    @model_validator(mode="after")
    def _check_if_busy(self) -> Self:
        # These are refused even on an idle thread, so that they do not first fail under load.
        if self.if_busy != "refuse" and self.thread is None:
            raise ValueError("`if_busy` needs a `thread`, since only a thread can be busy")
        if self.if_busy == "send" and self.dry_run:
            raise ValueError("a dry run changes nothing, so its `if_busy` cannot be `send`")
        if self.if_busy == "send" and self.attachments:
            raise ValueError("a message takes no attachments, so `if_busy` cannot be `send`")
        return self


async def start_or_join(
    database: Database, principal: Principal, new: RunRequest, idempotency_key: str | None = None
) -> tuple[str, bool]:
    """Do what `starting.start` does, and apply `if_busy`.

    Args:
        database: The database.
        principal: Who starts the run.
        new: The request.
        idempotency_key: If this key got a run with the same request, that run is returned, and no
            message is sent.

    Returns:
        The run's id, and whether this call created it.

    Raises:
        ThreadBusy: The thread has an open run, and `if_busy` is `refuse` or that run cannot take
            the message.
        RequestError: As for `starting.start`.
    """
    new = await new.converted()
    async with database.transaction() as connection:
        try:
            return await starting.accept(connection, principal, new, idempotency_key)
        except ThreadBusy as busy:
            if new.if_busy == "refuse":
                raise
            tx = await lock_run(connection, busy.run)
        if tx.run.status.ended:  # It ended before it could be locked, so the thread is free.
            return await starting.accept(connection, principal, new, idempotency_key)
        if new.if_busy == "send":
            await _send(tx, principal, new)
        if idempotency_key is not None:
            await connection.execute(
                """insert into joined_requests (run, key_digest, request_digest)
                   values ($1, name_digest($2), name_digest($2 || $3))""",
                *(tx.run.id, idempotency_key, new.digest()),
            )
    return tx.run.id, False


async def _send(tx: RunTransaction, principal: Principal, new: RunRequest) -> None:
    """Give the open run the request's input as a message, which never answers a question."""
    run = tx.run
    pinned, _ = await definitions.current(tx.connection, new.agent)
    definition = await definitions.get(tx.connection, pinned)
    new = new.model_copy(update={"input": exact_numbers(new.input, definition.input)})
    starting.check_input(definition, new, None)
    if len(text := as_text(jsonable(new.input))) > notes.MAX_CHARACTERS:
        raise Invalid(f"The input is over the {notes.MAX_CHARACTERS:,} characters of a message.")
    open_definition = await tx.definition()
    obstacles = {
        "is being cancelled": run.cancel_reason,
        "is a pipeline's, and takes no messages": open_definition.graph,
        # Another agent may have other tools and other rules of redaction.
        f"belongs to the agent {run.agent!r}": run.agent != new.agent,
        f"is not in the region {new.region!r}": new.region not in (None, run.region),
    }
    if why := next((why for why, applies in obstacles.items() if applies), None):
        text = f"Thread {new.thread!r} is busy, and its run {run.id} {why}. Nothing was sent."
        raise ThreadBusy(text, run.id)
    untrusted = new.untrusted or definition.untrusted_input
    await notes.record(tx, principal.id, [notes.Note(text=text, untrusted=untrusted)])
    await tx.flush()
