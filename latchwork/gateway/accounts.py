"""Finds out whose account pays for an attempt, by asking the `model_credentials` hook.

The hook is asked again for each attempt, and its answer is kept only until that attempt ends. It is
not recorded for replays, which call no provider. Whatever goes wrong here fails the attempt: a
tenant that may have its own account never falls back on the installation's.
"""

import asyncio
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latchwork.agents.hooks import user_code
from latchwork.agents.loading import load_module
from latchwork.config import ConfigError
from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.exchange import ErrorKind, ModelError
from latchwork.gateway.model import Model
from latchwork.gateway.providers import PROVIDERS

CredentialsHook = Callable[[str], Any]

_HOOK_SECONDS = 30


@dataclass(frozen=True)
class Account:
    """The account through which one attempt reaches its model.

    Attributes:
        model: The model as it is configured, which decides a request's body and its price.
        tenant: The tenant whose own account it is, or None if it is the installation's.
        credentials: What the hook gave for this model, if anything.
        failure: Why no request may be sent, if none may.
        moved: The model at the address that the credentials give, if there are credentials.
    """

    model: Model
    tenant: str | None = None
    credentials: ModelCredentials | None = None
    failure: ModelError | None = None
    moved: Model | None = field(default=None, repr=False)

    @property
    def addressed(self) -> Model:
        """The model at the address that this account uses."""
        return self.moved or self.model

    @property
    def is_private(self) -> bool:
        """Whether the hook may have chosen the address, which must then not be stored."""
        return bool(self.credentials or self.failure)


def load_hook(name: str | None) -> CredentialsHook | None:
    """Import the hook that the setting `model_credentials` names, if it names one.

    Args:
        name: The setting, as "MODULE:FUNCTION".

    Raises:
        ConfigError: It does not name a function.
        DeclarationError: The module does not exist.
    """
    if name is None:
        return None
    module, _, function = name.partition(":")
    is_well_formed = module and function and not module.endswith(".py")
    hook = getattr(load_module(module), function, None) if is_well_formed else None
    if not callable(hook):
        raise ConfigError(
            "LATCHWORK_MODEL_CREDENTIALS names no function. Write MODULE:FUNCTION, "
            "as in `billing.accounts:model_credentials`."
        )
    found: CredentialsHook = hook
    return found


async def find_account(
    hook: CredentialsHook | None, model: Model, tenant: str, region: str | None
) -> Account:
    """Return the account for one attempt. A failure is returned in it, and not raised.

    Args:
        hook: The application's hook, if it has one.
        model: The model that is about to be called.
        tenant: The run's tenant.
        region: The region that the run is kept in, if any.
    """
    if hook is None or not model.has_provider:
        return Account(model)

    def failed(problem: str, kind: ErrorKind) -> Account:
        return Account(model, tenant, failure=ModelError(problem, kind, may_have_cost=False))

    try:
        answer = await asyncio.wait_for(user_code.run(partial(hook, tenant)), _HOOK_SECONDS)
    except Exception as error:
        return failed(f"The model_credentials hook failed ({_described(error)}).", "passing")
    if answer is None:
        return Account(model)
    offered = answer if isinstance(answer, list | tuple) else [answer]
    if fault := _fault_in(offered):
        return failed(f"The model_credentials hook returned {fault}", "denied")
    for credentials in offered:
        if addressed := _addressed(model, credentials, region):
            is_own = credentials.sent_secret or credentials.endpoint
            return Account(model, tenant if is_own else None, credentials, moved=addressed)
    where = f" in the region {region!r}" if region else ""
    problem = f"The model_credentials hook gives this tenant no account for {model.label}{where}."
    return failed(problem, "no_account")


def _fault_in(offered: Sequence[Any]) -> str | None:
    for each in offered:
        if not isinstance(each, ModelCredentials):
            return f"a {type(each).__name__}. Return ModelCredentials, a list of them, or None."
        if each.provider not in PROVIDERS:
            # The name is not repeated, since a key may have been passed in its place.
            return f"credentials for an unknown provider. Name one of {', '.join(PROVIDERS)}."
        for option in ("location", "project"):
            if getattr(each, option) and option not in PROVIDERS[each.provider].address_options:
                return f"a `{option}` for {each.provider}, which has none."
    return None


def _addressed(model: Model, credentials: ModelCredentials, region: str | None) -> Model | None:
    """Return the model at the address that the credentials give, or None if they do not apply."""
    if credentials.provider != model.provider or not fnmatchcase(model.name, credentials.models):
        return None
    address = credentials.endpoint or credentials.location
    # A run that is kept in a region may go elsewhere only to a place that is said to be in it.
    if region and (address or credentials.region) and credentials.region != region:
        return None
    if credentials.region and not (address := address or model.regions.get(credentials.region)):
        return None
    given = {name: getattr(credentials, name) for name in ("location", "project")}
    model = model.model_copy(update={name: value for name, value in given.items() if value})
    return model.at(address) if address else model


def _described(error: Exception) -> str:
    """Name an error and the line that raised it. Its message is left out, as it may hold a key."""
    if isinstance(error, ValidationError) and error.title == ModelCredentials.__name__:
        faults = (": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
        return f"invalid ModelCredentials: {'; '.join(faults)}"
    if isinstance(error, TimeoutError):
        return "it timed out"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
