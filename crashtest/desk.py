"""The driver's way to the two APIs. It notes each POST before sending it, and then the answer."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import count, cycle
from typing import Any

import httpx2

from crashtest.evidence import Evidence, Request
from crashtest.waiting import PATIENCE_SECONDS

CLERK, APPROVERS = "clerk", ("ann", "bob")
PERMISSIONS = {CLERK: "admin", **dict.fromkeys(APPROVERS, "approve")}
TIMEOUT_SECONDS = 8
"""A paused API outlasts this, and then carries out requests that nobody waits for any more."""
_PATHS = {
    "start": "runs",
    "approve": "approvals/{}/approve",
    "reject": "approvals/{}/reject",
    "cancel": "runs/{}/cancel",
    "resume": "runs/{}/resume",
}


class Desk:
    def __init__(
        self,
        evidence: Evidence,
        http: httpx2.AsyncClient,
        urls: dict[str, str],
        keys: dict[str, str],
    ) -> None:
        self._requests, self._http, self._urls, self._keys = evidence.requests, http, urls, keys
        self._next_api = cycle(urls)
        self._unanswered: list[str] = []

    def under_way(self, api: str) -> int:
        return self._unanswered.count(api)

    async def post(self, request: Request) -> Request:
        """Repeat it, on one API after the other, until it is accepted or refused."""
        async for api in self._attempts():
            sent = replace(request, api=api, sent=time.time())
            self._requests.append(sent)
            self._unanswered.append(api)
            try:
                response = await self._http.post(
                    f"{self._urls[api]}/v1/{_PATHS[sent.action].format(sent.subject)}",
                    json=sent.body,
                    headers=self._headers(sent.principal) | {"Idempotency-Key": sent.job},
                )
            except httpx2.TransportError:
                continue
            finally:
                self._unanswered.remove(api)
            sent.status, sent.answered = response.status_code, time.time()
            if sent.accepted and sent.action == "start":
                sent.subject = response.json()["id"]
            if _is_final(response):
                break
        return sent

    async def get(self, path: str, **query: Any) -> Any:
        """None if there is no such thing."""
        async for api in self._attempts():
            try:
                response = await self._http.get(
                    f"{self._urls[api]}/v1/{path}", params=query, headers=self._headers(CLERK)
                )
            except httpx2.TransportError:
                continue
            if _is_final(response):
                break
        return None if response.status_code == 404 else response.raise_for_status().json()

    async def pages(self, path: str, **query: Any) -> list[Any]:
        async with asyncio.timeout(PATIENCE_SECONDS):
            pages = [await self.get(path, **query)]
            while cursor := pages[-1]["next"]:
                pages.append(await self.get(path, cursor=cursor, **query))
        return pages

    async def items(self, path: str, **query: Any) -> list[Any]:
        return [item for page in await self.pages(path, **query) for item in page["items"]]

    async def _attempts(self) -> AsyncIterator[str]:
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
