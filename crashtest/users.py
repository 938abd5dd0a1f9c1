"""The simulated people who start a run, decide its approvals, and resume or cancel it.

They never resend a request after the API has accepted it, and never prod a run that stands still,
since either would hide a request that Latchwork had lost.
"""

import asyncio
import time
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from crashtest.api_client import APPROVERS, OPERATOR, ApiClient
from crashtest.cluster import Cluster
from crashtest.evidence import Action, Evidence, Request
from crashtest.external_system import ExternalSystem
from crashtest.jobs import Job
from crashtest.kinds import TENANTS, TOOLSET
from crashtest.provider import Provider
from crashtest.waiting import STALL_SECONDS, within
from latchwork import Budget, views
from latchwork.names import qualified

WAIT_SECONDS = 4
# What one or two approvers do with an approval at the same moment, and how often (a weight).
_RACES = {
    ("approve",): 4,
    ("approve", "approve"): 4,
    ("approve", "reject"): 2,
    ("approve", "edit"): 2,
    ("reject",): 1,
    ("approve", "cancel"): 1,
}


class SimulatedUsers:
    """The operator and the approvers of one job's run."""

    def __init__(
        self,
        job: Job,
        evidence: Evidence,
        cluster: Cluster,
        api_client: ApiClient,
        external: ExternalSystem,
        provider: Provider,
        people_are_in: asyncio.Event,
    ) -> None:
        """Prepare the users of a job, without starting its run.

        Args:
            job: The plan to follow.
            evidence: Gives the seed, and records the job if its run gets stuck.
            cluster: Tells whether a process is down, which excuses a lack of progress.
            api_client: Sends the users' requests.
            external: Tells whether a call in doubt took effect.
            provider: Tells which turn the run has reached.
            people_are_in: Approvals are decided only while this is set.
        """
        self._people_are_in = people_are_in
        self._job, self._evidence, self._cluster = job, evidence, cluster
        self._api_client, self._external, self._provider = api_client, external, provider
        self._random = Random(f"{evidence.seed} {job.name} people")
        self._moved_at = time.time()
        self.run: views.Run | None = None
        """The run as the API last reported it."""
        self.in_flight = False
        """Whether the run's start was accepted and, as far as is known, it is still running."""

    async def see_through(self) -> None:
        """Start the run and act on it, until it needs nothing more or stops making progress."""
        following = asyncio.create_task(self._follow())
        try:
            while not (await asyncio.wait([following], timeout=1))[0]:
                quiet_since = max(self._moved_at, self._cluster.all_up_since())
                if time.time() - quiet_since > STALL_SECONDS:
                    return self._evidence.given_up.append(self._job.name)
            return following.result()
        finally:
            following.cancel()

    async def _follow(self) -> None:
        started = await self._post_copies("start", "", self._start_body())
        if not started.accepted:
            return
        await self._trespass(started.subject)
        cancelling = asyncio.create_task(self._cancel_when_due(started.subject))
        try:
            while (run := await self._poll(started.subject)) and await self._unblock(run):
                if run.status != "running":
                    await asyncio.sleep(0.3)
        finally:
            cancelling.cancel()

    def _start_body(self) -> dict[str, Any]:
        job = self._job
        body: dict[str, Any] = {"metadata": {"job": job.name}}
        if job.agent == TOOLSET:
            [call] = job.calls
            return body | {"tool": call.tool, "arguments": call.arguments, "thread": job.name}
        if job.starts_in:
            body["start_at"] = (datetime.now(UTC) + timedelta(seconds=job.starts_in)).isoformat()
        return body | {"agent": job.agent, "input": job.name, "budget": job.budget}

    async def _trespass(self, run_id: str) -> None:
        """Have the other tenant's admin try to cancel the run."""
        if self._job.tenant in TENANTS:
            [stranger] = (qualified(OPERATOR, it) for it in TENANTS if it != self._job.tenant)
            await self._api_client.post(Request(self._job.name, "trespass", run_id, stranger, {}))

    async def _poll(self, run_id: str) -> views.Run | None:
        self.in_flight = self.run is None or self.run.status == "running"
        found = await self._api_client.get(f"runs/{run_id}", wait=WAIT_SECONDS)
        before, self.run = self.run, found and views.Run(**found)
        self.in_flight = self.run is not None and self.run.status == "running"
        if self.run and (before is None or self.run.usage.steps > before.usage.steps):
            self._moved_at = time.time()
        return self.run

    async def _unblock(self, run: views.Run) -> bool:
        """Do whatever the run is waiting for. Return False if it will need nothing more."""
        # In the storm, users report an outcome without waiting for the halt, so that the two race.
        if any(map(_in_doubt, run.open_calls)) and (self._job.chaotic or run.status != "running"):
            await self._resolve(run)
        elif run.status == "halted" and run.stop and run.stop.reason == "budget":
            return await self._handle_ceiling(run)
        elif run.status == "halted":
            await self._post_copies("resume", run.id, {})
        elif any(call.status == "awaiting" for call in run.open_calls):
            for pending in await self._api_client.items("approvals", run=run.id, status="pending"):
                await self._decide(views.Approval(**pending))
        return not run.status.ended or any(map(_in_doubt, run.open_calls))

    async def _resolve(self, run: views.Run) -> None:
        """Report the outcomes of the calls in doubt, as a careful operator would.

        That means asking the external system, and only once none of the calls is still executing.
        """
        external = self._external
        doubts = {
            call.call: qualified(call.arguments["ref"], run.tenant)
            for call in run.open_calls
            if _in_doubt(call)
        }
        if any(each.ref in doubts.values() for each in external.under_way()):
            return
        outcomes = {
            label: {"happened": bool(external.receipt(ref))} for label, ref in doubts.items()
        }
        await self._post_copies("resume", run.id, {"outcomes": outcomes})

    async def _handle_ceiling(self, run: views.Run) -> bool:
        if self._job.at_ceiling == "raise":
            usual = Budget().model_dump(include=set(self._job.budget))
            await self._post_copies("resume", run.id, {"budget": usual})
        elif self._job.at_ceiling == "cancel":
            await self._post_copies("cancel", run.id, {})
        return self._job.at_ceiling != "leave"

    async def _decide(self, approval: views.Approval) -> None:
        await self._people_are_in.wait()
        race: tuple[str, ...] = ("approve",)
        if self._job.chaotic:
            await asyncio.sleep(self._random.uniform(0, 1))
            [race] = self._random.choices(list(_RACES), list(_RACES.values()))
        moves = [self._move(approval, *each) for each in zip(race, APPROVERS, strict=False)]
        await asyncio.gather(*self._random.sample(moves, len(moves)))

    def _move(self, approval: views.Approval, move: str, name: str) -> Awaitable[Request]:
        # Never cancel a run that is to be left at its ceiling. A paused API could carry out the
        # cancel after the users have left the run.
        if move == "cancel" and self._job.at_ceiling != "leave":
            return self._post("cancel", approval.run, {})
        shown = approval.arguments
        body = {"arguments": shown | {"amount": shown["amount"] + 100}} if move == "edit" else {}
        action: Action = "reject" if move == "reject" else "approve"
        return self._post(action, approval.id, body, name, shown)

    async def _cancel_when_due(self, run_id: str) -> None:
        if (turn := self._job.cancel_in_turn) is not None:
            turns = self._provider.turns
            await within(float("inf"), lambda: turns.get(self._job.name, -1) >= turn)
            await asyncio.sleep(self._random.uniform(0, 0.8))
            await self._post_copies("cancel", run_id, {})

    async def _post_copies(self, action: Action, subject: str, body: dict[str, Any]) -> Request:
        """Send a request. In the storm, send up to three copies at once, spread over both APIs."""
        copies = self._random.randint(1, 3) if self._job.chaotic else 1
        sent = await asyncio.gather(*(self._post(action, subject, body) for _ in range(copies)))
        return sent[0]

    def _post(
        self,
        action: Action,
        subject: str,
        body: dict[str, Any],
        principal: str = OPERATOR,
        shown: dict[str, Any] | None = None,
    ) -> Awaitable[Request]:
        sender = qualified(principal, self._job.tenant)
        request = Request(self._job.name, action, subject, sender, body, shown=shown)
        return self._api_client.post(request)


def _in_doubt(call: views.OpenCall) -> bool:
    return call.status == "unknown" and call.effect == "irreversible"
