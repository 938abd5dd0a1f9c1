"""Where a model is reached and with which key, read from the environment at each attempt."""

import os
from dataclasses import dataclass, field
from typing import Literal

from latchwork.gateway.exchange import ModelError
from latchwork.gateway.model import Model, host_of

Sdk = Literal["openai", "anthropic"]

_BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY", _BEARER_VARIABLE),
}
_HOMES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


@dataclass(frozen=True)
class Access:
    sdk: Sdk
    url: str
    variable: str | None = None
    key: str | None = field(default=None, repr=False)

    @property
    def is_bearer_token(self) -> bool:
        return self.variable == _BEARER_VARIABLE


def sdk_of(model: Model) -> Sdk:
    return "anthropic" if model.api == "messages" else "openai"


def url_of(model: Model) -> str:
    sdk = sdk_of(model)
    return model.endpoint or os.environ.get(f"{sdk.upper()}_BASE_URL") or _HOMES[sdk]


def access_to(model: Model) -> Access:
    sdk, url = sdk_of(model), url_of(model)
    if host_of(url) is None:
        problem = f"{sdk.upper()}_BASE_URL must be a whole URL, starting with http:// or https://."
        raise ModelError(problem, "permanent", may_have_cost=False)
    variables = _key_variables(model)
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise _denied(f"{variable} holds characters that no key has. Set it afresh.")
            return Access(sdk, url, variable, key)
    if model.api_key_env or url.rstrip("/") == _HOMES[sdk]:
        remedy = f"Set {variables[0]} for the worker" if variables else "Set `api_key_env`"
        raise _denied(f"{model.label} needs a key. {remedy}.")
    return Access(sdk, url)


def _key_variables(model: Model) -> tuple[str, ...]:
    if model.api_key_env:
        return (model.api_key_env,)
    # An alias's endpoint may be anybody's server, so it gets only a key that the alias names.
    return () if model.endpoint else _KEY_VARIABLES[sdk_of(model)]


def _denied(message: str) -> ModelError:
    return ModelError(message, "denied", may_have_cost=False)
