"""The APIs that the gateway speaks, and `render`, which writes a request for any of them.

`chat`, `gemini`, `messages` and `responses` each have a `write` function for their API's requests,
and a `ReplyReader` for its replies. What they share is in `writing`, `schemas` and `reading`. To
add an API, write such a module and list it in `API_FORMATS`. `responses` is the shortest example.
Where a request is sent, and how it is authenticated, is decided in `gateway.providers`.

A reply's *native parts* are what the provider wants back unchanged in later requests, such as
signed reasoning. They are stored beside the reply's text and calls.

Do not change the bytes that an existing request renders to. A stored step is rebuilt and checked
against their hash, and providers cache a conversation by its exact prefix.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from pydantic_core import PydanticSerializationError, to_json

from latchwork.gateway.apis import chat, gemini, messages, responses
from latchwork.gateway.apis.reading import ReplyReader
from latchwork.gateway.apis.schemas import Json
from latchwork.gateway.exchange import Request
from latchwork.gateway.model import Api, Model
from latchwork.gateway.providers import provider_of
from latchwork.text import jsonable


@dataclass(frozen=True)
class ApiFormat:
    """How to talk to one API.

    Args:
        path: Returns the endpoint's path below the base URL.
        write: Returns a request's body, without the model's settings.
        reader: The class that reads a reply.
        headers: Returns any further headers.
        settings: Returns the settings to add to the body.
    """

    path: Callable[[Model], str]
    write: Callable[[Request], Json]
    reader: type[ReplyReader]
    headers: Callable[[Model], dict[str, str]] = lambda model: {}
    settings: Callable[[Request], Json] = lambda request: request.model.settings


_CHAT = ApiFormat(lambda _: "/chat/completions", chat.write, chat.ChatReader)
API_FORMATS: dict[Api, ApiFormat] = {
    "responses": ApiFormat(lambda _: "/responses", responses.write, responses.ResponsesReader),
    "messages": ApiFormat(
        lambda _: "/v1/messages",
        messages.write,
        messages.MessagesReader,
        messages.headers,
        messages.settings,
    ),
    "gemini": ApiFormat(gemini.path, gemini.write, gemini.GeminiReader),
    "chat": _CHAT,
    "scripted": _CHAT,
}


def render(request: Request) -> bytes:
    """Return the exact body that is sent. The same request always gives the same bytes.

    Args:
        request: The request.
    """
    api = API_FORMATS[request.model.api]
    body = api.write(request)
    # The settings are sorted, since a stored model may come back with its keys in another order.
    for key, setting in json.loads(json.dumps(api.settings(request), sort_keys=True)).items():
        # A table such as `output_config` can hold both a setting and the output schema.
        shared = key in body and isinstance(setting, dict)
        body[key] = setting | body[key] if shared else body.get(key, setting)
    body = provider_of(request.model).reshape(request.model, body, api.headers(request.model))
    try:
        # This is five times as fast as `json`, which matters because each turn writes the whole
        # conversation again.
        return to_json(body)
    except PydanticSerializationError:  # The text has a lone surrogate, which `jsonable` replaces.
        return to_json(jsonable(body))
