"""Epochs: stretches of a conversation in which every request extends the one before.

A provider caches the prefix of a request, and may accept its model's earlier reasoning back only
after the very same prefix. So within an epoch the model, the instructions, the tools and the
earlier messages stay byte for byte the same. Any change to them starts a new epoch, which is stored
as a row, with a step that gives the reason.

An epoch's row and the transcript are also all that it takes to rebuild a request, so a request
need not be stored whole.
"""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from latchwork.activities.context import assembly, documents, withholding
from latchwork.activities.context.menu import Menu, Offer
from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.agents.hooks import recorder
from latchwork.gateway import Model
from latchwork.store import definitions, transcripts
from latchwork.store.db.unit import select
from latchwork.store.rows import EpochRow, RunRow, new_id
from latchwork.store.transaction import RunTransaction
from latchwork.text import as_text, digest
from latchwork.transcript import Message, ToolSpec


@dataclass(frozen=True)
class Epoch:
    """An epoch's row, with everything else that its next request is made from.

    Attributes:
        row: The row. During a trial, its `withheld` includes what the trial leaves out.
        specs: The tools that are declared to the model.
        since: The transcript from the epoch's `first_message` on.
        reason: Why a new epoch starts with this request. It is None if the row is already stored.
        instructed: Whether the row holds this run's instructions, and not an earlier run's or none.
        pages: The number of pages of each visible PDF, by `sha256`, once they have been counted.
        unreadable: The names of the PDFs that this epoch is the first to withhold.
    """

    row: EpochRow
    specs: list[ToolSpec]
    since: list[Message]
    reason: str | None = None
    instructed: bool = True
    pages: dict[str, int] = field(default_factory=dict)
    unreadable: str = ""

    @property
    def visible(self) -> dict[int, Message]:
        """The messages that the epoch shows, by number."""
        return assembly.visible_messages(self.row, self.since)

    @property
    def messages(self) -> list[Message]:
        """The messages of the next request in order, including any summary of older turns."""
        return assembly.assemble(self.row, self.since)

    def begin(self, tx: RunTransaction, **detail: Any) -> None:
        """Make this the run's epoch, and store it if it is new.

        Args:
            tx: The run's transaction.
            detail: More details for the step that records a new epoch.
        """
        run = tx.run
        run.instructed = self.instructed
        if self.reason:
            # What a trial leaves out is stored only once the provider has answered the trial.
            trial = run.trials[-1] if run.trials else []
            row = replace(self.row, withheld=[at for at in self.row.withheld if at not in trial])
            run.epoch, run.sent_bytes, run.sent_tokens = tx.add(row).id, 0, None
            tx.step("epoch", self.row.model, f"A new epoch: {self.reason}.", **detail)
        if self.unreadable:
            text = f"Withheld from the model, as its pages cannot be counted: {self.unreadable}."
            tx.step("guard", "withheld", text)

    def followed_by(self, loaded_run: LoadedRun, reason: str, **changes: Any) -> "Epoch":
        """Return a new epoch that follows this one. It is not stored until `begin` is called.

        Args:
            loaded_run: The run.
            reason: Why it starts, as a phrase for people.
            changes: The columns in which its row differs from this one's.
        """
        run = loaded_run.run
        changes |= {"id": new_id("epoch"), "run": run.id, "first_native": run.next_message}
        return replace(self, row=replace(self.row, **changes), reason=reason)


async def current_epoch(loaded_run: LoadedRun) -> Epoch:
    """Return the run's epoch, with any trial applied. It is blank before a thread's first request.

    Args:
        loaded_run: The run.
    """
    run, pool = loaded_run.run, loaded_run.attempt.pool
    row, since = await loaded_run.attempt.runtime.transcripts.in_epoch(pool, run)
    row = row or _blank(run)
    if run.trials:
        row = assembly.with_trial(row, run.trials[-1], run.next_message)
    return Epoch(row, await definitions.specs(pool, row.tools), since, instructed=run.instructed)


async def stored_epoch(tx: RunTransaction) -> Epoch:
    """Return the run's epoch as it is stored, with no trial applied and without its tool specs.

    Args:
        tx: The run's transaction.
    """
    run, db = tx.run, tx.connection
    [row] = await select(db, EpochRow, "id = $1", run.epoch) if run.epoch else [_blank(run)]
    since = await transcripts.read(db, run.id, row.first_message, run.next_message)
    return Epoch(row, [], since, instructed=run.instructed)


async def next_epoch(loaded_run: LoadedRun, current: Epoch, model: Model, menu: Menu) -> Epoch:
    """Return the epoch for the next request: the current one, unless its prefix has to change.

    Args:
        loaded_run: The run.
        current: Its epoch so far.
        model: The model that the request goes to.
        menu: The tools for the turn.
    """
    run, row, visible = loaded_run.run, current.row, current.visible
    # A model that can be told which of its tools to use keeps them all, so its prefix lasts longer.
    declared = menu.declared if model.narrows else menu.offered
    specs = [offer.tool.spec for offer in declared.values()]
    instructions = await instructions_of(loaded_run, row)
    rules = loaded_run.pinned.redact
    redaction = digest([rules.model_dump(), run.salt]) if rules else ""
    discarded = [n for n in run.discarded if n in visible and n not in row.hidden]
    crowded = documents.crowded_out(loaded_run, visible)
    reclassed = await _tools_with_new_effect(loaded_run, row, declared)
    reasons = {
        "the conversation begins": not row.id,
        f"the model changed to {model.label}": row.model != model.label,
        "the instructions changed": row.instructions != instructions,
        "the rules of redaction changed": row.redaction != redaction,
        "the model discarded a result": discarded,
        "older documents made room for newer ones": crowded,
        _tool_changes(current.specs, specs): current.specs != specs,
        f"the effect class changed ({', '.join(reclassed)})": reclassed,
    }
    epoch = replace(current, instructed=True, specs=specs)
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        withheld = row.withheld
        thinking = (message.native for message in visible.values() if message.native)
        if row.redaction != redaction and not all(it.prefix_bound for it in thinking):
            # Reasoning cannot be redacted, and may hold values that the new rules hide.
            withheld = [*withheld, withholding.THINKING]
        epoch = epoch.followed_by(
            loaded_run,
            reason,
            model=model.label,
            instructions=instructions,
            redaction=redaction,
            withheld=withheld,
            tools={name: offer.definition for name, offer in declared.items()},
            hidden=sorted({*(n for n in row.hidden if n in visible), *discarded, *crowded}),
        )
    return await with_pages_counted(loaded_run, epoch)


async def with_pages_counted(loaded_run: LoadedRun, epoch: Epoch) -> Epoch:
    """Return an epoch with the pages of its PDFs counted, which is how their cost is estimated.

    A PDF whose pages cannot be counted could cost anything, so a new epoch withholds it.

    Args:
        loaded_run: The run.
        epoch: The epoch of its next request.
    """
    attempt, visible = loaded_run.attempt, epoch.visible
    files = withholding.files_in(visible)
    pdfs = {at: file for at, file in files.items() if file.media_type == "application/pdf"}
    if not pdfs:
        return epoch
    distinct = {pdf.sha256: pdf for pdf in pdfs.values()}
    counting = asyncio.gather(*map(attempt.runtime.pages.count, distinct.values()))
    pages = dict(zip(distinct, await attempt.unless_cancelled(counting), strict=True))
    recorder.note("pages", "", pages)
    if places := [at for at, pdf in pdfs.items() if not pages[pdf.sha256]]:
        reason = epoch.reason or "content was withheld"
        epoch = epoch.followed_by(loaded_run, reason, withheld=[*epoch.row.withheld, *places])
        epoch = replace(epoch, unreadable=withholding.describe(places, visible))
    return replace(epoch, pages=pages)


async def instructions_of(loaded_run: LoadedRun, current: EpochRow) -> str:
    """Return the run's instructions, with the schema of its answer if it has one.

    If the instructions come from a hook, the hook is called until the run has sent its first
    request. From then on the run keeps what it sent.

    Args:
        loaded_run: The run.
        current: Its epoch, which it may have inherited from an earlier run.
    """
    written = loaded_run.pinned.instructions
    if written is None and loaded_run.run.instructed:
        return current.instructions
    if written is None:
        from_hook = await loaded_run.hook("instructions")
        written = as_text(from_hook or loaded_run.agent.instructions or "")
    if schema := loaded_run.pinned.output:
        rule = f"Your final answer must be only JSON that fits this schema: {as_text(schema)}"
        return f"{written}\n\n{rule}".lstrip()
    return written


def _blank(run: RunRow) -> EpochRow:
    return EpochRow(id="", run=run.id, model="", instructions="", tools={}, first_native=0)


async def _tools_with_new_effect(
    loaded_run: LoadedRun, current: EpochRow, declared: dict[str, Offer]
) -> list[str]:
    """Return the tools whose effect class has changed, which their specs do not show."""
    pool = loaded_run.attempt.pool
    return [
        name
        for name, pin in current.tools.items()
        if name in declared
        and (await definitions.get(pool, pin)).tools[name].effect is not declared[name].tool.effect
    ]


def _tool_changes(before: list[ToolSpec], now: list[ToolSpec]) -> str:
    """Say which tools differ between two requests, or return "" if none does."""
    if before == now:
        return ""
    differing = [spec.name for spec in (*before, *now) if spec not in before or spec not in now]
    return f"the tools changed ({', '.join(dict.fromkeys(differing)) or 'their order'})"
