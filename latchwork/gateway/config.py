"""Turns a model's spec, or its alias in latchwork.toml, into the `Model` that a run stores."""

import re
from typing import Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from latchwork.agents.errors import MissingExtra, require_extra
from latchwork.config import ConfigError, config_path, read_table
from latchwork.gateway.access import url_of
from latchwork.gateway.apis.gemini import check_settings
from latchwork.gateway.catalogue import listed_context_window
from latchwork.gateway.model import (
    DEFAULT_CONTEXT_WINDOW,
    DEFAULT_MAX_OUTPUT,
    Dialect,
    Model,
    Options,
    host_of,
)
from latchwork.gateway.providers import PROVIDERS
from latchwork.gateway.support import HttpApi, support_for
from latchwork.text import suggest

_SPECS = ", ".join(f"{provider}:NAME" for provider in PROVIDERS)
# The first pattern that is found in "HOST NAME" gives a model's dialect. Those for Mistral and
# DeepSeek match only the names on the makers' own APIs, since other hosts have other demands.
_DIALECTS: dict[Dialect, str] = {
    "mistral": r"\.mistral\.ai | [\w-]*[sx]tral[\w.-]*-(latest|\d{4})$",
    "alternating": r" .*([sx]tral\b|gemma|sonar)",
    "gemini": r" (.*/)?gemini-(?![12]\b)",
    "deepseek": r" (deepseek-(?!r1)|kimi-)[\w.-]+$",
}


class Alias(Options, frozen=True, str_strip_whitespace=True):
    """One `[models.NAME]` table of latchwork.toml."""

    provider: str
    """`openai`, `anthropic`, `gemini`, `azure`, `bedrock`, `vertex`, or `openai-chat` for any
    server with Chat Completions."""
    model: str = Field(min_length=1)
    """The provider's name for the model."""
    api: HttpApi | None = None
    """For a cloud, the API that the model speaks. By default it follows from the model's name."""
    context_window: PositiveInt | None = None
    """The model's window in tokens. By default, what genai-prices lists, or else 128,000."""
    max_output: PositiveInt | None = None
    """The most tokens in a reply, reasoning included. By default 8,192, or a quarter of the window
    if that is less."""
    fallbacks: tuple[str, ...] = ()
    """The aliases or `PROVIDER:NAME` models to try, in order, when this one keeps failing."""

    @field_validator("provider")
    @classmethod
    def _is_known(cls, provider: str) -> str:
        if provider not in PROVIDERS:
            raise ValueError(_unknown_provider(provider))
        return provider

    @model_validator(mode="after")
    def _suits_its_provider(self) -> Self:
        takes = PROVIDERS[self.provider].address_options
        for option in ("location", "project"):
            if getattr(self, option) and option not in takes:
                raise ValueError(f"remove `{option}`, which {self.provider} does not have")
        for region, address in self.regions.items():
            if not (host_of(address) or "location" in takes):
                raise ValueError(f"regions.{region} must be a whole URL, starting with https://")
        return self


def alias_names() -> list[str]:
    """Return the names of the aliases in latchwork.toml.

    Raises:
        ConfigError: One of them is not valid.
    """
    return list(_aliases())


def resolve(spec: str) -> Model:
    """Return the model that a spec means under the present configuration.

    Args:
        spec: "PROVIDER:NAME", or the name of an alias in latchwork.toml.

    Raises:
        ConfigError: The spec or one of its fallbacks is unknown, or its alias is not valid.
    """
    alias = _look_up(spec)
    try:
        fallbacks = tuple(_model_of(_look_up(fallback)) for fallback in alias.fallbacks)
    except ConfigError as error:
        raise ConfigError(f"models.{spec}.fallbacks: {error}") from None
    return _model_of(alias).model_copy(update={"fallbacks": fallbacks})


def _look_up(spec: str) -> Alias:
    provider, colon, name = (part.strip() for part in spec.partition(":"))
    if not colon:
        return _named_alias(spec)
    if provider not in PROVIDERS:
        raise ConfigError(f"The model {spec!r} has an {_unknown_provider(provider)}")
    if not name:
        raise ConfigError(f"{spec!r} names no model. Write {provider}:NAME.")
    return Alias(provider=provider, model=name)


def _aliases() -> dict[str, Alias]:
    aliases: dict[str, Alias] = read_table("models", dict[str, Alias], {})
    return aliases


def _named_alias(name: str) -> Alias:
    aliases = _aliases()
    if name not in aliases:
        hint = f"{suggest(name, aliases)} " if aliases else ""
        raise ConfigError(
            f"Unknown model {name!r}. {hint}Write {_SPECS}, "
            f"or declare [models.{name}] in {config_path()}."
        )
    return aliases[name]


def _model_of(alias: Alias) -> Model:
    model = _at_its_provider(alias)
    if model.api == "gemini":
        check_settings(model)
    if model.api == "chat" and "dialect" not in alias.model_fields_set:
        model = model.model_copy(update={"dialect": _default_dialect(model)})
    window = alias.context_window or listed_context_window(model) or DEFAULT_CONTEXT_WINDOW
    max_output = alias.max_output or max(1, min(DEFAULT_MAX_OUTPUT, window // 4))
    if max_output >= window:
        raise ConfigError(
            f"{model.label}: a `max_output` of {max_output} leaves no room for input in a "
            f"`context_window` of {window}. Lower the first or raise the second."
        )
    return model.model_copy(update={"context_window": window, "max_output": max_output})


def _at_its_provider(alias: Alias) -> Model:
    """Return an alias's model with its API and its address, and with a cloud's defaults."""
    provider, label = PROVIDERS[alias.provider], f"{alias.provider}:{alias.model}"
    address = alias.endpoint or alias.location or next(iter(alias.regions.values()), None)
    api = alias.api or provider.api_at(address or "")
    if (support := support_for(alias.provider, alias.model, api)) is None:
        why = f"has no API {api!r}" if api else f"is supported for {provider.families} only"
        raise ConfigError(f"{label} cannot be called, since {alias.provider} {why}.")
    options = {name: getattr(alias, name) for name in Options.model_fields}
    if provider.extra:
        try:
            require_extra(provider.extra, label)
        except MissingExtra as error:
            raise ConfigError(str(error)) from None
        options |= {"cloud": alias.provider, "settings": support.settings | alias.settings}
        for feature in ("structured_output", "narrow_menu"):
            if options[feature] is None:
                options[feature] = getattr(support, feature)
    model = Model(api=support.api, name=alias.model, **options)
    return model.at(address) if address else model


def _default_dialect(model: Model) -> Dialect:
    served = f"{host_of(url_of(model))} {model.name}".lower()
    return next(
        (name for name, pattern in _DIALECTS.items() if re.search(pattern, served)), "standard"
    )


def _unknown_provider(provider: str) -> str:
    return (
        f"unknown provider {provider!r}. {suggest(provider, PROVIDERS)} "
        "For any server that is compatible with OpenAI's, use openai-chat."
    )
