"""Reads the `[webhooks.NAME]` tables of latchwork.toml, and the variables that they name."""

import base64
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self, get_args

import httpx2
from pydantic import AfterValidator, BaseModel, Field, model_validator
from standardwebhooks import Webhook

from latchwork.agents.errors import require_extra
from latchwork.config import ConfigError, config_path, read_table
from latchwork.names import DEFAULT_TENANT
from latchwork.views import EventName

LONGEST_DELAY = 24 * 3600
"""The most seconds between two attempts, whether the table or the receiver asks for the wait."""
_DELAYS = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000, 72_000)
_SHORTEST_SECRET = 24
_SLACK_API = "https://slack.com/api/"
# A Slack app needs these events to keep its messages true, whichever events it is to post.
_UPDATES = (
    "vote",
    "escalated",
    "approved",
    "rejected",
    "withdrawn",
    "expired",
    "stale",
    "cancelled",
)


def check_address(text: str) -> str:
    """Return a URL unchanged, if it is one that can be posted to.

    Args:
        text: The URL.

    Raises:
        ValueError: It is malformed.
    """
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text)
        plain = not re.search(r"[\s<>|]", text) and 0 <= (url.port or 0) < 2**16
        if url.scheme in ("http", "https") and url.host and plain:
            return text
    raise ValueError("it must be an address that starts with https:// or http://")


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("it must be a variable's name, in capitals, and not the value itself")
    return name


Address = Annotated[str, AfterValidator(check_address)]
Variable = Annotated[str, AfterValidator(_check_variable)]


class WebhookTable(BaseModel, extra="forbid", frozen=True, str_strip_whitespace=True):
    """One `[webhooks.NAME]` table of latchwork.toml."""

    url: Address | None = Field(None, repr=False)
    """The address to which events are posted. Give either this or `url_env`."""
    url_env: Variable | None = None
    """The variable that holds the address, for one that is a secret."""
    secret_env: Variable | None = None
    """The variable that holds the signing secret. The `standard` format needs it."""
    format: Literal["standard", "slack", "slack_app"] = "standard"
    """A signed Standard Webhooks event, a Slack message, or a Slack app's message with buttons."""
    token_env: Variable | None = None
    """For `slack_app`, the variable that holds the bot token. That format needs no address."""
    channel: str | None = None
    """For `slack_app`, the id of the channel to post in."""
    tenant: str = DEFAULT_TENANT
    """For `slack_app`, the one tenant whose events are posted, since its messages hold content."""
    events: tuple[EventName, ...] = get_args(EventName)
    """The events to send. An empty list removes the webhook."""
    agents: tuple[str, ...] | None = None
    """The agents whose events are sent. By default, all that the worker serves."""
    timeout: float = Field(15, gt=0, le=60)
    """How many seconds the receiver has to answer."""
    retry_after: tuple[Annotated[float, Field(ge=0, le=LONGEST_DELAY)], ...] = _DELAYS
    """The seconds to wait before each further attempt at a delivery."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.events:  # This is how a webhook is removed, so it needs no address.
            return self
        if self.format == "slack_app":
            if not (self.token_env and self.channel) or self.secret_env:
                raise ValueError("give `token_env` and `channel`, and no `secret_env`")
            return self
        if self.model_fields_set & {"token_env", "channel", "tenant"}:
            raise ValueError('`token_env`, `channel` and `tenant` are for `format = "slack_app"`')
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give one of `url` and `url_env`")
        if self.format == "standard" and not self.secret_env:
            raise ValueError("give `secret_env`, the variable that holds the signing secret")
        return self

    def events_of(self, agent: str) -> tuple[str, ...]:
        """Return the events that the webhook wants of an agent.

        Args:
            agent: The agent's name.
        """
        events: tuple[str, ...] = self.events
        if events and self.format == "slack_app":
            events = tuple(dict.fromkeys((*events, *(f"approval.{each}" for each in _UPDATES))))
        return events if self.agents is None or agent in self.agents else ()


@dataclass(frozen=True)
class Endpoint:
    """A webhook, with the values of the variables that its table names."""

    name: str
    table: WebhookTable
    console: str
    """The console's public URL, to which events link. For a tenant's endpoint it can be empty."""
    url: str = field(repr=False)
    """The receiver's address. It can be a secret, as Slack's are."""
    signers: list[Webhook]
    """There is one for each secret, so there are two while a secret is being rotated."""
    token: str | None = field(default=None, repr=False)
    """A Slack app's bot token."""


def read_tables() -> dict[str, WebhookTable]:
    """Return the webhooks' tables by name, including those that only remove a webhook.

    Raises:
        ConfigError: A table is not valid.
    """
    tables: dict[str, WebhookTable] = read_table("webhooks", dict[str, WebhookTable], {})
    return tables


def read_console() -> str:
    """Return the console's public URL, which is empty if latchwork.toml has no `public_url`.

    Raises:
        ConfigError: `public_url` is not valid.
    """
    public_url: str | None = read_table("public_url", Address | None, None)
    return f"{public_url.rstrip('/')}/console" if public_url else ""


def read_endpoints() -> list[Endpoint]:
    """Return the webhooks that have events to send, with their addresses and secrets.

    Raises:
        ConfigError: A table is not valid, `public_url` is missing, or a variable is unset or holds
            a bad address or a weak secret.
    """
    tables = {name: table for name, table in read_tables().items() if table.events}
    if not tables:
        return []
    if not (console := read_console()):
        raise ConfigError(
            f"{config_path()}: webhooks link to the console, so they need its address. "
            'Write `public_url = "https://..."` above the first table.'
        )
    return [
        Endpoint(
            name,
            table,
            console,
            _url_of(name, table),
            _signers_of(name, table),
            _token_of(name, table),
        )
        for name, table in tables.items()
    ]


def _url_of(name: str, table: WebhookTable) -> str:
    url = _value_of(name, "url_env", table.url_env) if table.url_env else table.url
    url = url or _SLACK_API  # Only a Slack app can have no address.
    try:
        return check_address(url)
    except ValueError as fault:
        raise ConfigError(f"{table.url_env}, for webhooks.{name}: {fault}.") from None


def _token_of(name: str, table: WebhookTable) -> str | None:
    if not table.token_env:
        return None
    require_extra("slack", f"The format of webhooks.{name}")
    return _value_of(name, "token_env", table.token_env)


def _signers_of(name: str, table: WebhookTable) -> list[Webhook]:
    secrets = _value_of(name, "secret_env", table.secret_env) if table.secret_env else ""
    return [_signer(name, table, secret) for secret in secrets.split()]


def _signer(name: str, table: WebhookTable, secret: str) -> Webhook:
    secret = secret.removeprefix("whsec_").rstrip("=")
    # The library would skip characters that are not base64, and so turn a passphrase into a weaker
    # key than it seems. The secret is therefore decoded here, strictly.
    with suppress(ValueError):
        key = base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True)
        if len(key) >= _SHORTEST_SECRET:
            return Webhook(key)
    raise ConfigError(
        f"{table.secret_env}, for webhooks.{name}: it must hold {_SHORTEST_SECRET} or more random "
        "bytes in base64, or several such secrets with spaces between them. "
        'Make one with: echo "whsec_$(openssl rand -base64 32)"'
    )


def _value_of(name: str, key: str, variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise ConfigError(
            f"{config_path()}: webhooks.{name}.{key} names {variable}, which is not set. "
            "Set it, or turn webhooks off here with LATCHWORK_WEBHOOKS=false."
        )
    return value
