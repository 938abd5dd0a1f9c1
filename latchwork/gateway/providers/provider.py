"""The base class of providers. Its defaults suit a server that takes a bearer token."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from decimal import Decimal
from typing import Any, ClassVar

import httpx2

from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.model import Model

CredentialChain = Callable[[], ModelCredentials]
"""Returns a cloud's current credentials, and blocks while it refreshes them."""

ANTHROPIC_VERSION = "2026-10-21"
"""The version of Messages that Bedrock and Vertex AI are asked for, in the request's body."""


class Provider(ABC):
    """A place that serves models.

    Attributes:
        catalogue_id: Its id in the genai-prices package.
        extra: For a cloud, the extra that installs its SDK. A cloud has a credential chain.
        families: For a cloud, the models that Latchwork can call there, in words.
        address_options: Which of the options `location` and `project` it has.
        default_url: The base URL of its public API, if it has only one.
        takes_sdk_headers: Whether the headers that OpenAI's and Anthropic's SDKs read from the
            environment, such as an organization's id, are meant for it.
    """

    catalogue_id: ClassVar[str]
    extra: ClassVar[str | None] = None
    families: ClassVar[str] = ""
    address_options: ClassVar[tuple[str, ...]] = ()
    default_url: ClassVar[str] = ""
    takes_sdk_headers: ClassVar[bool] = False

    @abstractmethod
    def base_url(self, model: Model) -> str:
        """Return the base URL of a model that has no `endpoint`, or "" if it is not configured.

        Args:
            model: The model.
        """

    @abstractmethod
    def address_help(self, model: Model) -> str:
        """Return a sentence that says what to set if `base_url` gives no usable URL.

        Args:
            model: The model.
        """

    def check_address(self, model: Model) -> None:  # noqa: B027
        """Check that a model has every part of its address that its base URL does not hold.

        Args:
            model: The model, with the project of its credentials if it names none.

        Raises:
            ModelError: A part is missing.
        """

    def key_variables(self, model: Model) -> dict[str, str]:
        """Return the variables that may hold a key, each with its field in `ModelCredentials`.

        Args:
            model: The model.
        """
        return {}

    def api_at(self, address: str) -> str | None:
        """Return the API that an alias's address implies, if it implies one.

        Args:
            address: Its endpoint or location, or "" if it has neither.
        """
        return None

    def reshape(
        self, model: Model, body: dict[str, Any], headers: dict[str, str]
    ) -> dict[str, Any]:
        """Return a request's body as this provider takes it.

        The result may depend on neither the address nor the environment, since a stored step is
        rebuilt without them.

        Args:
            model: The model.
            body: The body as the API defines it.
            headers: The API's own headers.
        """
        return body

    def request_url(self, model: Model, base: str, path: str) -> str:
        """Return the URL to which a request is posted.

        Args:
            model: The model.
            base: Its base URL.
            path: The path that the API defines.
        """
        root, mark, query = base.partition("?")
        return f"{root.rstrip('/')}{path}{'&' if mark and '?' in path else mark}{query}"

    def authorization(
        self, model: Model, credentials: ModelCredentials, url: str, body: bytes
    ) -> dict[str, str]:
        """Return the headers that authenticate a request.

        Args:
            model: The model.
            credentials: The credentials, which hold a secret.
            url: The request's URL.
            body: Its body.
        """
        return {"Authorization": f"Bearer {credentials.token or credentials.api_key}"}

    def open_chain(self) -> CredentialChain:
        """Return a cloud's own chain of credentials. This blocks, and may reach the network."""
        raise NotImplementedError

    def events(self, response: httpx2.Response) -> AsyncIterator[str] | None:
        """Return the data of each event in a streamed response, or None if it is not a stream.

        Args:
            response: The response, whose body has not been read.
        """
        if "text/event-stream" not in response.headers.get("content-type", ""):
            return None
        return (event.data async for event in httpx2.EventSource(response, max_event_size=None))

    def price_factor(self, model: Model) -> Decimal:
        """Return what a model's listed price must be multiplied by at this provider.

        Args:
            model: The model.
        """
        return Decimal(1)


def first_set(*variables: str) -> str:
    """Return the value of the first of some environment variables that has one, or else "".

    Args:
        *variables: Their names.
    """
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
