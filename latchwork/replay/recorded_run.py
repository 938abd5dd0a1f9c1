"""An exported run as a replay reads it: which steps are still to come, and what was answered."""

import math
from collections import defaultdict, deque
from itertools import groupby, pairwise
from typing import Any

from latchwork.machine.stops import StopReason
from latchwork.replay.entries import TraceEntry, load_entries
from latchwork.replay.values import untag
from latchwork.store.observations import ObservationRow
from latchwork.store.queries.exports import Export

MISSING: Any = object()
"""Returned where the record has no answer, since None is a possible answer."""


class RecordedRun:
    """The recorded run, with a cursor that moves as the replay matches its entries.

    The entries about one call must recur in their order, and so must those about no call. Entries
    about different calls may interleave in any way, so each call has its own queue.

    Args:
        export: The export.
        opening_steps: How many steps were written when the run was accepted. They are not replayed.
    """

    def __init__(self, export: Export, opening_steps: int) -> None:
        self.export = export
        own = [step for step in export.steps if step.run == export.run]
        self.entries = load_entries(own, export.messages, export.approvals)
        self.calls = {call.label: call for call in export.calls if call.run == export.run}
        self.results = {row.message: row.text for row in export.results if row.run == export.run}
        """The whole text of each tool result, by message number. The message may hold less."""
        later, superseded = self.entries[opening_steps:], _superseded(self.entries)
        self.skipped = deque(entry for entry in later if entry.is_incidental or entry in superseded)
        """The entries that are not replayed. What they spent is still charged to the run."""
        skipped = set(self.skipped)
        self._remaining = dict.fromkeys(entry for entry in later if entry not in skipped)
        self._by_call: dict[str | None, deque[TraceEntry]] = defaultdict(deque)
        for entry in self._remaining:
            self._by_call[entry.call].append(entry)
        self._latest: dict[str | None, int] = {}
        self.interventions = _interventions(list(self._remaining))
        """For each entry of an intervention, all the entries that were written together with it."""
        self._observed: dict[tuple[str, str], list[ObservationRow]] = defaultdict(list)
        for row in export.observations:
            self._observed[row.source, row.key].append(row)
        self.assumed: set[str] = set()
        """The hooks that were given their recorded answer because they use `deps`."""
        self.answered_otherwise: set[str] = set()
        """The hooks that have put other words into a request than they did in the record."""
        self.refused_otherwise: set[str] = set()
        """The tools whose hooks have raised `Refused` with another reason than in the record."""

    @property
    def head(self) -> TraceEntry | None:
        """The earliest entry that has not been matched yet, or None at the end."""
        return next(iter(self._remaining), None)

    @property
    def next_work(self) -> TraceEntry | None:
        """The earliest unmatched entry that is not part of an intervention."""
        return next((entry for entry in self._remaining if entry not in self.interventions), None)

    def expected(self, call: str | None) -> TraceEntry | None:
        """Return the next entry that the run itself wrote about a call, if there is one.

        Args:
            call: The call's label, or None for the entries that concern no call.
        """
        return next((each for each in self._by_call[call] if each not in self.interventions), None)

    def expected_number(self, call: str | None) -> float:
        """Return the step number of `expected(call)`, or infinity if there is no such entry.

        Args:
            call: The call's label, or None.
        """
        return expected.number if (expected := self.expected(call)) else math.inf

    def consume(self, call: str | None, *, intervening: bool) -> TraceEntry | None:
        """Mark as matched, and return, the entry that a newly replayed step corresponds to.

        Args:
            call: The label of the call that the replayed step concerns, or None.
            intervening: Whether an intervention wrote the replayed step.
        """
        queue = self._by_call[call]
        entry = next((each for each in queue if (each in self.interventions) == intervening), None)
        if entry:
            queue.remove(entry)
            del self._remaining[entry]
            self._latest[call] = max(entry.number, self._latest.get(call, 0))
        return entry

    def ran_its_body(self, call: str | None) -> bool:
        """Return whether the next entry about a call says how a try of its body ended.

        Args:
            call: The call's label. For None, the answer is False.
        """
        if call is None or (expected := self.expected(call)) is None or not self.calls[call].tries:
            return False
        step = expected.step
        ended = step.seconds is not None or step.status in ("failed", "unknown")
        tried = step.kind in ("tool", "callback") and (ended or "reconciled" in step.detail)
        return tried or (step.kind, step.name) == ("guard", "retry")

    def lost_tries(self, call: str) -> int:
        """Return how many tries of a call left no step, because their worker died.

        Args:
            call: The call's label.
        """
        steps = [entry.step for entry in self.entries if entry.call == call]
        retries = sum((step.kind, step.name) == ("guard", "retry") for step in steps)
        return self.calls[call].tries - retries - any(step.seconds is not None for step in steps)

    def observed(self, source: str, key: str = "") -> list[ObservationRow]:
        """Return the observations of one source and key, oldest first.

        Args:
            source: What answered, such as `start_refund.precondition`.
            key: What it was asked about.
        """
        return self._observed[source, key]

    def values(self, source: str, key: str = "") -> list[Any]:
        """Return the values of `observed(source, key)` as Python objects.

        Args:
            source: What answered.
            key: What it was asked about.
        """
        return [untag(row.value) for row in self.observed(source, key)]

    def answer(self, source: str, key: str, call: str | None) -> Any:
        """Return what the user's code answered at this point of the run, or `MISSING`.

        That is the last answer before the call's next step or, if there is none, the first after.

        Args:
            source: What answered.
            key: What it was asked about.
            call: The label of the call for which it is asked now, or None.
        """
        rows, until = self.observed(source, key), self.expected_number(call)
        if not rows and (recorded := self.calls.get(call or "")):
            # Its key may have come from another run's call, or from an older release.
            rows = self.observed(source, recorded.key or recorded.own_key)
        earlier = [row for row in rows if row.after_step < until] or rows[:1]
        return untag(earlier[-1].value) if earlier else MISSING

    def answer_for_move(self, source: str, key: str) -> Any:
        """Return what a hook last answered before the next move of a model or of code.

        Args:
            source: The hook's name.
            key: What it was asked about.
        """
        moves = (each.number for each in self._by_call[None] if each.step.kind in ("model", "code"))
        until = next(moves, math.inf)
        earlier = [row for row in self.observed(source, key) if row.after_step < until]
        return untag(earlier[-1].value) if earlier else MISSING

    def embedding_failed(self) -> bool:
        """Return whether the embedding model failed on the way to the run's next step."""
        since, until = self._latest.get(None, 0), self.expected_number(None)
        steps = (entry.step for entry in self.entries if since < entry.number < until)
        return any((s.detail.get("stage"), s.status) == ("embedding", "error") for s in steps)

    def outcome(self, call: str) -> Any:
        """Return what the body's current try raised, or details of its result that no step has.

        Args:
            call: The call's label.
        """
        since, until = self._latest.get(call, 0), self.expected_number(call)
        rows = [row for row in self.observed("body", call) if since <= row.after_step < until]
        return untag(rows[0].value) if rows else None


def _superseded(entries: list[TraceEntry]) -> set[TraceEntry]:
    """Return the model replies that the run discarded, such as one that came after its timeout."""
    stopping = next((each.number for each in entries if each.step.status == "stopping"), math.inf)
    # These replies went unused because of the stop that follows them, so they are replayed.
    explained = {
        entry
        for entry, after in pairwise(entries)
        if after.step.name in (StopReason.MODEL_CHANGED, StopReason.FAULT)
    }
    # A halt for changed code also discards the error, or the stage's answer, that led to it.
    discarded = {
        entry
        for entry, after in pairwise(entries)
        if (entry.step.kind, after.step.name) == ("model", StopReason.CODE_CHANGED)
        if entry.step.status == "error"
        or (entry.step.status, entry.step.detail.get("purpose")) == ("answer", "answer")
    }
    return discarded | {
        entry
        for entry in entries
        if entry.step.status == "unused" and "aside" not in entry.step.detail
        if entry.number < stopping and entry not in explained
    }


def _interventions(entries: list[TraceEntry]) -> dict[TraceEntry, list[TraceEntry]]:
    """Group the entries by transaction, and keep the groups that came from outside the run."""
    # The poll that ends a wait may do other work in the same transaction, so each stands alone.
    found = {entry: [entry] for entry in entries if entry.ends_a_wait}
    others = [entry for entry in entries if entry not in found]
    for _, together in groupby(others, key=lambda entry: entry.step.created_at):
        group = list(together)
        if any(entry.is_intervention for entry in group):
            found |= dict.fromkeys(group, group)
    return found
