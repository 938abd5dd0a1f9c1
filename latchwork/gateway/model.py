"""The description of a model that a run stores when it starts.

It is plain data that can be written as JSON. It names the variable that holds the key, and never
holds the key itself.
"""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal

import httpx2
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from latchwork.config import ConfigError
from latchwork.gateway.support import HttpApi, Support, support_for

Api = HttpApi | Literal["scripted", "local"]
Dialect = Literal["standard", "alternating", "mistral", "gemini", "deepseek"]
"""What a Chat Completions server demands beyond the standard. `apis/chat.py` describes each."""

# A model that is on no cloud has the provider that its API implies.
_IMPLIED_PROVIDERS = {"responses": "openai", "chat": "openai-chat", "messages": "anthropic"}
_LOCATION = re.compile(r"[a-z][a-z0-9-]*")
DEFAULT_CONTEXT_WINDOW = 128_000
DEFAULT_MAX_OUTPUT = 8_192

# `settings` may not set these fields of a request. The run's record, its budget and its choice of
# tools are only right if Latchwork controls them.
_RESERVED_FIELDS = {
    *("model", "instructions", "system", "input", "messages", "tools", "tool_choice"),
    *("max_tokens", "max_output_tokens", "max_completion_tokens", "n", "cache_control"),
    *("stream", "stream_options", "store", "background", "previous_response_id", "conversation"),
}


def host_of(url: str) -> str | None:
    """Return the host and port of an absolute HTTP URL, or None for any other text.

    Args:
        url: The text to parse.
    """
    with suppress(httpx2.InvalidURL):
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed.netloc.decode()
    return None


def _check_url(url: str) -> str:
    if host_of(url) is None:
        raise ValueError("write a whole URL, starting with http:// or https://")
    if (parsed := httpx2.URL(url)).userinfo or parsed.params.keys() - {"api-version"}:
        raise ValueError(
            "leave credentials, and any query but `api-version`, out of the URL; see `api_key_env`"
        )
    return url


def _check_address(address: str) -> str:
    return address if _LOCATION.fullmatch(address) else _check_url(address)


def _is_unset(value: object) -> bool:
    return value is None


Url = Annotated[str, AfterValidator(_check_url)]
Location = Annotated[str, Field(pattern=f"^{_LOCATION.pattern}$")]
"""A cloud's name for a place, such as "eu-west-1". It becomes part of a host's name."""
Project = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]*$")]
DollarsPerMillion = Annotated[Decimal, Field(ge=0)]


class Price(BaseModel, frozen=True, extra="forbid"):
    """What a model's tokens cost."""

    input: DollarsPerMillion
    """Dollars per million input tokens."""
    output: DollarsPerMillion
    """Dollars per million output tokens."""
    cached: DollarsPerMillion | None = None
    """Dollars per million tokens read from the provider's cache. By default, as `input`."""
    cache_write: DollarsPerMillion | None = None
    """Dollars per million tokens written to that cache. By default, as `input`."""


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The options that an alias declares, and that its `Model` keeps."""

    endpoint: Url | None = None
    """The API's base URL. By default, the first region's, or else the provider's."""
    regions: dict[str, Annotated[str, AfterValidator(_check_address)]] = Field(default_factory=dict)
    """Base URLs by region, or for `bedrock` and `vertex`, locations. A run with a `region` uses
    only the models that list it."""
    # Options that are not set are not stored, so that they change the digest of no definition.
    location: Location | None = Field(default=None, exclude_if=_is_unset)
    """For `bedrock` and `vertex`, the cloud's name for where the model is served. By default, the
    first region's, or else the one in the cloud's own variables."""
    project: Project | None = Field(default=None, exclude_if=_is_unset)
    """For `vertex`, the Google Cloud project. By default, that of the credentials."""
    deployment: str | None = Field(default=None, min_length=1, exclude_if=_is_unset)
    """The name to send in place of `model`, such as that of an Azure deployment or the ARN of a
    Bedrock inference profile. `model` still decides the API and the price."""
    api_key_env: str | None = None
    """The variable that holds the key. With `endpoint` or `regions`, no key is sent without it."""
    price: Price | None = None
    """What the model's tokens cost. By default, the price that genai-prices lists."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields for the body of each request."""
    strict: bool = False
    """Whether a run halts when another version of the model answers in mid-run."""

    stream: bool = True
    """Whether replies are streamed."""
    idle_timeout: PositiveFloat = 300
    """How many seconds the provider may be silent before the attempt is given up."""
    requests_per_minute: PositiveInt | None = None
    """The most requests that all workers together send in a minute."""
    tokens_per_minute: PositiveInt | None = None
    """The most tokens that all workers together reserve in a minute."""
    retries: NonNegativeInt = 5
    """How many further attempts are made before a fallback is tried."""
    retry_delay: NonNegativeFloat = 1
    """The seconds before the first retry. The pause doubles each time."""
    max_retry_delay: NonNegativeFloat = 60
    """The most seconds to which that pause grows."""

    narrow_menu: bool | None = None
    """Whether to change the tools on offer in a way that keeps the provider's prompt cache. By
    default, only for `openai`."""
    structured_output: bool | None = None
    """Whether the provider enforces the agent's `output` schema. By default, on wherever the
    provider is known to support that."""
    max_output_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """For `openai-chat`, the request's field for `max_output`. By default it follows from the
    model's name."""
    betas: tuple[str, ...] = ()
    """For Claude, the values of the `anthropic-beta` header."""
    # The default is not stored, so that it does not change the digest of any definition.
    dialect: Dialect = Field(default="standard", exclude_if=lambda name: name == "standard")
    """For `openai-chat`, what its server demands beyond the standard. By default it follows from
    the host and the model's name."""

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the name of a variable, in capitals, and not the key itself")
        return name

    @field_validator("settings")
    @classmethod
    def _sets_no_reserved_field(cls, settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(settings.keys() & _RESERVED_FIELDS):
            raise ValueError(f"remove `{taken[0]}`, which Latchwork controls")
        return settings


class Model(Options, frozen=True):
    """A model with all its options decided, as `resolve` returns it."""

    api: Api
    cloud: str | None = Field(default=None, exclude_if=_is_unset)
    """The cloud that serves the model, or None if it is reached without one."""
    name: str
    """The provider's name for the model."""
    context_window: PositiveInt = DEFAULT_CONTEXT_WINDOW
    max_output: PositiveInt = DEFAULT_MAX_OUTPUT
    """The most tokens in a reply, reasoning included."""
    fallbacks: tuple["Model", ...] = ()
    """The models to try, in order, when this one keeps failing."""

    @property
    def provider(self) -> str:
        """The provider's name in a spec."""
        return self.cloud or _IMPLIED_PROVIDERS.get(self.api, self.api)

    @property
    def label(self) -> str:
        """The model's name in steps and messages, such as "openai:NAME"."""
        return self.api if self.api == "scripted" else f"{self.provider}:{self.name}"

    @property
    def wire_name(self) -> str:
        """The name by which a request asks for the model."""
        return self.deployment or self.name

    @property
    def signer(self) -> str:
        """Names whoever can verify the model's signed reasoning. Each cloud has its own keys."""
        return self.label if self.cloud else self.name

    @property
    def support(self) -> Support | None:
        """The model's row in the table of what is supported, or None if it has no provider."""
        return support_for(self.provider, self.name, self.api)

    @property
    def has_provider(self) -> bool:
        """Whether the model is reached over HTTP, unlike a scripted model or a local embedder."""
        return self.api not in ("scripted", "local")

    @property
    def narrows(self) -> bool:
        """Whether a request can declare all the tools, and offer the model only some of them.

        The offer can then change from turn to turn without spoiling the provider's prompt cache.
        """
        if self.narrow_menu is None:
            return bool((support := self.support) and support.narrow_menu)
        return self.narrow_menu and self.api in ("responses", "messages")

    def in_region(self, region: str | None) -> "Model":
        """Return this model and its fallbacks, restricted to their endpoints in one region.

        Those that have no endpoint there are dropped, so a fallback can become the main model.

        Args:
            region: The run's region. With None, the model is returned unchanged.

        Raises:
            ConfigError: None of the models has an endpoint in the region.
        """
        if region is None or not self.has_provider:
            return self
        chain = (self, *self.fallbacks)
        served = [model._only_in(region) for model in chain if region in model.regions]
        if not served:
            known = ", ".join(sorted({name for model in chain for name in model.regions}))
            raise ConfigError(
                f"{self.label} has no endpoint in the region {region!r} (it has: "
                f"{known or 'none'}). Add one under `regions` in its alias in latchwork.toml."
            )
        return served[0].model_copy(update={"fallbacks": tuple(served[1:])})

    def at(self, address: str) -> "Model":
        """Return this model as it is served at another address.

        Args:
            address: A base URL, or a cloud's name for a location.
        """
        place = (
            {"endpoint": address} if host_of(address) else {"endpoint": None, "location": address}
        )
        return self.model_copy(update=place)

    def _only_in(self, region: str) -> "Model":
        address = self.regions[region]
        return self.at(address).model_copy(update={"regions": {region: address}, "fallbacks": ()})


SCRIPTED = Model(
    api="scripted",
    name="scripted",
    context_window=100_000_000,
    price=Price(input=Decimal(0), output=Decimal(0)),
    stream=False,
)
"""The `Model` of every agent whose replies come from a script."""
