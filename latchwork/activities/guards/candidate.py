"""Defines `Candidate`, which is the one argument of every call guard."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.agents.tools.proposal import Assessment, Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.call import Effect
from latchwork.store.guards.repeats import CallIdentity, EarlierTry
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction

CheckResult = Assessment | Exception
"""What a tool's own checks found, or the error that they raised."""


@dataclass
class Candidate:
    """A call on one pass through the guards, within one transaction.

    Attributes:
        tx: The run's transaction, under its row lock. `tx.connection` runs queries.
        loaded_run: The run as it was loaded, with this worker's code for it.
        grant: What the run may do at this moment.
        call: The call's row. Changes to it are stored when the transaction commits.
        proposal: The tool, and the validated arguments as `proposal.values`.
        is_starting: The call runs if it passes. Otherwise it is only being cleared to run later.
        verdict: The outcome of the tool's own checks (its precondition, its `when` and `approvers`
            hooks and its rule), once they have run.
        earlier_tries: The calls in doubt that this one may repeat. `follow_earlier_tries` sets it.
    """

    tx: RunTransaction
    loaded_run: LoadedRun
    grant: Grant
    call: CallRow
    proposal: Proposal
    is_starting: bool
    verdict: CheckResult | None = None
    earlier_tries: list[EarlierTry] = field(default_factory=list)

    @property
    def tool(self) -> AnyTool:
        """The tool, as this worker's code declares it."""
        return self.proposal.tool

    @property
    def assessment(self) -> Assessment:
        """The summary, the facts and the rule's answer, for guards after `require_own_checks`."""
        assert isinstance(self.verdict, Assessment)
        return self.verdict

    @property
    def is_mutation(self) -> bool:
        """Whether the call itself changes something.

        A call of a sub-agent does not count, since that agent's own calls meet the guards.
        """
        return self.call.effect is not Effect.READ and not self.call.child

    @property
    def only_pretends(self) -> bool:
        """Whether this is a mutation in a dry run. A sub-agent does run, as a dry run itself."""
        return self.tx.run.dry_run and self.is_mutation

    @property
    def shown_resource(self) -> str | None:
        """The call's resource as a step or a note names it, for whoever may see the run.

        A name that is built from `call.metadata` or `call.deps` can hold what is private.
        """
        is_private = re.search("metadata|deps", self.tool.resource or "")
        return "its resource" if is_private else self.call.resource

    @cached_property
    def identity(self) -> CallIdentity:
        """Everything by which the store recognises an earlier call as the same as this one."""
        call, proposal = self.call, self.proposal
        fingerprints = [call.fingerprint or "", *proposal.legacy_fingerprints(call.tool)]
        return CallIdentity(self.tx.run, call, proposal.legacy_business_keys, fingerprints)
