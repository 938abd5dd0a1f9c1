"""Finds the URL and the credentials for one attempt. The environment is read again for each.

Credentials come from the first of these that has any: the tenant's own account, the variable that
the alias names, the provider's usual variables, and a cloud's own chain.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import httpx2
from pydantic import ValidationError

from latchwork.gateway.accounts import Account
from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.exchange import ErrorKind, ModelError
from latchwork.gateway.model import Model, host_of
from latchwork.gateway.providers import PROVIDERS, provider_of
from latchwork.gateway.providers.provider import CredentialChain, first_set
from latchwork.text import shorten

_CHAIN_SECONDS = 60
# The clouds' SDKs give these names to the errors of a token service that cannot be reached.
_NETWORK_ERRORS = {"ConnectionError", "TransportError", "ServiceRequestError", "TimeoutError"}


@dataclass(frozen=True)
class Access:
    """Where one attempt goes, and with which credentials.

    Attributes:
        model: The model, at its account's address.
        url: The base URL.
        remedy: What to do if the provider refuses the credentials.
        credentials: The credentials, or None if none are sent.
        private: What the tenant's account has besides its secret that must not be stored.
        tenant: The tenant whose own account it is, or None if it is the installation's.
        is_from_chain: Whether the credentials came from a cloud's chain.
    """

    model: Model
    url: str
    remedy: str
    credentials: ModelCredentials | None = None
    private: tuple[str, ...] = field(default=(), repr=False)
    tenant: str | None = None
    is_from_chain: bool = False

    @property
    def key(self) -> str | None:
        """The secret that is sent, if one is."""
        return self.credentials.sent_secret if self.credentials else None


def url_of(model: Model) -> str:
    """Return a model's base URL: its own endpoint, or else what its provider's variables give.

    Args:
        model: The model.
    """
    return model.endpoint or provider_of(model).base_url(model)


class CloudChains:
    """The clouds' chains of credentials. Each is opened when an attempt first needs it."""

    def __init__(self) -> None:
        self._open: dict[str, CredentialChain] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def credentials(self, cloud: str) -> ModelCredentials:
        """Return a cloud's current credentials, which its SDK refreshes before they expire.

        Args:
            cloud: The provider's name.

        Raises:
            ModelError: The chain has none, or its token service cannot be reached.
        """
        try:
            # One thread at a time asks, so that a slow token service cannot take all the threads.
            async with asyncio.timeout(_CHAIN_SECONDS), self._locks[cloud]:
                return await asyncio.to_thread(self._ask, cloud)
        except Exception as error:
            said = shorten(" ".join(f"{type(error).__name__}: {error}".split()), 500)
            failure = ModelError(
                f"The credential chain of {cloud} gave no credentials ({said}). To use a key "
                "instead, name its variable in the alias's `api_key_env`.",
                "passing" if _is_temporary(error) else "denied",
                may_have_cost=False,
            )
        self.forget(cloud)
        raise failure

    def forget(self, cloud: str) -> None:
        """Have the next attempt open a cloud's chain afresh, and so see any new credentials.

        Args:
            cloud: The provider's name.
        """
        self._open.pop(cloud, None)

    def _ask(self, cloud: str) -> ModelCredentials:
        chain = self._open[cloud] = self._open.get(cloud) or PROVIDERS[cloud].open_chain()
        return chain()


def _is_temporary(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_network = any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)
    is_retryable = getattr(error, "retryable", False) is True
    return is_network or is_retryable or _is_temporary(error.__cause__ or error.__context__)


async def access_to(account: Account, chains: CloudChains) -> Access:
    """Return the URL and the credentials with which to call a model.

    A server other than the provider's own may need no key, so a missing key is an error there only
    if the alias names a variable.

    Args:
        account: The account, with its model.
        chains: The clouds' chains.

    Raises:
        ModelError: The account cannot be used, the base URL is missing or malformed, or the
            credentials are.
    """
    if account.failure:
        raise account.failure
    access = await _with_credentials(account, chains)
    provider_of(access.model).check_address(access.model)
    return access


async def _with_credentials(account: Account, chains: CloudChains) -> Access:
    model, given = account.addressed, account.credentials
    provider, url = provider_of(model), url_of(model)
    if host_of(url) is None:
        kind: ErrorKind = "denied" if model.cloud else "permanent"
        raise ModelError(provider.address_help(model), kind, may_have_cost=False)
    private = _private_parts(given, url) if given else ()
    if given and account.tenant:
        remedy = "Check what the model_credentials hook returns for this tenant."
        sent = given if given.sent_secret else None
        return Access(model, url, remedy, sent, private, account.tenant)
    variables = _key_variables(model)
    for variable, holds in variables.items():
        if key := first_set(variable):
            remedy = f"Check the key in {variable} and its account."
            return Access(model, url, remedy, _from_variable(model, variable, holds, key), private)
    if model.cloud and not model.api_key_env:
        found = await chains.credentials(model.cloud)
        model = model.model_copy(update={"project": model.project or found.project})
        remedy = f"Check the identity that the credential chain of {model.cloud} finds."
        return Access(model, url, remedy, found, private, is_from_chain=True)
    if model.api_key_env or url.rstrip("/") == provider.default_url:
        remedy = f"Set {next(iter(variables))} for the worker" if variables else "Set `api_key_env`"
        raise _denied(f"{model.label} needs a key. {remedy}.")
    fix = "name its variable in `api_key_env`" if model.endpoint else "set the SDK's variable"
    return Access(model, url, f"No key was sent: {fix}.", private=private)


def _key_variables(model: Model) -> dict[str, str]:
    usual = provider_of(model).key_variables(model)
    if model.api_key_env:
        return {model.api_key_env: usual.get(model.api_key_env, "api_key")}
    # An alias's endpoint may be anybody's server, so it gets only a key that the alias names.
    return {} if model.endpoint else usual


def _from_variable(model: Model, variable: str, holds: str, key: str) -> ModelCredentials:
    secret: dict[str, Any] = {holds: key}
    try:
        return ModelCredentials(model.provider, **secret)
    except ValidationError:
        pass  # The error below is raised outside `except`, so that it is not chained to the key.
    raise _denied(f"{variable} holds characters that no key has. Set it afresh.")


def _private_parts(given: ModelCredentials, url: str) -> tuple[str, ...]:
    host = httpx2.URL(url).host if given.endpoint or given.location or given.region else None
    return tuple(filter(None, (given.aws_access_key_id, host, given.project)))


def _denied(message: str) -> ModelError:
    return ModelError(message, "denied", may_have_cost=False)
