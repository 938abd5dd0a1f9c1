"""Runs trials. Each is a real run, in which the case plays every approver and the user."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from latchwork.agents.agent import Agent
from latchwork.client import ApiError, Client
from latchwork.embedded import open_stack
from latchwork.evals.cases import CaseDecision, EvalCase
from latchwork.evals.judging import TrialResult, judge
from latchwork.evals.trajectory import Trajectory
from latchwork.machine.run import RunStatus
from latchwork.store.rows import new_id
from latchwork.testing.harness import Harness
from latchwork.views import Approval

_POLL_SECONDS = 0.1


@asynccontextmanager
async def temporary_harness() -> AsyncIterator[Harness]:
    """Yield a harness on a new Temporal and Postgres, whose data is deleted afterwards."""
    with TemporaryDirectory(prefix="latchwork-eval-") as folder:
        async with (
            open_stack(Path(folder)) as stack,
            Harness.within(stack.database_url, stack.temporal_address) as harness,
        ):
            yield harness


async def run_trials(
    harness: Harness,
    cases: Sequence[EvalCase],
    agents: Mapping[str, Agent],
    *,
    repeat: int = 1,
    concurrency: int = 8,
    on_trial: Callable[[TrialResult], None] = lambda _: None,
) -> dict[str, list[TrialResult]]:
    """Run and judge every case.

    Args:
        harness: Where the agents are served.
        cases: The cases to run.
        agents: The agent for each case by the case's name, as `plan` returns them.
        repeat: The number of trials of each case.
        concurrency: How many trials may run at a time.
        on_trial: Called with each trial's result as soon as it is known.

    Returns:
        The results of each case's trials, by the case's name.
    """
    await harness.serve(*dict.fromkeys(agents.values()))
    slots = asyncio.Semaphore(concurrency)

    async def attempt(case: EvalCase) -> TrialResult:
        async with slots:
            caller = await harness.client_for(new_id("eval"), "run", *case.can)
            trial = _CaseTrial(harness, caller, case, list(case.approvals))
            outcome = await trial.play(agents[case.name].name)
        on_trial(outcome)
        return outcome

    async with asyncio.TaskGroup() as group:
        tasks = {c.name: [group.create_task(attempt(c)) for _ in range(repeat)] for c in cases}
    return {name: [task.result() for task in trials] for name, trials in tasks.items()}


@dataclass
class _CaseTrial:
    """One trial in progress.

    Attributes:
        harness: Where the agent is served. Its client is an admin's.
        caller: The client of this trial's own principal.
        case: The case.
        decisions: The case's decisions that have not been used yet.
        answered: The run id and call label of each question that has been answered.
        failures: What has gone wrong so far.
        run: The id of the latest run.
    """

    harness: Harness
    caller: Client
    case: EvalCase
    decisions: list[CaseDecision]
    answered: list[tuple[str, str]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    run: str | None = None

    async def play(self, agent: str) -> TrialResult:
        """Run the case with the agent of this name, and return the judged result."""
        try:
            async with asyncio.timeout(self.case.timeout):
                await self._run_inputs(agent)
        except TimeoutError:
            self.failures.append(f"It did not finish within {self.case.timeout:g} s.")
        except ApiError as error:
            self.failures.append(f"The API refused: {error}")
        if self.run is None:
            return TrialResult(status="not started", failures=self.failures)
        for unused in self.decisions:
            about = unused.tool or "a call"
            self.failures.append(f"Nobody was asked to {unused.decision} {about}.")
        done = await Trajectory.read(self.harness.client, self.run)
        if not done.run.status.ended:
            with suppress(ApiError):  # It may just have ended.
                await self.harness.client.cancel(self.run)
        return judge(self.case.expect, _outcome(done, self.failures))

    async def _run_inputs(self, agent: str) -> None:
        case = self.case
        options = case.model_dump(include={"user", "metadata", "region", "untrusted"})
        options |= {"budget": case.budget, "tools": case.offer}
        options |= {"thread": "eval"} if case.before else {}
        for number, said in enumerate([*case.before, case.input]):
            self.run = (await self.caller.start(agent, said, **options)).id
            status = await self._drive(self.run)
            if number < len(case.before) and status is not RunStatus.SUCCEEDED:
                self.failures.append(f"The run for `before` no. {number + 1} did not succeed.")
                return

    async def _drive(self, run: str) -> RunStatus:
        """Decide and answer until the run ends, halts, or waits for something the case lacks."""
        client = self.harness.client
        while (status := (await client.wait(run)).status) is RunStatus.WAITING:
            so_far = await Trajectory.read(client, run)
            family, pending = so_far.family(), await so_far.approvals(client, "pending")
            if await self._decide(pending) or await self._answer(family):
                continue
            if all(self._is_stuck(each, pending) for each in family):
                if self.case.expect.status is not RunStatus.WAITING:
                    self.failures += [f"No decision is scripted for: {a.summary}" for a in pending]
                break
            await asyncio.sleep(_POLL_SECONDS)  # A parent learns of a child's progress late.
        return status

    async def _decide(self, pending: Sequence[Approval]) -> bool:
        """Decide the first approval that the case has a decision for, and return whether it did."""
        for approval in pending:
            for decision in self.decisions:
                if decision.tool in (None, approval.tool):
                    self.decisions.remove(decision)
                    await self._carry_out(decision, approval)
                    return True
        return False

    async def _carry_out(self, decision: CaseDecision, approval: Approval) -> None:
        if decision.decision == "reject":
            await self.harness.client.reject(approval.id, decision.reason)
            return
        edit = decision.arguments
        for _ in range(approval.votes_needed):
            approver = await self.harness.client_for(new_id("approver"), "admin")
            # Under a quorum, an edit replaces the approval with a new one.
            for each in await approver.approvals(run=approval.run):
                if (each.run, each.call) == (approval.run, approval.call):
                    await approver.approve(each.id, arguments=edit, reason=decision.reason)

    async def _answer(self, family: Sequence[Trajectory]) -> bool:
        """Answer the first open question if an answer is left, and return whether it did."""
        questions = [question for each in family for question in self._questions(each)]
        if not questions or len(self.answered) == len(self.case.answers):
            return False
        run, question = questions[0]
        await self.caller.send(run, self.case.answers[len(self.answered)], question=question)
        self.answered.append(questions[0])
        return True

    def _questions(self, of: Trajectory) -> list[tuple[str, str]]:
        asked = ((of.run.id, question.id) for question in of.run.questions)
        return [each for each in asked if each not in self.answered]

    def _is_stuck(self, each: Trajectory, pending: Sequence[Approval]) -> bool:
        """Return whether a run will stay as it is until a person or one of its children acts."""
        if each.run.status is not RunStatus.WAITING:
            return each.run.status is not RunStatus.RUNNING
        waited = [each.children[c.call] for c in each.run.open_calls if c.call in each.children]
        if any(child.run.status.ended for child in waited):
            return False
        asks = any(approval.run == each.run.id for approval in pending)
        blocked = any(call.status in ("blocked", "pending") for call in each.run.open_calls)
        return bool(waited or asks or blocked or self._questions(each))


def _outcome(done: Trajectory, failures: list[str]) -> TrialResult:
    run, usages = done.run, [each.usage for each in done.uncollected()]
    costs = [usage.cost for usage in usages if usage.cost is not None]
    return TrialResult(
        status=run.status,
        reason=run.stop.reason if run.stop else None,
        detail=run.stop.detail if run.stop else None,
        output=run.output,
        calls=done.calls(),
        turns=sum(usage.steps for usage in usages),
        tokens=sum(usage.tokens for usage in usages),
        cost=sum(costs) if len(costs) == len(usages) else None,
        seconds=run.usage.seconds,
        failures=failures,
    )
