"""The driver's REST client, which retries across both APIs and records every POST.

A POST is recorded before it is sent, because an API that dies without answering may still have
carried it out.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import count, cycle
from typing import Any

import httpx2

from crashtest.evidence import Evidence, Request
from crashtest.kinds import TOOLSET
from crashtest.waiting import STALL_SECONDS
from latchwork import views

OPERATOR, BANK, APPROVERS = "clerk", "bank", ("ann", "bob")
PERMISSIONS = {OPERATOR: "admin", BANK: "latchwork:callback", **dict.fromkeys(APPROVERS, "approve")}
"""The principals that each tenant has. The default tenant's operator can read all tenants."""
TIMEOUT_SECONDS = 8
"""The timeout of a request. An API is paused for longer than this, so that when it continues, it
carries out requests that the client has already given up on.
"""
_PATHS = {
    "start": "runs",
    "approve": "approvals/{}/approve",
    "reject": "approvals/{}/reject",
    "cancel": "runs/{}/cancel",
    "resume": "runs/{}/resume",
    "callback": "callbacks",
    "trespass": "runs/{}/cancel",
}


class ApiClient:
    """Sends each request to one API after the other, until one gives a final answer."""

    def __init__(
        self,
        evidence: Evidence,
        http: httpx2.AsyncClient,
        urls: dict[str, str],
        keys: dict[str, str],
    ) -> None:
        """Make a client for a cluster's APIs.

        Args:
            evidence: Where the POSTs are recorded.
            http: The HTTP client to send them with.
            urls: Each API's URL, by its node's name.
            keys: Each principal's API key, by its id.
        """
        self._requests, self._http, self._urls, self._keys = evidence.requests, http, urls, keys
        self._next_api = cycle(urls)
        self._unanswered: list[str] = []

    def under_way(self, api: str) -> int:
        """Count the POSTs that an API has not answered yet.

        Args:
            api: The name of the API's node.
        """
        return self._unanswered.count(api)

    async def post(self, request: Request) -> Request:
        """Send a POST until it is accepted or refused, and return the record of the last attempt.

        Args:
            request: What to send. Each attempt is recorded as a copy of it.
        """
        is_call = request.action == "start" and "tool" in request.body
        path = f"toolsets/{TOOLSET}/calls" if is_call else _PATHS[request.action]
        async for api in self._attempts():
            sent = replace(request, api=api, sent=time.time())
            self._requests.append(sent)
            self._unanswered.append(api)
            try:
                response = await self._http.post(
                    f"{self._urls[api]}/v1/{path.format(sent.subject)}",
                    json=sent.body,
                    headers=self._headers(sent.principal)
                    | {"Idempotency-Key": sent.key or sent.job},
                )
            except httpx2.TransportError:
                continue
            finally:
                self._unanswered.remove(api)
            sent.status, sent.answered = response.status_code, time.time()
            if sent.accepted and sent.action == "start":
                sent.subject = response.json()["run" if is_call else "id"]
            if sent.accepted and sent.action == "callback":
                sent.receipt = views.CallbackReceipt(**response.json())
            if _is_final(response):
                break
        return sent

    async def get(self, path: str, **query: Any) -> Any:
        """Return the JSON of a GET, or None if the answer is 404.

        Args:
            path: The path below `/v1/`.
            **query: The query parameters.
        """
        async for api in self._attempts():
            try:
                response = await self._http.get(
                    f"{self._urls[api]}/v1/{path}", params=query, headers=self._headers(OPERATOR)
                )
            except httpx2.TransportError:
                continue
            if _is_final(response):
                break
        return None if response.status_code == 404 else response.raise_for_status().json()

    async def pages(self, path: str, **query: Any) -> list[Any]:
        """Return every page of a paginated list.

        Args:
            path: The path below `/v1/`.
            **query: The query parameters.
        """
        async with asyncio.timeout(STALL_SECONDS):
            pages = [await self.get(path, **query)]
            while cursor := pages[-1]["next"]:
                pages.append(await self.get(path, cursor=cursor, **query))
        return pages

    async def items(self, path: str, **query: Any) -> list[Any]:
        """Return the items from every page of a paginated list.

        Args:
            path: The path below `/v1/`.
            **query: The query parameters.
        """
        return [item for page in await self.pages(path, **query) for item in page["items"]]

    async def _attempts(self) -> AsyncIterator[str]:
        """Yield the APIs in turn for ever, with a growing delay after each round."""
        first = next(self._next_api)
        order = sorted(self._urls, key=lambda api: api != first)
        for failures in count(1):
            for api in order:
                yield api
            await asyncio.sleep(min(0.25 * failures, 2))

    def _headers(self, principal: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._keys[principal]}"}


def _is_final(response: httpx2.Response) -> bool:
    return response.status_code < 500 and response.status_code != 429
