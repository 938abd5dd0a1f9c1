"""The client for code that does not await.

Each method runs the async client's method on an event loop in a background thread, and takes its
signature and docstring from it.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from functools import cache, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

import httpx2

from latchwork.client.client import Client

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """Return a process's background loop. A forked child needs its own, as it has no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="latchwork-client", daemon=True).start()
    return loop


_starting = threading.Lock()


def _wait_for(work: Awaitable[T]) -> T:
    async def awaited() -> T:
        return await work

    with _starting:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(awaited(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # This stops the request if Ctrl-C cut the wait short.


async def _next_of(items: AsyncIterator[T]) -> T:
    # `anext` must be called on the loop, so that the loop tracks the generator and can close it.
    return await anext(items)


def _blocking(
    method: Callable[Concatenate[Client, P], Awaitable[T]],
) -> Callable[Concatenate["SyncClient", P], T]:
    @wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait_for(method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Client, P], AsyncIterator[T]],
) -> Callable[Concatenate["SyncClient", P], Generator[T]]:
    @wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        # Once it is dropped, the loop closes the async generator, and so its connection.
        items = method(self._client, *args, **kwargs)
        while True:
            try:
                yield _wait_for(_next_of(items))
            except StopAsyncIteration:
                return

    return call


class SyncClient:
    """A client for the REST API, with the methods of `Client` but without `await`.

    Threads may share one. In a server that forks, create one in each child process. Every method
    raises `ApiError` if the API refuses the request or cannot be reached.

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
        from latchwork import SyncClient

        with SyncClient() as client:
            run = client.start("refunds", "Refund order 7", idempotency_key="refund-7")
            assert client.wait(run.id).status == "waiting"
            [approval] = client.approvals(run=run.id)
            client.reject(approval.id, "The order was never returned.")
        ```
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._client = Client(url, key, tenant=tenant, transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(Client.aclose)

    start = _blocking(Client.start)
    get = _blocking(Client.get)
    wait = _blocking(Client.wait)
    stream = _iterating(Client.stream)
    runs = _iterating(Client.runs)
    timeline = _iterating(Client.timeline)
    steps = _blocking(Client.steps)
    cancel = _blocking(Client.cancel)
    resume = _blocking(Client.resume)
    cancel_all = _blocking(Client.cancel_all)
    resume_all = _blocking(Client.resume_all)
    release = _blocking(Client.release)
    callback = _blocking(Client.callback)
    end_wait = _blocking(Client.end_wait)
    send = _blocking(Client.send)
    undo = _blocking(Client.undo)
    fork = _blocking(Client.fork)
    export = _blocking(Client.export)
    audit = _blocking(Client.audit)
    verify_audit = _blocking(Client.verify_audit)
    erase = _blocking(Client.erase)
    incidents = _iterating(Client.incidents)
    usage = _blocking(Client.usage)
    request = _blocking(Client.request)
    pause_tool = _blocking(Client.pause_tool)
    resume_tool = _blocking(Client.resume_tool)
    webhooks = _blocking(Client.webhooks)
    resume_webhook = _blocking(Client.resume_webhook)
    deliveries = _iterating(Client.deliveries)
    resend_delivery = _blocking(Client.resend_delivery)
    approvals = _blocking(Client.approvals)
    approval = _blocking(Client.approval)
    attachment = _blocking(Client.attachment)
    approve = _blocking(Client.approve)
    reject = _blocking(Client.reject)
    decide = _blocking(Client.decide)
    messages = _blocking(Client.messages)
    agents = _blocking(Client.agents)
    toolsets = _blocking(Client.toolsets)
    toolset_tools = _blocking(Client.toolset_tools)
    call = _blocking(Client.call)
    get_call = _blocking(Client.get_call)
    wait_call = _blocking(Client.wait_call)
    calls = _iterating(Client.calls)
    cancel_call = _blocking(Client.cancel_call)
    create_schedule = _blocking(Client.create_schedule)
    schedules = _blocking(Client.schedules)
    schedule = _blocking(Client.schedule)
    pause_schedule = _blocking(Client.pause_schedule)
    resume_schedule = _blocking(Client.resume_schedule)
    trigger_schedule = _blocking(Client.trigger_schedule)
    delete_schedule = _blocking(Client.delete_schedule)

    create_tenant = _blocking(Client.create_tenant)
    tenants = _blocking(Client.tenants)
    tenant = _blocking(Client.tenant)
    set_caps = _blocking(Client.set_caps)
    suspend_tenant = _blocking(Client.suspend_tenant)
    resume_tenant = _blocking(Client.resume_tenant)
    erase_tenant = _blocking(Client.erase_tenant)
    create_key = _blocking(Client.create_key)
    keys = _blocking(Client.keys)
    rotate_key = _blocking(Client.rotate_key)
    revoke_key = _blocking(Client.revoke_key)
    create_endpoint = _blocking(Client.create_endpoint)
    endpoints = _blocking(Client.endpoints)
    endpoint = _blocking(Client.endpoint)
    change_endpoint = _blocking(Client.change_endpoint)
    rotate_endpoint_secret = _blocking(Client.rotate_endpoint_secret)
    resume_endpoint = _blocking(Client.resume_endpoint)
    delete_endpoint = _blocking(Client.delete_endpoint)
