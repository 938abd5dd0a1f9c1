"""The async client, with one method for each route. A new one also needs a line in `sync.py`."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal
from urllib.parse import quote

from latchwork.attachment import Attachment
from latchwork.client import streaming
from latchwork.client.administration import Administration
from latchwork.client.connection import (
    POLL_SECONDS,
    Ceilings,
    given,
    path_of,
    stated,
)
from latchwork.client.toolsets import ToolsetMethods
from latchwork.events import Event, View
from latchwork.machine.run import RunStatus
from latchwork.steps import AnyStep, Step
from latchwork.text import as_text, jsonable
from latchwork.views import (
    AgentInfo,
    Approval,
    AuditEntry,
    Batch,
    CallbackReceipt,
    DeliveryStatus,
    EndedWaits,
    Erasure,
    Incident,
    Page,
    ResourceEvent,
    Run,
    Schedule,
    SentRequest,
    Spending,
    ThreadMessage,
    Verification,
    WebhookDelivery,
    WebhookStatus,
)


class Client(Administration, ToolsetMethods):
    """An async client for the REST API, which starts, reads and steers runs.

    Every method raises `ApiError` if the API refuses the request or cannot be reached. When the API
    asks for a retry, the client keeps trying for up to 300 seconds after a 429. After a 503 it
    keeps trying for up to 10 seconds, but only for a read or a request with an idempotency key.

    Args:
        url: The API's address. The default is `LATCHWORK_URL`, or else the local `latchwork dev`.
        key: An API key or a JWT. The default is `LATCHWORK_API_KEY`, or else the key of the local
            `latchwork dev` if the address was found that way.
        tenant: The tenant to act in, if it is not the key's own. That needs the permission
            `latchwork:tenants`. The default is `LATCHWORK_TENANT`.
        transport: Replaces the network, as in a test.

    Raises:
        ApiError: No address is known, or the key has characters that no key can have.

    Example:
        ```python
        import asyncio

        from latchwork import Client

        async def main():
            async with Client() as client:
                run = await client.start("refunds", "Refund order 7", user="ann")
                while (run := await client.wait(run.id)).status == "waiting":
                    for approval in await client.approvals(run=run.id):
                        await client.approve(approval.id)
                assert run.status == "succeeded"

        asyncio.run(main())
        ```
    """

    # Starting and reading runs

    async def start(
        self,
        agent: str,
        input: Any,
        *,
        attachments: Sequence[Attachment] | None = None,
        thread: str | None = None,
        if_busy: Literal["refuse", "join", "send"] | None = None,
        user: str | None = None,
        budget: Ceilings | None = None,
        tools: Sequence[str] | None = None,
        dry_run: bool | None = None,
        region: str | None = None,
        untrusted: bool | None = None,
        start_at: datetime | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Start a run, and return it without waiting for it to end.

        Args:
            agent: The agent's name.
            input: The task. It must fit the agent's input type, which is text by default.
            attachments: Images, PDFs and text files that go with the input.
            thread: A name of your choice for the conversation. The run continues from the earlier
                runs on that thread with the same principal and user.
            if_busy: What happens if that thread has an open run. `"refuse"`, the default, raises.
                `"join"` returns that run. `"send"` also gives it the input as a message.
            user: The end user on whose behalf it acts, whom tools see as `call.user`.
            budget: The ceilings to change from the agent's. Raising one needs the permission
                `budget`.
            tools: The names of the tools that it may use, if not all of the agent's.
            dry_run: Whether mutations are only checked and recorded. Reads still run.
            region: Use only the models' endpoints in this region.
            untrusted: Whether a stranger wrote the input, so that mutations need a person.
            start_at: A time with a zone, until which the run is `waiting`.
            metadata: Values of your own, for hooks and for grouping costs.
            idempotency_key: Any text. A repeat with the same key and arguments returns the first
                run, instead of starting another.

        Raises:
            ApiError: With status 409 if the thread is busy, and then its `run` is the open run's
                id. With 422 if the input does not fit or the key was used with other arguments.
        """
        options = given(thread=thread, user=user, budget=stated(budget), tools=tools)
        options |= given(metadata=metadata, dry_run=dry_run, region=region, untrusted=untrusted)
        options |= given(start_at=start_at)
        options |= given(if_busy=if_busy)
        if attachments:
            options["attachments"] = [{"data": f.base64, "name": f.name} for f in attachments]
        body = jsonable({"agent": agent, "input": input, **options})
        return await self._request(Run, "POST", "/v1/runs", json=body, key=idempotency_key)

    async def get(self, run: str, *, wait: float | None = None) -> Run:
        """Return a run as it is now.

        Args:
            run: The run's id.
            wait: If it is `running`, first wait up to this many seconds for that to change. The API
                waits for 300 at most.
        """
        # The usual timeout leaves room only for a wait of `POLL_SECONDS`.
        longer = {"timeout": wait + 10} if wait and wait > POLL_SECONDS else {}
        path = path_of("runs", run)
        return await self._request(Run, "GET", path, params=given(wait=wait), **longer)

    async def wait(self, run: str) -> Run:
        """Return a run once it is no longer `running`: it has ended, has halted or is `waiting`.

        There is no time limit. While no worker serves the run, this logs warnings.

        Args:
            run: The run's id.
        """
        while (found := await self.get(run, wait=POLL_SECONDS)).status is RunStatus.RUNNING:
            if found.unserved:
                logging.getLogger(__name__).warning("Still waiting for %s. %s", run, found.unserved)
        return found

    def stream(
        self, run: str, *, after: str | int = 0, view: View = "full", patience: float = 300
    ) -> AsyncGenerator[Event]:
        """Yield a run's events as they happen, until it ends. Each event's `type` says what it is.

        A stream that breaks is resumed with no gap or repeat.

        Args:
            run: The run's id.
            after: Start after this event's id or this step's number.
            view: `"full"` for every step, or `"user"` for only what the end user may see.
            patience: How many seconds to go on reconnecting before raising `ApiError`.
        """
        path = path_of("runs", run, "events")
        return streaming.follow(self.http, path, str(after), view, patience)

    def runs(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        principal: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        thread_contains: str | None = None,
        user_contains: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        text: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        resource: str | None = None,
        review: str | None = None,
    ) -> AsyncIterator[Run]:
        """Yield the runs that the caller may see and that meet every condition, newest first.

        Args:
            status: Only runs with this status, such as `"waiting"`.
            agent: Only this agent's runs.
            principal: Only the runs that this principal started.
            thread: Only runs on a thread of this name.
            user: Only runs for this end user.
            thread_contains: Part of the thread's name, in any letter case.
            user_contains: Part of the end user's name, in any letter case.
            since: Only runs that started at or after this time. Without a time zone it is UTC.
            until: Only runs that started before this time.
            text: A run's id, or part of its input, messages, arguments, results or output, in any
                letter case.
            metadata: The value that each of these keys must have. None stands for any value.
            resource: Only runs with a call on this resource, such as `"order:7"`.
            review: Only runs with this verdict: `"accepted"` or `"flagged"`.
        """
        pairs = [k if v is None else f"{k}={as_text(v)}" for k, v in (metadata or {}).items()]
        query = given(status=status, agent=agent, principal=principal, thread=thread, user=user)
        query |= given(thread_contains=thread_contains, user_contains=user_contains, text=text)
        query |= given(since=since, until=until, resource=resource, review=review)
        return self._pages(Page[Run], "/v1/runs", metadata=pairs, **query)

    def timeline(
        self, resource: str, *, since: datetime | None = None, until: datetime | None = None
    ) -> AsyncIterator[ResourceEvent]:
        """Yield every call on a resource with its decisions and its outcome, newest first.

        Args:
            resource: The resource's whole name, such as `"order:7"`.
            since: Only what happened at or after this time. Without a time zone it is UTC.
            until: Only what happened before this time.

        Raises:
            ApiError: With status 404 if the caller may see no call on that resource.
        """
        path = path_of("resources", resource, "timeline")
        return self._pages(Page[ResourceEvent], path, since=since, until=until)

    async def steps(self, run: str, *, after: int = 0) -> list[Step]:
        """Return the steps of a run's record, in order.

        Args:
            run: The run's id.
            after: Only the steps after the one with this number.
        """
        return await self._list(Page[AnyStep], path_of("runs", run, "steps"), cursor=after)

    async def messages(self, thread: str, *, user: str | None = None) -> list[ThreadMessage]:
        """Return what the end user said and was told on one of the caller's threads.

        Args:
            thread: The thread's name.
            user: The user whom its runs were started for, if they had one.
        """
        path = path_of("threads", thread, "messages")
        return await self._list(Page[ThreadMessage], path, user=user)

    # Steering runs

    async def send(
        self, run: str, text: str, *, question: str | None = None, untrusted: bool = False
    ) -> Run:
        """Answer one of the run's questions, or give the model a message for its next turn.

        Args:
            run: The run's id.
            text: The message.
            question: The id of the question that this answers, from `Run.questions`. Without it, an
                open question is answered only if the run has asked no other.
            untrusted: Whether a stranger wrote it, so that the thread's mutations need a person.

        Raises:
            ApiError: With status 409 if the question has been answered, if it is unclear which
                question is meant, or if the run takes no messages.
        """
        path = path_of("runs", run, "messages")
        return await self._post(Run, path, text=text, question=question, untrusted=untrusted)

    async def cancel(self, run: str) -> Run:
        """Cancel a run. Nothing more starts, and it ends once its started mutations have settled.

        Args:
            run: The run's id.

        Raises:
            ApiError: With status 409 if it has already succeeded or failed.
        """
        return await self._post(Run, path_of("runs", run, "cancel"))

    async def resume(
        self,
        run: str,
        *,
        budget: Ceilings | None = None,
        outcomes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Run:
        """Continue a halted run from where it stopped, or say what became of calls in doubt.

        Args:
            run: The run's id.
            budget: The ceilings to change. A run that halted on a ceiling needs that one raised.
            outcomes: What happened to each call whose outcome is unknown, by its turn and position,
                as in `{"3.0": {"happened": True, "result": "Paid."}}`. This also works on a run
                that is not halted.

        Raises:
            ApiError: With status 409 if there is nothing to resume, or the ceiling is not raised.
        """
        path = path_of("runs", run, "resume")
        return await self._post(Run, path, budget=stated(budget), outcomes=outcomes)

    async def cancel_all(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        reason: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        runs: Sequence[str] | None = None,
        preview: bool = False,
    ) -> Batch:
        """Cancel every open run that matches all the filters and that the caller may steer.

        Args:
            status: Only runs that are `"running"`, `"waiting"` or `"halted"`.
            agent: Only this agent's runs.
            reason: Only runs that have halted for this reason, such as `"restored"`.
            thread: Only runs on this thread.
            user: Only runs for this end user.
            runs: Only the runs with these ids, such as those that a preview listed.
            preview: Only list the runs.

        Raises:
            ApiError: With status 422 if no filter is given.
        """
        filters = given(agent=agent, reason=reason, thread=thread, user=user, runs=runs)
        return await self._in_batches("/v1/runs/cancel", preview, status=status, **filters)

    async def resume_all(
        self,
        *,
        agent: str | None = None,
        reason: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        runs: Sequence[str] | None = None,
        budget: Ceilings | None = None,
        preview: bool = False,
    ) -> Batch:
        """Resume every halted run that matches all the filters and that the caller may steer.

        A run that needs an outcome or a higher ceiling stays halted, and has an `obstacle`.

        Args:
            agent: Only this agent's runs.
            reason: Only runs that have halted for this reason, such as `"restored"`.
            thread: Only runs on this thread.
            user: Only runs for this end user.
            runs: Only the runs with these ids, such as those that a preview listed.
            budget: The ceilings to change in each run.
            preview: Only list the runs, with their obstacles.
        """
        filters = given(agent=agent, reason=reason, thread=thread, user=user, runs=runs)
        return await self._in_batches("/v1/runs/resume", preview, budget=stated(budget), **filters)

    async def _in_batches(self, path: str, preview: bool, **body: Any) -> Batch:
        total = Batch(preview=preview, items=[], next=None)
        while True:
            batch = await self._post(Batch, path, preview=preview, cursor=total.next, **body)
            total.items, total.next = total.items + batch.items, batch.next
            if total.next is None:
                return total

    async def release(self, run: str, call: str) -> Run:
        """Free the lock of a call that runs on past its timeout. Its body is not stopped.

        Args:
            run: The run's id.
            call: The call's turn and position, such as "3.0".
        """
        return await self._post(Run, path_of("runs", run, "calls", quote(call, safe=""), "release"))

    async def callback(
        self,
        name: str,
        data: Any = None,
        *,
        error: str | None = None,
        progress: str | None = None,
        idempotency_key: str | None = None,
    ) -> CallbackReceipt:
        """Complete the calls that wait on a name. This needs the permission `latchwork:callback`.

        Args:
            name: The name in the `Pending` that the tool returned.
            data: The call's result.
            error: Why nothing happened, instead of a result.
            progress: How far the work has got, instead of a result. This completes nothing.
            idempotency_key: Any text, such as the id of the outside event. A repeat with the same
                key and arguments changes nothing.

        Raises:
            ApiError: With status 422 if the data does not fit the tool's return type, or 409 if no
                call waits and too many callbacks are kept.
        """
        said = given(data=data, error=error, progress=progress) or {"data": None}
        body, key = jsonable({"name": name, **said}), idempotency_key
        return await self._request(CallbackReceipt, "POST", "/v1/callbacks", json=body, key=key)

    async def end_wait(self, run: str, call: str | None = None) -> EndedWaits:
        """End a wait for a time or a callback now. This needs the permission `latchwork:callback`.

        A delayed run or call starts, and a pending call times out.

        Args:
            run: The run's id.
            call: Only this call's wait, by its turn and position, such as "3.0".

        Raises:
            ApiError: With status 409 if there is no such wait.
        """
        return await self._post(EndedWaits, path_of("runs", run, "end-wait"), call=call)

    async def undo(self, run: str) -> Run:
        """Start a run that reverses this one's writes through their `undo` hooks, and return it.

        Its child runs are undone too. Once the undo has ended, its output lists the `reversed` and
        the `not_reversed` calls.

        Args:
            run: The id of a run that has ended or halted. A halted run is cancelled first.
        """
        return await self._post(Run, path_of("runs", run, "undo"))

    # Approvals

    async def approvals(
        self, *, status: str | None = "pending", run: str | None = None
    ) -> list[Approval]:
        """Return the approvals that the caller may decide and those of its own runs, oldest first.

        Args:
            status: Only approvals with this status, or None for all.
            run: Only the approvals of the run with this id.
        """
        return await self._list(Page[Approval], "/v1/approvals", status=status, run=run, limit=1000)

    async def approval(self, approval: str) -> Approval:
        """Return one approval.

        Args:
            approval: The approval's id.
        """
        return await self._request(Approval, "GET", path_of("approvals", approval))

    async def attachment(self, approval: str, number: int) -> bytes:
        """Return the content of one of an approval's attachments.

        Args:
            approval: The approval's id.
            number: The `number` that the approval gives for the attachment.
        """
        path = path_of("approvals", approval, "attachments", f"{number:d}")
        return (await self._send("GET", path)).content

    async def approve(
        self,
        approval: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> Approval:
        """Approve a call. It starts once it has enough votes, if its facts still hold.

        Args:
            approval: The approval's id.
            arguments: Edited arguments, which replace all of the call's. A worker checks them
                first.
            reason: Why, for the record.

        Raises:
            ApiError: With status 409 if the approval is not pending, 422 if the tool would refuse
                the edit, or 503 if no worker could check the edit.
        """
        path = path_of("approvals", approval, "approve")
        return await self._post(Approval, path, arguments=arguments, reason=reason)

    async def reject(self, approval: str, reason: str | None = None) -> Approval:
        """Reject a pending approval, or withdraw a granted one whose call has not started.

        Args:
            approval: The approval's id.
            reason: Why. The model reads this, and the run goes on.

        Raises:
            ApiError: With status 409 if it is too late for either.
        """
        return await self._post(Approval, path_of("approvals", approval, "reject"), reason=reason)

    async def decide(self, approval: str, *, approve: bool, reason: str | None = None) -> Approval:
        """Approve or reject, for a caller that has the decision as a value.

        Args:
            approval: The approval's id.
            approve: True to approve, or False to reject.
            reason: Why. After a rejection, the model reads this.

        Raises:
            TypeError: `approve` is not a bool.
        """
        if not isinstance(approve, bool):  # Otherwise the text "no" would approve.
            raise TypeError(f"`approve` must be True or False, not {approve!r}.")
        return await (self.approve if approve else self.reject)(approval, reason=reason)

    # The service

    async def agents(self) -> list[AgentInfo]:
        """Return the agents that workers have published, with their inputs and tools."""
        return await self._list(Page[AgentInfo], "/v1/agents")

    def incidents(self) -> AsyncIterator[Incident]:
        """Yield the incidents, newest first: halts, failures, expired approvals and the like."""
        return self._pages(Page[Incident], "/v1/incidents")

    async def usage(
        self, *, by: Sequence[str] = (), since: date | None = None, until: date | None = None
    ) -> list[Spending]:
        """Return the tokens and dollars spent: everyone's for an admin, or else the caller's own.

        Args:
            by: What to group by: any of `agent`, `model`, `principal`, `user`, `stage`, `day` and
                `metadata.KEY`.
            since: The day to count from, in UTC.
            until: The day to count to, in UTC.
        """
        return await self._list(Page[Spending], "/v1/usage", by=list(by), since=since, until=until)

    async def pause_tool(self, tool: str) -> None:
        """Make every call of a tool wait, in all runs, until it is resumed. This needs an admin.

        Args:
            tool: The tool's name.
        """
        await self._send("POST", path_of("tools", tool, "pause"))

    async def resume_tool(self, tool: str) -> None:
        """Let the calls of a paused tool start again. This needs an admin.

        Args:
            tool: The tool's name.
        """
        await self._send("POST", path_of("tools", tool, "resume"))

    # Webhooks

    async def webhooks(self) -> list[WebhookStatus]:
        """Return each webhook, with its backlog and its last error. This needs an admin."""
        return await self._list(Page[WebhookStatus], "/v1/webhooks")

    async def resume_webhook(self, webhook: str, *, queue: str | None = None) -> WebhookStatus:
        """End a webhook's stop or pause, and queue again what was given up. This needs an admin.

        Args:
            webhook: The webhook's name.
            queue: Its application's task queue, if several have a webhook of that name.
        """
        path = path_of("webhooks", webhook, "resume")
        return await self._request(WebhookStatus, "POST", path, params=given(queue=queue))

    def deliveries(
        self,
        *,
        webhook: str | None = None,
        status: DeliveryStatus | None = None,
        run: str | None = None,
    ) -> AsyncIterator[WebhookDelivery]:
        """Yield webhooks' deliveries, newest first. This needs an admin.

        One that has arrived is kept for 7 days.

        Args:
            webhook: Only those for the webhook with this name, or the endpoint with this id.
            status: Only those that are `"pending"`, `"delivered"` or `"given_up"`.
            run: Only those about the run with this id.
        """
        query = given(webhook=webhook, status=status, run=run)
        return self._pages(Page[WebhookDelivery], "/v1/deliveries", **query)

    async def resend_delivery(self, delivery: str) -> WebhookDelivery:
        """Queue a delivery to be sent now, with the same id, even if it has arrived before.

        This needs an admin.

        Args:
            delivery: The delivery's id.
        """
        return await self._post(WebhookDelivery, path_of("deliveries", delivery, "resend"))

    # The record

    async def fork(
        self,
        run: str,
        *,
        step: int | None = None,
        message: str | None = None,
        model: str | None = None,
        instructions: str | None = None,
        budget: Ceilings | None = None,
        dry_run: bool = True,
    ) -> Run:
        """Start a new run that continues from a step of this one, and return it.

        The fork runs the agent that is deployed now. An undo, a child run, and a run of a pipeline
        or of any strategy but ReAct cannot be forked.

        Args:
            run: The id of the run to continue from.
            step: The step's number. The default is the last.
            message: What the user says next. At step 1, it replaces the input.
            model: Another model to use. This needs the permission `override`.
            instructions: Other instructions to use. This needs the permission `override`.
            budget: The ceilings to change from the first run's.
            dry_run: Whether mutations are only checked and recorded. False lets them run.
        """
        changes = given(message=message, model=model, instructions=instructions, dry_run=dry_run)
        path = path_of("runs", run, "fork")
        return await self._post(Run, path, step=step, budget=stated(budget), **changes)

    async def export(self, run: str) -> str:
        """Return a run's record as the text of a file, for `latchwork replay` or `replay_export`.

        Args:
            run: The run's id.
        """
        return (await self._send("GET", path_of("runs", run, "export"))).text

    async def audit(self, chain: str) -> list[AuditEntry]:
        """Return the entries of one chain of the audit log, in order.

        Args:
            chain: A run's id or, for an admin, `key:NAME`, `tool:NAME` or `database`.
        """
        return await self._list(Page[AuditEntry], "/v1/audit", chain=chain)

    async def verify_audit(self, chain: str | None = None) -> Verification:
        """Check that the audit log is unaltered, and return any faults. This needs an admin.

        Args:
            chain: The one chain to check, named as for `audit`. By default, all are checked.
        """
        total = Verification(chains=0, entries=0, faults=[])
        while True:
            query = given(chain=chain, cursor=total.next)
            page = await self._request(Verification, "GET", "/v1/audit/verify", params=query)
            total.chains, total.entries = total.chains + page.chains, total.entries + page.entries
            total.faults, total.next = total.faults + page.faults, page.next
            if total.next is None:
                return total

    async def request(self, run: str, step: int) -> SentRequest:
        """Return the exact request that a step sent to a model.

        Args:
            run: The run's id.
            step: The number of a step of the kind `model`.
        """
        path = path_of("runs", run, "steps", str(step), "request")
        return await self._request(SentRequest, "GET", path)

    async def erase(
        self,
        *,
        run: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        principal: str | None = None,
        preview: bool = False,
        cancel: bool = False,
    ) -> Erasure:
        """Erase a run, a thread or a user for good, with its owner's runs that hold a copy.

        Give either `run`, or one or both of `thread` and `user`.

        Args:
            run: A run's id.
            thread: A thread's name. Give its `user` too, if it has one.
            user: An end user. Without `thread`, this means all of their runs.
            principal: Whose thread or user it is, if an admin erases another principal's.
            preview: Only list what would be erased, and what stands in the way.
            cancel: First cancel the runs that have not ended, and wait up to 15 seconds for them.

        Raises:
            ApiError: With status 409 if one of the runs has not ended, or has an irreversible call
                in doubt. Nothing is erased then.
        """
        subject = {"run": run, "thread": thread, "user": user, "principal": principal}
        body = given(preview=preview, cancel=cancel, **subject)
        # A user with very many runs takes minutes.
        return await self._request(Erasure, "POST", "/v1/erasures", json=body, timeout=None)

    # Schedules

    async def create_schedule(
        self,
        /,
        agent: str,
        input: Any,
        *,
        cron: str | None = None,
        every: int | timedelta | None = None,
        time_zone: str | None = None,
        name: str | None = None,
        overlap: str | None = None,
        catch_up: int | timedelta | None = None,
        budget: Ceilings | None = None,
        **options: Any,
    ) -> Schedule:
        """Create a schedule that starts a run at set times, as the caller.

        Args:
            agent: The agent's name.
            input: Each run's input.
            cron: The times as a cron expression, such as `"0 9 * * MON"`. Give this or `every`.
            every: The interval between runs, counted from now, in seconds or as a timedelta.
            time_zone: The IANA time zone for `cron`, such as `"Europe/Berlin"`. The default is UTC.
            name: A name that is unique among the caller's schedules. The default is the agent's.
            overlap: `"skip"`, the default, starts no run while an earlier one has not ended.
                `"allow"` starts it anyway.
            catch_up: How late a run may still start, in seconds or as a timedelta. The default is 6
                hours.
            budget: The ceilings to change from the agent's.
            **options: Further fields of each run, such as `user` or `metadata`.
        """
        run = {"agent": agent, "input": input, **given(budget=stated(budget), **options)}
        when = {"cron": cron, "every": _seconds(every), "time_zone": time_zone}
        rules = {"overlap": overlap, "catch_up": _seconds(catch_up)}
        return await self._post(Schedule, "/v1/schedules", run=run, name=name, **when, **rules)

    async def schedules(self) -> list[Schedule]:
        """Return the caller's schedules, or all of them for an admin, oldest first."""
        return await self._list(Page[Schedule], "/v1/schedules")

    async def schedule(self, schedule: str) -> Schedule:
        """Return one schedule, with its next times and its latest firings.

        Args:
            schedule: The schedule's id, or the name of one of the caller's own.
        """
        return await self._request(Schedule, "GET", path_of("schedules", schedule))

    async def pause_schedule(self, schedule: str) -> Schedule:
        """Stop a schedule from starting runs. Those that it has started carry on.

        Args:
            schedule: The schedule's id, or the name of one of the caller's own.
        """
        return await self._post(Schedule, path_of("schedules", schedule, "pause"))

    async def resume_schedule(self, schedule: str) -> Schedule:
        """Let a paused schedule start runs again. The times that it missed are not made up for.

        Args:
            schedule: The schedule's id, or the name of one of the caller's own.
        """
        return await self._post(Schedule, path_of("schedules", schedule, "resume"))

    async def trigger_schedule(self, schedule: str, *, idempotency_key: str | None = None) -> Run:
        """Start a schedule's run now, as its creator, even if the schedule is paused.

        Args:
            schedule: The schedule's id, or the name of one of the caller's own.
            idempotency_key: Any text. A repeat with the same key starts no second run.

        Raises:
            ApiError: With status 409 and the reason, if no run was started.
        """
        path = path_of("schedules", schedule, "trigger")
        return await self._request(Run, "POST", path, key=idempotency_key)

    async def delete_schedule(self, schedule: str) -> None:
        """Delete a schedule, with its input and its firings. The runs that it started stay.

        Args:
            schedule: The schedule's id, or the name of one of the caller's own.
        """
        await self._send("DELETE", path_of("schedules", schedule))


def _seconds(length: int | timedelta | None) -> float | None:
    return length.total_seconds() if isinstance(length, timedelta) else length
