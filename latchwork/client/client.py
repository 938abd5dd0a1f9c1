"""The async client. A new method also takes a line in `SyncClient`."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from opentelemetry import propagate
from pydantic import BaseModel

from latchwork.agents.budget import Budget
from latchwork.attachment import Attachment
from latchwork.client import streaming
from latchwork.client.errors import ApiError, refusal, unreachable
from latchwork.events import Event, View
from latchwork.machine.run import RunStatus
from latchwork.settings import Settings
from latchwork.text import jsonable
from latchwork.views import (
    AgentInfo,
    Approval,
    AuditEntry,
    Incident,
    Page,
    Run,
    Schedule,
    SentRequest,
    Spending,
    Step,
    ThreadMessage,
    Verification,
)

V = TypeVar("V", bound=BaseModel)
Ceilings = Budget | Mapping[str, Any]

_POLL_SECONDS = 25


async def _continue_trace(request: httpx2.Request) -> None:
    propagate.inject(request.headers)


class Client:
    """`url` and `key` default to `LATCHWORK_URL` and `LATCHWORK_API_KEY`."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        settings = Settings()
        if not (url := url or settings.url):
            raise ApiError(None, "Pass the API's address, or set LATCHWORK_URL.")
        key = (key or settings.api_key or "").strip()
        self.http = httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            transport=transport,
            event_hooks={"request": [_continue_trace]},
            timeout=_POLL_SECONDS + 10,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.http.aclose()

    async def start(
        self,
        agent: str,
        input: Any,
        *,
        attachments: Sequence[Attachment] | None = None,
        thread: str | None = None,
        user: str | None = None,
        budget: Ceilings | None = None,
        tools: Sequence[str] | None = None,
        dry_run: bool | None = None,
        region: str | None = None,
        untrusted: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        options = _given(
            thread=thread, user=user, budget=_stated(budget), tools=tools, metadata=metadata
        )
        options |= _given(dry_run=dry_run, region=region, untrusted=untrusted)
        if attachments:
            options["attachments"] = [{"data": f.base64, "name": f.name} for f in attachments]
        body = {"agent": agent, "input": input, **options}
        headers = _given(**{"Idempotency-Key": idempotency_key})
        return await self._request(Run, "POST", "/v1/runs", json=jsonable(body), headers=headers)

    async def get(self, run: str, *, wait: float | None = None) -> Run:
        return await self._request(Run, "GET", _path("runs", run), params=_given(wait=wait))

    async def wait(self, run: str) -> Run:
        """Return once the run has ended, has halted or waits for a person."""
        while (found := await self.get(run, wait=_POLL_SECONDS)).status is RunStatus.RUNNING:
            pass
        return found

    def stream(
        self, run: str, *, after: str | int = 0, view: View = "full", patience: float = 300
    ) -> AsyncGenerator[Event]:
        """The events until the run ends, from `after`: an event's id or a step's number.

        A stream that breaks is resumed with no gap or repeat, for up to `patience` seconds.
        """
        return streaming.follow(self.http, _path("runs", run, "events"), str(after), view, patience)

    def runs(
        self, *, status: str | None = None, agent: str | None = None, thread: str | None = None
    ) -> AsyncIterator[Run]:
        """Newest first, fetched a page at a time."""
        return self._pages(Page[Run], "/v1/runs", status=status, agent=agent, thread=thread)

    async def steps(self, run: str, *, after: int = 0) -> list[Step]:
        pages = self._pages(Page[Step], _path("runs", run, "steps"), cursor=after)
        return [step async for step in pages]

    async def cancel(self, run: str) -> Run:
        return await self._post(Run, _path("runs", run, "cancel"))

    async def resume(
        self,
        run: str,
        *,
        budget: Ceilings | None = None,
        outcomes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Run:
        """`outcomes` answers unknown calls: `{"3.0": {"happened": True, "result": ...}}`."""
        path = _path("runs", run, "resume")
        return await self._post(Run, path, budget=_stated(budget), outcomes=outcomes)

    async def send(self, run: str, text: str, *, untrusted: bool = False) -> Run:
        """Answer the run's question, or steer its next turn."""
        return await self._post(Run, _path("runs", run, "messages"), text=text, untrusted=untrusted)

    async def undo(self, run: str) -> Run:
        """Returns the run that reverses this one's writes."""
        return await self._post(Run, _path("runs", run, "undo"))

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
        """Returns the new run, which continues from a step of this one: by default, the last."""
        changes = _given(message=message, model=model, instructions=instructions)
        path = _path("runs", run, "fork")
        return await self._post(
            Run, path, step=step, budget=_stated(budget), dry_run=dry_run, **changes
        )

    async def export(self, run: str) -> str:
        """The text of a file for `latchwork replay` or `replay_export`."""
        return (await self._send("GET", _path("runs", run, "export"))).text

    async def audit(self, chain: str) -> list[AuditEntry]:
        """`chain` is a run's id, `key:NAME` or `tool:NAME`."""
        return [entry async for entry in self._pages(Page[AuditEntry], "/v1/audit", chain=chain)]

    async def verify_audit(self, chain: str | None = None) -> Verification:
        """Of one chain, or of all."""
        total = Verification(chains=0, entries=0, faults=[])
        while True:
            query = _given(chain=chain, cursor=total.next)
            page = await self._request(Verification, "GET", "/v1/audit/verify", params=query)
            total.chains, total.entries = total.chains + page.chains, total.entries + page.entries
            total.faults, total.next = total.faults + page.faults, page.next
            if total.next is None:
                return total

    def incidents(self) -> AsyncIterator[Incident]:
        return self._pages(Page[Incident], "/v1/incidents")

    async def usage(
        self, *, by: Sequence[str] = (), since: date | None = None, until: date | None = None
    ) -> list[Spending]:
        pages = self._pages(Page[Spending], "/v1/usage", by=list(by), since=since, until=until)
        return [spending async for spending in pages]

    async def request(self, run: str, step: int) -> SentRequest:
        """The exact request that a model step sent."""
        path = _path("runs", run, "steps", str(step), "request")
        return await self._request(SentRequest, "GET", path)

    async def pause_tool(self, tool: str) -> None:
        await self._send("POST", _path("tools", tool, "pause"))

    async def resume_tool(self, tool: str) -> None:
        await self._send("POST", _path("tools", tool, "resume"))

    async def approvals(
        self, *, status: str | None = "pending", run: str | None = None
    ) -> list[Approval]:
        pages = self._pages(Page[Approval], "/v1/approvals", status=status, run=run, limit=1000)
        return [approval async for approval in pages]

    async def approval(self, approval: str) -> Approval:
        return await self._request(Approval, "GET", _path("approvals", approval))

    async def approve(
        self,
        approval: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> Approval:
        path = _path("approvals", approval, "approve")
        return await self._post(Approval, path, arguments=arguments, reason=reason)

    async def reject(self, approval: str, reason: str | None = None) -> Approval:
        return await self._post(Approval, _path("approvals", approval, "reject"), reason=reason)

    async def decide(self, approval: str, *, approve: bool, reason: str | None = None) -> Approval:
        """Approve or reject, where the verdict is a value."""
        if not isinstance(approve, bool):  # Or the text "no" would approve.
            raise TypeError(f"`approve` must be True or False, not {approve!r}.")
        return await (self.approve if approve else self.reject)(approval, reason=reason)

    async def messages(self, thread: str, *, user: str | None = None) -> list[ThreadMessage]:
        pages = self._pages(Page[ThreadMessage], _path("threads", thread, "messages"), user=user)
        return [message async for message in pages]

    async def agents(self) -> list[AgentInfo]:
        return [agent async for agent in self._pages(Page[AgentInfo], "/v1/agents")]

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
        """Lengths are in seconds. `options` are further fields of each run, such as `user`."""
        run = {"agent": agent, "input": input, **_given(budget=_stated(budget), **options)}
        when = {"cron": cron, "every": _seconds(every), "time_zone": time_zone}
        rules = {"overlap": overlap, "catch_up": _seconds(catch_up)}
        return await self._post(Schedule, "/v1/schedules", run=run, name=name, **when, **rules)

    async def schedules(self) -> list[Schedule]:
        return [each async for each in self._pages(Page[Schedule], "/v1/schedules")]

    async def schedule(self, schedule: str) -> Schedule:
        """By its id, or by the name of one of the caller's own."""
        return await self._request(Schedule, "GET", _path("schedules", schedule))

    async def pause_schedule(self, schedule: str) -> Schedule:
        return await self._post(Schedule, _path("schedules", schedule, "pause"))

    async def resume_schedule(self, schedule: str) -> Schedule:
        return await self._post(Schedule, _path("schedules", schedule, "resume"))

    async def trigger_schedule(self, schedule: str, *, idempotency_key: str | None = None) -> Run:
        path = _path("schedules", schedule, "trigger")
        headers = _given(**{"Idempotency-Key": idempotency_key})
        return await self._request(Run, "POST", path, headers=headers)

    async def delete_schedule(self, schedule: str) -> None:
        await self._send("DELETE", _path("schedules", schedule))

    async def _pages(self, kind: type[Page[V]], path: str, **query: Any) -> AsyncIterator[V]:
        while True:
            page = await self._request(kind, "GET", path, params=_given(**query))
            for item in page.items:
                yield item
            if page.next is None:
                return
            query["cursor"] = page.next

    async def _post(self, kind: type[V], path: str, **body: Any) -> V:
        return await self._request(kind, "POST", path, json=jsonable(_given(**body)))

    async def _request(self, kind: type[V], method: str, path: str, **options: Any) -> V:
        return kind.model_validate_json((await self._send(method, path, **options)).content)

    async def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = await self.http.request(method, path, **options)
        except httpx2.TransportError as error:
            raise unreachable(self.http.base_url, error) from None
        media_type = response.headers.get("content-type", "")
        if not response.is_success or (response.content and "json" not in media_type):
            raise refusal(response)
        return response


def _path(collection: str, name: str, *rest: str) -> str:
    # Dots too, or the name `..` would be read as a step up the path.
    return "/".join(("/v1", collection, quote(name, safe="").replace(".", "%2E"), *rest))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _seconds(length: int | timedelta | None) -> float | None:
    return length.total_seconds() if isinstance(length, timedelta) else length


def _stated(budget: Ceilings | None) -> Mapping[str, Any] | None:
    """Only the ceilings that the caller wrote, so that the others stay the agent's."""
    return budget.model_dump(exclude_unset=True) if isinstance(budget, Budget) else budget
