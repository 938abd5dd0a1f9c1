"""Accepts a new run: only once for an idempotency key, and only one at a time on a thread.

Accepting a run writes its row, its input and an outbox entry that starts its workflow, all in one
transaction. Child runs, undos and forks do their own checks, and then use the same functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AwareDatetime, BaseModel, Field, JsonValue

from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.agents.values.parameters import InvalidValue, check_against
from latchwork.agents.values.shapes import check_with_formats
from latchwork.attachment import Attachment
from latchwork.decimals import ExactJson, exact_numbers
from latchwork.names import DEFAULT_TENANT
from latchwork.redaction import mask_file
from latchwork.store import definitions
from latchwork.store.auth import tenants
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock, tenancy
from latchwork.store.db.commits import place_in_trace
from latchwork.store.db.database import Connection, Database, Queryable, advisory_lock
from latchwork.store.db.unit import select_one
from latchwork.store.errors import Conflict, Invalid, ThreadBusy
from latchwork.store.rows import ReviewRow, RunRow, new_id
from latchwork.store.runs import waits
from latchwork.store.runs.inheritance import inherit
from latchwork.store.transaction import RunTransaction
from latchwork.text import MAX_DEPTH, as_text, digest, is_too_deep, jsonable, suggest
from latchwork.tiff import with_tiffs_as_pages
from latchwork.transcript import Message

MAX_INPUT_CHARACTERS, MAX_METADATA_CHARACTERS = 1_000_000, 16_000
MAX_ATTACHMENTS = 20

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]


class NewRun(BaseModel, extra="forbid"):
    """A request to start a run."""

    agent: Name
    input: ExactJson = Field(description="Text, or what the agent's `input` schema asks for.")
    attachments: list[Attachment] = Field(
        default_factory=list,
        max_length=MAX_ATTACHMENTS,
        description="Images, PDFs and text files. Each page of a TIFF counts as one.",
    )
    thread: Name | None = Field(None, description="A conversation to start from and add to.")
    user: Name | None = Field(None, description="The end user for whom the run acts.")
    budget: Budget | None = Field(None, description="The ceilings to change from the agent's.")
    tools: list[Name] | None = Field(None, description="Narrows the agent's tools to these.")
    dry_run: bool = Field(False, description="Reads run. Mutations are checked, and only recorded.")
    region: Name | None = Field(
        None, description="Only this region's endpoints are reached, for the rest of the thread."
    )
    untrusted: bool = Field(False, description="After it, the thread's changes need a person.")
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    start_at: AwareDatetime | None = Field(None, description="Until then, the run is `waiting`.")

    async def converted(self) -> Self:
        """Return the request with each TIFF replaced by its pages, as `accept` needs it.

        This can take seconds, so call it outside any transaction.

        Raises:
            Invalid: A TIFF cannot be read, or there are too many pages.
        """
        try:
            files = await with_tiffs_as_pages(self.attachments)
        except ValueError as fault:
            raise Invalid(f"{fault}.") from None
        if len(files) > MAX_ATTACHMENTS:
            raise Invalid(
                f"A run takes up to {MAX_ATTACHMENTS} attachments, and each page of a TIFF counts "
                f"as one. These make {len(files)}. Send a PDF instead."
            )
        return self.model_copy(update={"attachments": files}) if files else self

    def digest(self) -> str:
        """Return what tells a repeat of this request from another with the same idempotency key."""
        return digest(jsonable(self.model_dump(exclude_unset=True)))


async def start(
    database: Database, principal: Principal, new: NewRun, idempotency_key: str | None = None
) -> tuple[str, bool]:
    """Accept a run.

    Args:
        database: The database.
        principal: Who starts the run.
        new: The request.
        idempotency_key: If this key has started a run with the same request, that run is returned.

    Returns:
        The run's id, and whether this call created it.

    Raises:
        NotFound: There is no such agent.
        Forbidden: The principal may not start runs, or raise the budget so far.
        Invalid: The request does not fit the agent, or the key was used for another request.
        ThreadBusy: The thread has an open run.
    """
    new = await new.converted()
    async with database.transaction() as connection:
        return await accept(connection, principal, new, idempotency_key)


async def accept(
    connection: Connection,
    principal: Principal,
    new: NewRun,
    idempotency_key: str | None = None,
    context: str = "",
) -> tuple[str, bool]:
    """Do what `start` does, in the caller's transaction.

    Args:
        connection: A connection that is in a transaction.
        principal: Who starts the run.
        new: The request.
        idempotency_key: If this key has started a run with the same request, that run is returned.
        context: What the caller's application tells the model along with the input.
    """
    principal.require("run", "Starting a run")
    await tenants.require_open(connection, principal)
    request_digest = new.digest()
    if earlier := await started_before(connection, principal, idempotency_key, request_digest):
        return earlier, False
    pinned, task_queue = await definitions.current(connection, new.agent)
    definition = await definitions.get(connection, pinned)
    if definition.is_toolset:
        raise Invalid(
            f"{new.agent!r} is a toolset, which has no model to take a task. Call one of its "
            f"tools, with `latchwork calls make` or POST /v1/toolsets/{new.agent}/calls."
        )
    new = new.model_copy(update={"input": exact_numbers(new.input, definition.input)})
    previous = await _last_run_on_thread(connection, principal, new)
    inherited = await inherit(connection, previous, "next", definition)
    if new.region and inherited.region not in (None, new.region):
        raise Invalid(
            f"Thread {new.thread!r} is kept in the region {inherited.region!r}, so it cannot go "
            f"on in {new.region!r}. Leave the region out, or start another thread."
        )
    check_input(definition, new, inherited.region or new.region)
    run = await create(
        connection,
        principal,
        new,
        context,
        task_queue=task_queue,
        tools=_allowed_tools(definition, new),
        budget=changed_budget(principal, definition, definition.budget, new.budget),
        idempotency_key=idempotency_key,
        request_digest=request_digest,
        **inherited.columns,
    )
    return run.id, True


async def create(
    connection: Connection, principal: Principal, new: NewRun, context: str = "", **columns: Any
) -> RunRow:
    """Write a new run with its input, queue its start, and return its row. Nothing is checked.

    Args:
        connection: A connection that is in a transaction.
        principal: Who starts the run.
        new: The request.
        context: What the caller's application tells the model along with the input.
        **columns: As for `new_run_transaction`.
    """
    tx = await new_run_transaction(connection, principal, new, **columns)
    rules = (await tx.definition()).redact
    take_input(tx, principal, [mask_file(file, rules) for file in new.attachments])
    add_context(tx, principal.id, context)
    await finish(tx, untrusted=new.untrusted or (await tx.definition()).untrusted_input)
    return tx.run


async def new_run_transaction(
    connection: Connection, principal: Principal, new: NewRun, **columns: Any
) -> RunTransaction:
    """Return a transaction that holds a new run's row, to which the caller adds its first steps.

    The caller must then call `finish`.

    Args:
        connection: A connection that is in a transaction.
        principal: Who starts the run.
        new: The request.
        **columns: More columns of the row. They must include `definition`, `task_queue` and
            `budget`, and they override the request's user, metadata, region and `dry_run`.
    """
    now = await clock.now(connection)
    chosen: dict[str, Any] = {
        "id": new_id("run"),
        "end_user": new.user,
        "metadata": {as_text(key): jsonable(value) for key, value in new.metadata.items()},
        "dry_run": new.dry_run,
        "region": new.region,
    }
    run = RunRow(
        agent=new.agent,
        tenant=tenancy.current() or DEFAULT_TENANT,
        principal=principal.id,
        thread=new.thread,
        input=jsonable(new.input),
        created_at=now,
        status_since=now,
        **(chosen | place_in_trace() | columns),
    )
    tx = RunTransaction(connection, run, now)
    if new.start_at and new.start_at > now:
        if fault := waits.beyond_lifetime(new.start_at - now, await tx.definition()):
            raise Invalid(f"`start_at` is {fault}.")
        run.start_at = new.start_at
    tx.add(run)
    if (await tx.definition()).review and not run.dry_run:
        tx.add(ReviewRow(run=run.id))
    return tx


async def finish(tx: RunTransaction, *, untrusted: bool) -> None:
    """Queue the start of a new run's workflow, and write the run.

    Args:
        tx: What `new_run_transaction` returned.
        untrusted: Whether the input is untrusted.
    """
    if untrusted:
        tx.distrust("an input marked untrusted")
    tx.send("start")
    await tx.flush()


def take_input(tx: RunTransaction, principal: Principal, files: Sequence[Attachment] = ()) -> None:
    """Make a new run's input its first message, and record that as a step.

    Args:
        tx: The run's transaction.
        principal: Who gave the input.
        files: The input's attachments.
    """
    said = Message("user", as_text(tx.run.input), attachments=tuple(files))
    tx.step("input", principal.id, message=tx.append(said))


def add_context(tx: RunTransaction, sender: str, context: str) -> None:
    """Queue an application's context like a note, which the model reads at its next turn.

    The end user is not shown it, and a run that waits does not reply to it.

    Args:
        tx: The run's transaction.
        sender: The name of the principal who sent it.
        context: The text. If it is empty, nothing is added.
    """
    if not context:
        return
    run = tx.run
    tx.step("context", sender, context, status="note")
    # It is marked as replied to, unless that would also mark an earlier note that awaits a reply.
    if not run.awaits_reply:
        run.replied_through = run.last_step
    run.last_note = run.last_step


def changed_budget(
    principal: Principal, definition: Definition, current: Budget, changes: Budget | None
) -> dict[str, Any]:
    """Return a budget with a caller's changes, in its stored form.

    Anyone may lower a ceiling. Raising one above both its present value and the agent's own takes
    the permission `budget`.

    Args:
        principal: Who is asking.
        definition: The agent.
        current: The budget to change.
        changes: The ceilings to change, if any.

    Raises:
        Invalid: The budget limits a tool that the agent does not have.
        Forbidden: The principal may not raise a ceiling so far.
    """
    budget = current.changed(changes) if changes else current
    for name in budget.per_tool:
        if name not in definition.listed:
            hint = suggest(name, definition.listed)
            raise Invalid(f"The budget caps an unknown tool {name!r}. {hint}")
    for ceiling in budget.raised_above(current):
        if ceiling in budget.raised_above(definition.budget):
            principal.require("budget", f"Raising {ceiling} above the agent's own ceiling")
    return budget.model_dump(mode="json")


async def started_before(
    connection: Connection, principal: Principal, key: str | None, request_digest: str
) -> str | None:
    """Return the id of the run that this same request got before, if there is one.

    Args:
        connection: A connection that is in a transaction, which then holds the key's lock.
        principal: Who sent the request.
        key: Its idempotency key, if it has one.
        request_digest: The digest of its body.

    Raises:
        Invalid: The key had a run with another body.
        Conflict: The key's run was erased by the first release, so nothing can be compared.
    """
    if key is None:
        return None
    await advisory_lock(connection, "idempotency", principal.id, key)
    if (earlier := await run_with_key(connection, principal.id, key)) is None:
        return await _joined_before(connection, principal, key, request_digest)
    if earlier.erased_at:
        if not earlier.request_digest:  # The first release's erasures kept none.
            raise Conflict(
                f"This Idempotency-Key started {earlier.id}, which was erased, so the bodies "
                "cannot be compared. Nothing was started. Use a new key for a new request."
            )
        # An erasure replaces the stored digest by a hash of it and the key, so do the same here.
        request_digest = await connection.fetchval("select name_digest($1)", key + request_digest)
    if earlier.request_digest != request_digest:
        raise Invalid(
            f"This Idempotency-Key started {earlier.id} with another body. "
            "Use a new key for a new request."
        )
    return earlier.id


async def _joined_before(
    connection: Connection, principal: Principal, key: str, request_digest: str
) -> str | None:
    """Do what `_started_before` does, for a request whose `if_busy` gave it an open run."""
    found = await connection.fetchrow(
        """select run, joined.request_digest = name_digest($2 || $3) as is_same
           from joined_requests as joined join runs on runs.id = run
           where principal = $1 and key_digest = name_digest($2)""",
        *(principal.id, key, request_digest),
    )
    if found and not found["is_same"]:
        raise Invalid(
            f"This Idempotency-Key joined {found['run']} with another body. "
            "Use a new key for a new request."
        )
    return found["run"] if found else None


async def _last_run_on_thread(
    connection: Connection, principal: Principal, new: NewRun
) -> RunRow | None:
    """Lock the request's thread, and return its last real run. Raise if that run is still open."""
    if new.thread is None:
        return None
    await advisory_lock(connection, "thread", principal.id, new.user, new.thread)
    # `for key share` waits for an erasure that is under way, which takes its runs off their thread.
    where = """principal = $1 and end_user is not distinct from $2 and thread = $3 and not dry_run
               and not toolset_call order by number desc limit 1 for key share"""
    previous = await select_one(connection, RunRow, where, principal.id, new.user, new.thread)
    if previous and not previous.status.ended:
        raise ThreadBusy(
            f"Thread {new.thread!r} is busy: {previous.id} is {previous.status}. "
            "Let that run finish, or cancel it.",
            previous.id,
        )
    return previous


def check_input(
    definition: Definition,
    new: NewRun,
    region: str | None,
    *,
    may_be_blank: bool = False,
    with_formats: bool = True,
) -> None:
    """Check that an agent can take an input.

    Args:
        definition: The agent.
        new: The request.
        region: The region that the run is kept in, if any.
        may_be_blank: Whether the text may be blank even though the request has no attachment.
        with_formats: Whether to check each `format` in the schema, such as a date's.

    Raises:
        Invalid: The agent cannot take it.
    """
    for part, limit in (("input", MAX_INPUT_CHARACTERS), ("metadata", MAX_METADATA_CHARACTERS)):
        if is_too_deep(data := getattr(new, part)) or len(as_text(data)) > limit:
            raise Invalid(f"The {part} is over {limit:,} characters, or {MAX_DEPTH} levels deep.")
    if sum(len(file.text or "") for file in new.attachments) > MAX_INPUT_CHARACTERS:
        raise Invalid(f"The text attachments have over {MAX_INPUT_CHARACTERS:,} characters in all.")
    if region and (stage := definition.lacks_region(region)):
        raise Invalid(
            f"The {stage} model of agent {new.agent!r} has no endpoint in the region "
            f"{region!r}. Add one under `regions` in its alias in latchwork.toml."
        )
    try:
        check = check_with_formats if with_formats else check_against
        check(definition.input, jsonable(new.input))
    except InvalidValue as fault:
        raise Invalid(f"The input does not fit agent {new.agent!r}: {fault}") from None
    if isinstance(new.input, str) and not (new.input.strip() or new.attachments or may_be_blank):
        raise Invalid("The input is blank. Say what the agent should do.")


def _allowed_tools(definition: Definition, new: NewRun) -> list[str]:
    for name in new.tools or ():
        if name not in definition.listed:
            hint = suggest(name, definition.listed)
            raise Invalid(f"Agent {new.agent!r} has no tool {name!r}. {hint}")
    return [name for name in definition.listed if new.tools is None or name in new.tools]


async def run_with_key(db: Queryable, principal: str, key: str) -> RunRow | None:
    """Return the run that an idempotency key started, even if it has been erased.

    Args:
        db: The database.
        principal: The name of the key's owner.
        key: The idempotency key.
    """
    where = "principal = $1 and (idempotency_key = $2 or erased_key = name_digest($2))"
    return await select_one(db, RunRow, where, principal, key)


@dataclass(frozen=True)
class Submit:
    """The command with which an application's own Temporal workflow starts a run."""

    __stored_as__ = "Submit"

    principal: str
    request: dict[str, Any]
    """The body of `POST /v1/runs`."""


@dataclass(frozen=True)
class Fetch:
    """The command with which such a workflow reads a run's status and output."""

    __stored_as__ = "Fetch"

    run: str
