"""The people, who start the jobs and attend to them, and the bank when it calls back.

They call the same functions of the store as the API's routes, and repeat a request whose answer was
lost. They tell the truth about what has happened so far, but they hurry, repeat themselves, change
their minds and try what they may not do.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from functools import partial
from typing import Any

from latchwork import Budget, views
from latchwork.machine.call import CallStatus
from latchwork.machine.commands import Poll
from latchwork.machine.events import CallMoved
from latchwork.store import tenant_admin
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import UNREACHABLE
from latchwork.store.errors import RequestError
from latchwork.store.queries import listings
from latchwork.store.queries.search import RunSearch
from latchwork.store.rows import ApprovalStatus
from latchwork.store.runs import approvals, callbacks, starting, steering
from simulation.app import AGENT, CALLBACK_TIMEOUT, Bank
from simulation.deployment import Api, Deployment
from simulation.jobs import TENANTS, Job
from simulation.ledger import Execution, Request
from simulation.process import EPOCH
from simulation.temporal import Temporal

PERMISSIONS = {
    "clerk": ["run", "approve"],
    "ann": ["approve"],
    "bob": ["approve"],
    "eve": ["run"],
    "bank": ["latchwork:callback"],
    "boss": ["admin"],
}
"""The people of every tenant. The clerk starts the runs, and so may not approve their calls."""
APPROVERS = ("ann", "bob", "boss")
_ASK_WORKER_SECONDS = 20

Work = Callable[[Api, Principal], Awaitable[Any]]


class People:
    """Plays everyone outside the deployment, for one seed.

    Args:
        temporal: Tells them when a run needs someone, as a webhook would.
        deployment: Has the API.
        bank: The bank.
    """

    def __init__(self, temporal: Temporal, deployment: Deployment, bank: Bank) -> None:
        self._deployment, self._bank = deployment, bank
        self._scheduler, self._ledger = temporal.scheduler, temporal.ledger
        self._random, self._chance = self._scheduler.random, self._scheduler.chance
        self._jobs: dict[str, Job] = {}
        self._seen_approvals: set[str] = set()
        temporal.on_result = self._notice
        bank.on_pending = lambda *wire: self._spawn(self._call_back(*wire))
        self._spawn(self._begin())

    async def _begin(self) -> None:
        jobs = [job for job in self._ledger.jobs if not job.parent]
        for job in jobs:
            if job.cap:
                await self._set_cap(job, job.cap)
        for job in jobs:
            self._spawn(self._start(job))

    async def _start(self, job: Job) -> None:
        await self._hesitate(0.3)
        delay = timedelta(seconds=self._scheduler.clock.now + 60) if self._chance(0.03) else None
        new = starting.NewRun(
            agent=AGENT,
            input=job.name,
            tools=job.tools,
            budget=Budget(**job.budget),
            start_at=EPOCH + delay if delay else None,
        )

        async def start(api: Api, clerk: Principal) -> str:
            run, _ = await starting.start(api.database, clerk, new, job.name)
            api.dispatcher.deliver_soon(run)
            return run

        if self._chance(0.15):
            self._spawn(self._ask("start", "clerk", job, None, start))
        run = await self._ask("start", "clerk", job, None, start)
        if self._chance(0.15):
            self._spawn(self._intrude(job, run))
        if self._chance(0.1):
            await self._hesitate(1)
            await self._cancel(job, run)

    def _notice(self, run: str, command: Any, result: Any) -> None:
        if isinstance(result, CallMoved) and result.status is CallStatus.AWAITING:
            self._spawn(self._read_approvals(run))
        has_halted = isinstance(command, Poll) and command.halt and result.parked
        if has_halted or (command is None and result != "succeeded"):
            self._spawn(self._attend(run))

    async def _read_approvals(self, run: str) -> None:
        job, wanted = await self._job_of(run), {"status": "pending", "run": run}

        async def read(api: Api, reader: Principal) -> Any:
            return await listings.approvals(api.database.pool, reader, wanted, None, 20)

        for approval in (await self._ask("read", "ann", job, run, read)).items:
            if approval.id not in self._seen_approvals:
                self._seen_approvals.add(approval.id)
                self._spawn(self._consider(await self._job_of(approval.run), approval))

    async def _consider(self, job: Job, approval: views.Approval) -> None:
        """Decide an approval: soon, late, at the moment at which it expires, or never."""
        if self._chance(0.1):
            left = (approval.expires_at - self._scheduler.clock.date).total_seconds()
            await asyncio.sleep(left + self._random.uniform(-0.04, 0.005))
        elif self._chance(0.02):
            return
        else:
            await self._hesitate(0.7)
        await self._vote(job, approval)

    async def _vote(self, job: Job, approval: views.Approval) -> None:
        """Approve, edit or reject, while others try to as well."""
        decide, chance = partial(self._decide, job, approval), self._chance
        if chance(0.2):
            await decide("approve", self._random.choice(["clerk", "eve"]))
        if chance(0.05):
            await decide("approve", "boss", tenant=self._another_tenant(job))
        if chance(0.1):
            self._spawn(self._move_money(job.tenant, approval.arguments["account"]))
        if chance(0.15):
            self._spawn(decide("reject", "bob", hesitates=True))
        if chance(0.08):
            await decide("reject", "ann")
            return
        edited = approval.arguments | {"amount": self._random.randint(10, 99)}
        await decide("approve", "ann", edited if chance(0.15) else None)
        if chance(0.15):  # This races with the start of the call.
            self._spawn(self._cancel(job, approval.run, after=self._random.uniform(0, 0.06)))
        if approval.votes_needed > 1 or chance(0.1):
            if chance(0.3):
                await decide("approve", "ann")
            await decide("approve", "bob", hesitates=True)

    async def _decide(
        self,
        job: Job,
        approval: views.Approval,
        action: str,
        by: str,
        edited: dict[str, Any] | None = None,
        tenant: str | None = None,
        hesitates: bool = False,
    ) -> None:
        verdict = ApprovalStatus.APPROVED if action == "approve" else ApprovalStatus.REJECTED

        async def decide(api: Api, person: Principal) -> None:
            if edited:
                ask = partial(api.dispatcher.ask_worker, seconds=_ASK_WORKER_SECONDS)
                await approvals.check_edit(api.database, person, approval.id, edited, ask)
            api.dispatcher.deliver_soon(
                await approvals.decide(api.database, person, approval.id, verdict, arguments=edited)
            )

        if hesitates:
            await self._hesitate(1)
        shown = {"approval": approval, "arguments": edited or approval.arguments}
        await self._ask(action, by, job, approval.run, decide, tenant, **shown)

    async def _move_money(self, tenant: str, account: str) -> None:
        await self._hesitate(0.5)
        self._bank.balances[tenant, account] += self._random.choice([-200, 10])

    async def _attend(self, run: str) -> None:
        """Give the outcomes of a stopped run's calls, and resume or cancel it if it is halted."""
        job = await self._job_of(run)
        await self._hesitate(0.7)
        while True:
            view = await self._ask("read", "boss", job, run, partial(_read_run, run))
            in_doubt = [call.call for call in view.open_calls if call.status == "unknown"]
            reason = view.stop.reason if view.status == "halted" else None
            if reason and self._chance(0.2):
                return await self._cancel(job, run)
            if in_doubt and (reason == "unknown_outcome" or view.status.ended):
                await self._settle(job, run, in_doubt)
            elif reason == "budget" and not job.parent:
                await self._raise_budget(job, view)
            elif reason == "spend_cap":
                await self._set_cap(job, None)
                await self._resume(job, run, None, {})
            elif reason in ("budget", "stuck"):
                return await self._cancel(job, run)
            elif reason and reason != "unknown_outcome":
                self._ledger.unexplained.append(f"{job} halted: {view.stop}")
                return await self._cancel(job, run)
            elif reason:  # A late result has come while the halt was being recorded.
                await self._resume(job, run, None, {})
            else:
                return None

    async def _settle(self, job: Job, run: str, labels: list[str]) -> None:
        happened = {
            f"{each.place[1]}.{each.place[2]}"
            for each in self._ledger.executions
            if each.place[0] == run and each.effect_at
        }
        await self._resume(job, run, None, {label: label in happened for label in labels})

    async def _raise_budget(self, job: Job, view: views.Run) -> None:
        raised: dict[str, Any] = {"seconds": 1800} | {
            name: getattr(view.budget, name) + more
            for name, more in {"steps": 1, "tool_calls": 1, "tokens": 3000, "cost": 0.03}.items()
        }
        in_doubt = [call.call for call in view.open_calls if call.status == "unknown"]
        if not await self._resume(job, view.id, raised, {}) and in_doubt:
            await self._settle(job, view.id, in_doubt)

    async def _resume(
        self, job: Job, run: str, ceilings: dict[str, Any] | None, outcomes: dict[str, bool]
    ) -> bool:
        budget = Budget(**ceilings) if ceilings else None
        given = {label: steering.GivenOutcome(happened=it) for label, it in outcomes.items()}

        async def resume(api: Api, person: Principal) -> bool:
            woken = await steering.resume(api.database, person, run, budget, given)
            api.dispatcher.deliver_soon(*woken)
            return True

        action = "settle" if outcomes else "resume"
        asked = self._ask(action, "boss", job, run, resume, ceilings=ceilings, outcomes=outcomes)
        return bool(await asked)

    async def _cancel(
        self, job: Job, run: str, tenant: str | None = None, after: float = 0
    ) -> None:
        async def cancel(api: Api, person: Principal) -> None:
            await steering.cancel(api.database, person, run)
            api.dispatcher.deliver_soon(run)

        await asyncio.sleep(after)
        await self._ask("cancel", "boss" if tenant else "clerk", job, run, cancel, tenant)

    async def _set_cap(self, job: Job, cap: float | None) -> None:
        async def set_cap(api: Api, admin: Principal) -> None:
            caps = tenant_admin.TenantCaps.model_validate({"daily_cap": cap})
            await tenant_admin.set_caps(api.database, admin, job.tenant, caps)

        await self._ask("cap", "boss", job, None, set_cap, TENANTS[0], cap=cap)

    async def _call_back(self, wire: Execution, name: str, receipt: str | None) -> None:
        """Report on a wire: before its tool has returned, in time, too late, twice or never."""
        said = {"data": receipt} if receipt else {"error": "The wire bounced."}
        callback = callbacks.Callback.model_validate({"name": name} | said)

        async def send(api: Api, bank: Principal) -> views.CallbackReceipt:
            ask = partial(api.dispatcher.ask_worker, seconds=_ASK_WORKER_SECONDS)
            answer = await callbacks.send(api.database, bank, callback, ask, name)
            api.dispatcher.deliver_soon(*dict.fromkeys(call.run for call in answer.calls))
            return answer

        if self._chance(0.15):
            await asyncio.sleep(CALLBACK_TIMEOUT)
        for _ in range(self._random.choice([0, 1, 1, 1, 1, 1, 2])):
            await self._hesitate(0.7)
            await self._ask("call back", "bank", wire.job, wire.place[0], send, place=wire.place)

    async def _intrude(self, job: Job, run: str) -> None:
        """Try to see or cancel a run as the admin of another tenant."""

        async def search(api: Api, reader: Principal) -> Any:
            return await listings.runs(api.database.pool, reader, RunSearch(), None, 20)

        tenant = self._another_tenant(job)
        await self._hesitate(1)
        if self._chance(0.4):
            await self._cancel(job, run, tenant)
        elif self._chance(0.5):
            await self._ask("read", "boss", job, run, partial(_read_run, run), tenant)
        else:
            await self._ask("list", "boss", job, None, search, tenant)

    async def _ask(
        self,
        action: str,
        by: str,
        job: Job,
        run: str | None,
        work: Work,
        tenant: str | None = None,
        **detail: Any,
    ) -> Any:
        """Send a request until it is answered, and return its result, or None if it is refused."""
        scheduler, tenant = self._scheduler, tenant or job.tenant
        person = Principal(by, PERMISSIONS[by], tenant=tenant)
        while True:
            request = Request(action, by, tenant, job, run, scheduler.clock.now, detail)
            self._ledger.requests.append(request)
            scheduler.note(scheduler.outside, f"{person.id} asks to {action} for {job}")
            try:
                request.result = await self._deployment.request(tenant, lambda it: work(it, person))
                request.answer = "accepted"
            except UNREACHABLE:
                await self._hesitate(0.5)
                continue
            except RequestError as error:
                request.answer = "refused"
                scheduler.note(scheduler.outside, f"{person.id} is told: {error}")
            request.answered_at = scheduler.clock.now
            return request.result

    async def _job_of(self, run: str) -> Job:
        """Return a run's job. A run that has not reached the model yet is looked up."""
        for request in self._ledger.model_requests:
            self._jobs[request.run] = request.job
        for job in self._ledger.jobs:
            if run not in self._jobs:
                view = await self._ask("read", "boss", job, None, partial(_read_run, run))
                if view:
                    [self._jobs[run]] = [it for it in self._ledger.jobs if it.name == view.input]
        return self._jobs[run]

    def _another_tenant(self, job: Job) -> str:
        # The default tenant's admin is left out, who is the admin of all tenants.
        return self._random.choice([tenant for tenant in TENANTS[1:] if tenant != job.tenant])

    async def _hesitate(self, probability: float) -> None:
        """Perhaps wait: mostly for about as long as an activity takes, and at times for minutes."""
        if self._chance(probability):
            longest = self._random.choice([0.02, 0.1, 0.1, 0.5, 0.5, 15, 200])
            await asyncio.sleep(self._random.uniform(0, longest))

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        self._scheduler.spawn(self._scheduler.outside, work)


async def _read_run(run: str, api: Api, reader: Principal) -> views.Run:
    return await listings.run(api.database.pool, reader, run)
