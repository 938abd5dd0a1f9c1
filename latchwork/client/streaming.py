"""Reading a run's server-sent events, and reconnecting when the stream breaks."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import get_args

import httpx2
from pydantic import TypeAdapter

from latchwork.client.connection import send_with_retries
from latchwork.client.errors import ApiError, error_from, is_temporary, unreachable
from latchwork.events import EndEvent, Event, View

_EVENT = TypeAdapter[Event](Event)
# A later release of the API may send other types of event, which are skipped.
_KNOWN_TYPES = {kind.model_fields["type"].default for kind in get_args(get_args(Event)[0])}
_LONGEST_PAUSE_SECONDS = 5


async def follow(
    http: httpx2.AsyncClient, path: str, after: str, view: View, patience: float
) -> AsyncGenerator[Event]:
    """Yield a run's events until it ends.

    Args:
        http: The connection to the API.
        path: The path of the run's events.
        after: The id of the last event that the caller already has.
        view: Which events to ask for.
        patience: How many seconds to go on reconnecting after the stream breaks.

    Raises:
        ApiError: The first connection failed, the API refused, or the patience ran out.
    """
    lost_at: float | None = None
    while True:
        connected = False
        try:
            request = http.build_request("GET", path, params={"view": view, "after": after})
            response = await send_with_retries(partial(http.send, request, stream=True))
            async with aclosing(response):
                if response.status_code == 204:
                    return
                await _require_stream(response)
                connected = True
                async for sent in httpx2.EventSource(response, max_event_size=None):
                    after = sent.id
                    if sent.event in _KNOWN_TYPES:
                        yield (event := _EVENT.validate_json(sent.data))
                        if isinstance(event, EndEvent):
                            return
            failure = ApiError(None, f"{http.base_url} closed the stream.")
        except httpx2.TransportError as error:
            failure = unreachable(http.base_url, error)
        except ApiError as error:
            failure = error
        lost_at = time.monotonic() if connected else lost_at
        # An API that never answered is more likely a wrong address than an outage.
        if lost_at is None or not is_temporary(failure):
            raise failure
        if (lost_for := time.monotonic() - lost_at) >= patience:
            raise failure
        await asyncio.sleep(min(0.2 + lost_for, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))


async def _require_stream(response: httpx2.Response) -> None:
    if not response.is_success or "event-stream" not in response.headers.get("content-type", ""):
        await response.aread()
        raise error_from(response)
