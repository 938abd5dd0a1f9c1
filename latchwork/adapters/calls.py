"""Turns a model's request for a tool into one call of a toolset, however often it is replayed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from latchwork.client import Client, SyncClient
from latchwork.views import ToolsetCall

PATIENCE_SECONDS = 300
"""How long a wait goes on without the API, so that a deploy does not fail every waiting agent."""


class CallOptions(TypedDict, total=False):
    """What an adapter's `options` function may say about a call. `Client.call` explains each.

    The function must give the same answer when the agent is resumed. Otherwise the API refuses the
    repeated request with status 422.
    """

    user: str | None
    context: str | None
    untrusted: bool
    metadata: Mapping[str, Any]


class ToolUse(NamedTuple):
    """A model's request for a tool, with the id that the model gave it."""

    id: str | None
    tool: str
    arguments: Any


def request_for(
    toolset: str, thread: str, use: ToolUse, repeat: int, options: CallOptions
) -> dict[str, Any]:
    """Return the arguments of `Client.call`, with a key that is the same after any resume.

    The model's id is not enough for the key, since some models number their calls from zero in
    every turn. So the key also covers the conversation, the arguments and `repeat`. It leaves out
    the options, so that a change to them is an error and not a second effect. Saved agents depend
    on the key, so its recipe must never change.

    Args:
        toolset: The toolset's name.
        thread: The conversation's id.
        use: The request.
        repeat: Tells it from equal requests in earlier turns. It is 0 for an id that is new.
        options: The application's options for the call.

    Raises:
        TypeError: An option is not one of `CallOptions`.
    """
    if unknown := options.keys() - CallOptions.__optional_keys__:
        known = ", ".join(CallOptions.__annotations__)
        raise TypeError(f"`options` returned {sorted(unknown)}. It may return only {known}.")
    identity = json.dumps([toolset, thread, *use, repeat], sort_keys=True)
    return {
        "toolset": toolset,
        "tool": use.tool,
        "arguments": use.arguments,
        "thread": thread,
        "idempotency_key": hashlib.sha256(identity.encode()).hexdigest(),
        **options,
    }


async def send(client: Client, request: Mapping[str, Any], *, pause: bool) -> ToolsetCall:
    """Make a call or find it again, and return it once it has settled.

    Args:
        client: The client.
        request: What `request_for` returned.
        pause: Whether to return a call that is `waiting` too.
    """
    call = await client.call(**request, wait=0)
    return await client.wait_call(call.id, **_wait_options(pause))


def send_sync(client: SyncClient, request: Mapping[str, Any], *, pause: bool) -> ToolsetCall:
    """Do what `send` does, for code that does not await.

    Args:
        client: The client.
        request: What `request_for` returned.
        pause: Whether to return a call that is `waiting` too.
    """
    call = client.call(**request, wait=0)
    return client.wait_call(call.id, **_wait_options(pause))


def _wait_options(pause: bool) -> dict[str, Any]:
    return {"until": "waiting" if pause else "settled", "patience": PATIENCE_SECONDS}
