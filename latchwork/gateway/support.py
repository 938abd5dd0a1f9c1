"""The table of what each provider's models support: which API they speak, and which features.

A row gives defaults, and an alias can override each of them. A cloud's defaults are copied into the
`Model` when it is resolved, so its rows may change without altering the requests of stored runs.
The rows of the other providers are read for each request, and must stay as they are.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from pydantic import JsonValue

HttpApi = Literal["responses", "chat", "messages", "gemini"]


@dataclass(frozen=True)
class Support:
    """What some of one provider's models support.

    Attributes:
        provider: The provider's name in a spec.
        models: A pattern that is found in the names of these models. An empty one matches all.
        api: The API that they speak.
        structured_output: Whether the provider can enforce a schema for the answer.
        schema_with_tools: Whether it can do so in a request that has tools.
        narrow_menu: Whether a request can declare all the tools and offer only some.
        embeds: Whether the provider has OpenAI's `/embeddings` endpoint.
        settings: Further fields that each request needs.
    """

    provider: str
    models: str
    api: HttpApi
    structured_output: bool = True
    schema_with_tools: bool = True
    narrow_menu: bool = False
    embeds: bool = False
    settings: dict[str, JsonValue] = field(default_factory=dict)


# The clouds return reasoning that can be sent back only if they are asked to, and a model that does
# not reason refuses to be asked.
_REASONING: dict[str, JsonValue] = {"include": ["reasoning.encrypted_content"]}
MANTLE_ID = r"^(anthropic|openai)\.(?!.*(-v\d|:))"
"""Matches the start of a Bedrock id with no prefix and no version, which Mantle serves."""
_EARLY_GEMINI = r"gemini-[12]\b"
_OTHER_MAKERS = r"llama|[sx]tral|deepseek|grok|kimi|phi-|cohere|gpt-oss"

SUPPORT = (
    Support("openai", "", "responses", narrow_menu=True, embeds=True),
    # Many compatible servers reject a schema, or stop calling tools when they are given one.
    Support("openai-chat", "", "chat", structured_output=False, embeds=True),
    Support("anthropic", "", "messages"),
    Support("gemini", _EARLY_GEMINI, "gemini", schema_with_tools=False),
    Support("gemini", "", "gemini"),
    Support("azure", "claude", "messages"),
    Support("azure", _OTHER_MAKERS, "chat", structured_output=False, embeds=True),
    Support("azure", r"^(gpt-[5-9]|o\d)(?!.*chat)", "responses", embeds=True, settings=_REASONING),
    Support("azure", "", "responses", embeds=True),
    Support("bedrock", f"{MANTLE_ID}claude", "messages", structured_output=False),
    Support("bedrock", "claude", "messages"),
    Support("bedrock", "gpt-oss", "responses", structured_output=False),
    Support("bedrock", r"openai\.", "responses", settings=_REASONING),
    Support("vertex", "claude", "messages"),
    Support("vertex", _EARLY_GEMINI, "gemini", schema_with_tools=False),
    Support("vertex", "gemini", "gemini"),
)
"""The first row that matches a model applies to it."""


def support_for(provider: str, name: str, api: str | None = None) -> Support | None:
    """Return the row for a model, or None if Latchwork cannot call it at this provider.

    Args:
        provider: The provider's name in a spec.
        name: The model's name.
        api: The API, if that is already decided. A model whose name fits none of that API's rows
            then gets the last of them.
    """
    rows = [row for row in SUPPORT if row.provider == provider and api in (None, row.api)]
    otherwise = rows[-1] if api and rows else None
    return next((row for row in rows if re.search(row.models, name.lower())), otherwise)
