"""Trials: real runs on a stack that is thrown away, with a case playing every person."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from latchwork.agents.agent import Agent
from latchwork.client import ApiError, Client
from latchwork.embedded import open_stack
from latchwork.evals.cases import Case, Decision
from latchwork.evals.judging import Outcome, judge
from latchwork.evals.trajectory import Trajectory
from latchwork.machine.run import RunStatus
from latchwork.store.rows import new_id
from latchwork.testing.harness import Harness
from latchwork.views import Approval

_POLL_SECONDS = 0.1


@asynccontextmanager
async def throwaway() -> AsyncIterator[Harness]:
    with TemporaryDirectory(prefix="latchwork-eval-") as folder:
        async with (
            open_stack(Path(folder)) as stack,
            Harness.within(stack.database_url, stack.temporal_address) as harness,
        ):
            yield harness


async def run_trials(
    harness: Harness,
    cases: Sequence[Case],
    agents: Mapping[str, Agent],
    *,
    repeat: int = 1,
    concurrency: int = 8,
    on_trial: Callable[[Outcome], None] = lambda _: None,
) -> dict[str, list[Outcome]]:
    """`agents` is the suite's plan. Returns each case's outcomes, by its name."""
    await harness.serve(*dict.fromkeys(agents.values()))
    room = asyncio.Semaphore(concurrency)

    async def attempt(case: Case) -> Outcome:
        async with room:
            caller = await harness.client_for(new_id("eval"), "run", *case.can)
            outcome = await _Trial(harness, caller, case).play(agents[case.name].name)
        on_trial(outcome)
        return outcome

    async with asyncio.TaskGroup() as group:
        tasks = {c.name: [group.create_task(attempt(c)) for _ in range(repeat)] for c in cases}
    return {name: [task.result() for task in trials] for name, trials in tasks.items()}


@dataclass
class _Trial:
    harness: Harness
    caller: Client
    case: Case
    decisions: list[Decision] = field(init=False)
    answered: list[tuple[str, str]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    run: str | None = None

    def __post_init__(self) -> None:
        self.decisions = list(self.case.approvals)

    async def play(self, agent: str) -> Outcome:
        try:
            async with asyncio.timeout(self.case.timeout):
                await self._converse(agent)
        except TimeoutError:
            self.failures.append(f"It did not finish within {self.case.timeout:g} s.")
        except ApiError as error:
            self.failures.append(f"The API refused: {error}")
        if self.run is None:
            return Outcome(status="not started", failures=self.failures)
        for unused in self.decisions:
            about = unused.tool or "a call"
            self.failures.append(f"Nobody was asked to {unused.decision} {about}.")
        done = await Trajectory.read(self.harness.client, self.run)
        if not done.run.status.ended:
            with suppress(ApiError):  # It may just have ended.
                await self.harness.client.cancel(self.run)
        return judge(self.case.expect, _outcome(done, self.failures))

    async def _converse(self, agent: str) -> None:
        case = self.case
        options = case.model_dump(include={"user", "metadata", "region", "untrusted"})
        options |= {"budget": case.budget, "tools": case.offer}
        options |= {"thread": "eval"} if case.before else {}
        for number, said in enumerate([*case.before, case.input]):
            self.run = (await self.caller.start(agent, said, **options)).id
            status = await self._see_through(self.run)
            if number < len(case.before) and status is not RunStatus.SUCCEEDED:
                self.failures.append(f"The run for `before` no. {number + 1} did not succeed.")
                return

    async def _see_through(self, run: str) -> RunStatus:
        """Until it ends, halts, or waits for something that the case does not script."""
        client = self.harness.client
        while (status := (await client.wait(run)).status) is RunStatus.WAITING:
            so_far = await Trajectory.read(client, run)
            family, pending = so_far.family(), await so_far.approvals(client, "pending")
            if await self._decide(pending) or await self._answer(family):
                continue
            if all(self._rests(each, pending) for each in family):
                if self.case.expect.status is not RunStatus.WAITING:
                    self.failures += [f"No decision is scripted for: {a.summary}" for a in pending]
                break
            await asyncio.sleep(_POLL_SECONDS)  # A parent hears a moment later that a child moved.
        return status

    async def _decide(self, pending: Sequence[Approval]) -> bool:
        for approval in pending:
            for decision in self.decisions:
                if decision.tool in (None, approval.tool):
                    self.decisions.remove(decision)
                    await self._carry_out(decision, approval)
                    return True
        return False

    async def _carry_out(self, decision: Decision, approval: Approval) -> None:
        if decision.decision == "reject":
            await self.harness.client.reject(approval.id, decision.reason)
            return
        for _ in range(approval.votes_needed):
            approver = await self.harness.client_for(new_id("approver"), "admin")
            # Under a quorum, an edit replaces the approval with a new one.
            for each in await approver.approvals(run=approval.run):
                if (each.run, each.call) == (approval.run, approval.call):
                    await approver.approve(
                        each.id, arguments=decision.arguments, reason=decision.reason
                    )

    async def _answer(self, family: Sequence[Trajectory]) -> bool:
        questions = [question for each in family for question in self._questions(each)]
        if not questions or len(self.answered) == len(self.case.answers):
            return False
        await self.caller.send(questions[0][0], self.case.answers[len(self.answered)])
        self.answered.append(questions[0])
        return True

    def _questions(self, of: Trajectory) -> list[tuple[str, str]]:
        calls = (c for c in of.run.open_calls if (c.tool, c.status) == ("ask_user", "awaiting"))
        return [(of.run.id, c.call) for c in calls if (of.run.id, c.call) not in self.answered]

    def _rests(self, each: Trajectory, pending: Sequence[Approval]) -> bool:
        if each.run.status is not RunStatus.WAITING:
            return each.run.status is not RunStatus.RUNNING
        waited = [each.children[c.call] for c in each.run.open_calls if c.call in each.children]
        if any(child.run.status.ended for child in waited):
            return False
        asks = any(approval.run == each.run.id for approval in pending)
        blocked = any(call.status == "blocked" for call in each.run.open_calls)
        return bool(waited or asks or blocked or self._questions(each))


def _outcome(done: Trajectory, failures: list[str]) -> Outcome:
    run, usages = done.run, [each.usage for each in done.uncollected()]
    costs = [usage.cost for usage in usages if usage.cost is not None]
    return Outcome(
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
