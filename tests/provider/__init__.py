"""A model provider on loopback that is as strict as the real ones.

    async with MockProvider() as provider:
        provider.queue(Use("lookup", {"order": "7"}), "It has shipped.")
        agent = Agent("desk", model=provider.alias("messages"), ...)
        ...
        assert provider.requests[-1].results == ["shipped"]
        assert provider.breaks() == []

It speaks Responses, Chat Completions and Messages, streamed or not, as each request asks. A
request that a real provider would refuse gets a 400 and is listed in `provider.refused`. In Chat
Completions, the model's name picks a server with rules of its own: "gemini-3...", "deepseek-...",
"mistral-...", "gemma...", or "anthropic/..." for OpenRouter.

Replies come from the queue, and then from `MockProvider(respond)`, a function (or a coroutine
function) of the `Received` request. With neither, the request gets a 400. A reply is one of:

    "text"                           an answer
    Use(name, arguments, id)         one call; a list of them makes parallel calls
    Say(text, calls, thinking, ...)  a whole turn, with how it stops and what it cost
    Fail(429, retry_after=1)         an HTTP error, or with `in_stream` an event in a 200's stream
    Cut(reply), Stall(reply)         a reply that ends early, or pauses half-way
    Raw(body, content_type=...)      recorded bytes

To point something at it (`api` is "responses", "chat" or "messages", or a key of `ROUTES` for
Gemini or a cloud, which needs the fixture `clouds` of `identity`):

    provider.alias(api, **fields)    the name of a priced alias with quick retries. It is in a file
                                     that all open mocks share and LATCHWORK_CONFIG names, so
                                     `fallbacks=[other.alias("chat")]` and child processes work
    provider.model(api, **fields)    that alias, resolved
    provider.toml(name, api, ...)    its table, for a latchwork.toml of your own
    provider.environment             the SDKs' variables, for specs such as "openai:gpt-6.2-sol"

`provider.breaks()` lists the requests that did not extend the one before in their conversation.
Each has the `sha256` of its body.
"""

from tests.provider.clouds import ROUTES
from tests.provider.received import Received
from tests.provider.replies import Cut, Fail, Raw, Say, Stall, Use
from tests.provider.server import APIS, MockProvider

__all__ = [
    "APIS",
    "ROUTES",
    "Cut",
    "Fail",
    "MockProvider",
    "Raw",
    "Received",
    "Say",
    "Stall",
    "Use",
]
