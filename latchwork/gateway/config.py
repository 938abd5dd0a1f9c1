"""From a model's spec, or its alias in latchwork.toml, to the `Model` that a run pins."""

import os
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt, ValidationError, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, TomlConfigSettingsSource

from latchwork.gateway.catalogue import listed_context_window
from latchwork.gateway.model import (
    DEFAULT_CONTEXT_WINDOW,
    DEFAULT_MAX_OUTPUT,
    PROVIDERS,
    Model,
    ModelConfigError,
    Options,
    Price,
)

_SPECS = "openai:NAME, openai-chat:NAME or anthropic:NAME"


class Alias(Options, frozen=True, str_strip_whitespace=True):
    """One `[models.NAME]` table."""

    provider: str
    model: str = Field(min_length=1)
    context_window: PositiveInt | None = None
    max_output: PositiveInt | None = None
    fallbacks: tuple[str, ...] = ()

    @field_validator("provider")
    @classmethod
    def _is_known(cls, provider: str) -> str:
        if provider not in PROVIDERS:
            raise ValueError(_unknown_provider(provider))
        return provider


class _File(BaseSettings, extra="ignore"):
    models: dict[str, Alias] = Field(default_factory=dict)

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *args: Any, **kwargs: Any) -> Any:
        return (_TomlSource(settings_cls, _config_path()),)


class _TomlSource(TomlConfigSettingsSource):
    def _read_file(self, file_path: Path | Traversable) -> dict[str, Any]:
        # Windows editors write a byte-order mark, which tomllib takes for a syntax error.
        return tomllib.loads(file_path.read_text(encoding="utf-8-sig"))


def resolve(spec: str) -> Model:
    """The model that `spec` means now: PROVIDER:NAME, or an alias from latchwork.toml."""
    alias = _look_up(spec)
    try:
        fallbacks = tuple(_pin(_look_up(fallback)) for fallback in alias.fallbacks)
    except ModelConfigError as error:
        raise ModelConfigError(f"models.{spec}.fallbacks: {error}") from None
    return _pin(alias).model_copy(update={"fallbacks": fallbacks})


def _look_up(spec: str) -> Alias:
    provider, colon, name = (part.strip() for part in spec.partition(":"))
    if not colon:
        return _named_alias(spec)
    if provider not in PROVIDERS:
        raise ModelConfigError(f"The model {spec!r} has an {_unknown_provider(provider)}")
    if not name:
        raise ModelConfigError(f"{spec!r} names no model. Write {provider}:NAME.")
    return Alias(provider=provider, model=name)


def _named_alias(name: str) -> Alias:
    aliases = _read_aliases()
    if name not in aliases:
        raise ModelConfigError(
            f"Unknown model {name!r}.{_suggest(name, aliases)} Write {_SPECS}, "
            f"or declare [models.{name}] in {_config_path()}."
        )
    return aliases[name]


def _pin(alias: Alias) -> Model:
    options = {name: getattr(alias, name) for name in Options.model_fields}
    options["endpoint"] = alias.endpoint or next(iter(alias.regions.values()), None)
    model = Model(api=PROVIDERS[alias.provider], name=alias.model, **options)
    window = alias.context_window or listed_context_window(model) or DEFAULT_CONTEXT_WINDOW
    max_output = alias.max_output or max(1, min(DEFAULT_MAX_OUTPUT, window // 4))
    if max_output >= window:
        raise ModelConfigError(
            f"{model.label}: a `max_output` of {max_output} leaves no room for input in a "
            f"`context_window` of {window}. Lower the first or raise the second."
        )
    return model.model_copy(update={"context_window": window, "max_output": max_output})


def _config_path() -> Path:
    if not (named := os.environ.get("LATCHWORK_CONFIG")):
        return Path("latchwork.toml").absolute()
    if not (path := Path(named).expanduser()).is_file():
        raise ModelConfigError(f"LATCHWORK_CONFIG names {path}, which is not a file.")
    return path


def _read_aliases() -> dict[str, Alias]:
    try:
        return _File().models
    except ValidationError as error:
        problem = " ".join(map(_explain, error.errors()))
    except UnicodeDecodeError:
        problem = "this is not UTF-8 text. Save it as UTF-8."
    except (tomllib.TOMLDecodeError, OSError) as error:
        problem = str(error)
    raise ModelConfigError(f"{_config_path()}: {problem}")


def _explain(error: ErrorDetails) -> str:
    """One problem, without the value, which may be a key that was pasted in the wrong place."""
    *table, key = map(str, error["loc"])
    where = ".".join([*table, key])
    match error["type"]:
        case "extra_forbidden":
            known = Price.model_fields if table[2:] == ["price"] else Alias.model_fields
            return f"{where} is not a known key.{_suggest(key, known)}"
        case "missing":
            return f"{where} is missing."
        case "model_type" | "dict_type":
            return f"{where} must be a table."
        case "tuple_type":
            return f"{where} must be a list, in square brackets."
    return f"{where}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."


def _unknown_provider(provider: str) -> str:
    return (
        f"unknown provider {provider!r}.{_suggest(provider, PROVIDERS)} "
        "For any server that is compatible with OpenAI's, use openai-chat."
    )


def _suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(choices)}." if choices else ""
