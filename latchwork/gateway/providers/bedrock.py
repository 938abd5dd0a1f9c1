"""Claude and OpenAI's models on Amazon Bedrock.

Bedrock has two endpoints, and a model's id says which one serves it. An id that is only a maker and
a name belongs to *Mantle*, which speaks the makers' APIs as they are. One with a prefix such as
`us.`, a version or an ARN belongs to the *runtime*. There, Claude's API is called `invoke`: the
model is named in the path, and streams come in AWS's binary frames.
"""

import json
import re
from base64 import b64decode
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import httpx2

from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.exchange import ModelError, ReportedError
from latchwork.gateway.model import Model
from latchwork.gateway.providers.provider import (
    ANTHROPIC_VERSION,
    CredentialChain,
    Provider,
    first_set,
)
from latchwork.gateway.support import MANTLE_ID

_REGION_IN_HOST = re.compile(r"\bbedrock-[a-z-]+\.([a-z0-9-]+)\.")


class Bedrock(Provider):
    """Bedrock, with a Bedrock API key or with requests that botocore's credentials sign."""

    catalogue_id = "aws"
    extra = "bedrock"
    families = "Claude and OpenAI's models"
    address_options = ("location",)

    def base_url(self, model: Model) -> str:
        """Return the public URL of Mantle or of the runtime, in the model's AWS region.

        Args:
            model: The model.
        """
        if not (region := _region(model)):
            return ""
        if _is_on_mantle(model):
            return f"https://bedrock-mantle.{region}.api.aws"
        return f"https://bedrock-runtime.{region}.amazonaws.com"

    def address_help(self, model: Model) -> str:
        """Return a sentence that says how to set the AWS region.

        Args:
            model: The model.
        """
        return f"{model.label} needs an AWS region. Set AWS_REGION, or `location` in an alias."

    def check_address(self, model: Model) -> None:
        """Raise `ModelError` if there is no AWS region, which signing needs for any endpoint.

        Args:
            model: The model.
        """
        if not _region(model):
            raise ModelError(self.address_help(model), "denied", may_have_cost=False)

    def key_variables(self, model: Model) -> dict[str, str]:
        """Return the variable that holds a Bedrock API key.

        Args:
            model: The model.
        """
        return {"AWS_BEARER_TOKEN_BEDROCK": "api_key"}

    def reshape(
        self, model: Model, body: dict[str, Any], headers: dict[str, str]
    ) -> dict[str, Any]:
        """Return the body. `invoke` takes the version and the betas in it, but not the model.

        Args:
            model: The model.
            body: The request's body.
            headers: The API's own headers.
        """
        if model.api != "messages" or _is_on_mantle(model):
            return body
        kept = {key: value for key, value in body.items() if key not in ("model", "stream")}
        if betas := headers.get("anthropic-beta"):
            kept["anthropic_beta"] = betas.split(",")
        return {"anthropic_version": ANTHROPIC_VERSION} | kept

    def request_url(self, model: Model, base: str, path: str) -> str:
        """Return the request's URL, whose path depends on the endpoint and the model's maker.

        Args:
            model: The model.
            base: Its base URL.
            path: The path that the API defines.
        """
        if model.api != "messages":
            is_open_weight = _is_on_mantle(model) and "gpt-oss" in model.name
            path = f"/v1{path}" if is_open_weight else f"/openai/v1{path}"
        elif _is_on_mantle(model):
            path = f"/anthropic{path}"
        else:
            method = "invoke-with-response-stream" if model.stream else "invoke"
            path = f"/model/{quote(model.wire_name, safe=':')}/{method}"
        return super().request_url(model, base, path)

    def authorization(
        self, model: Model, credentials: ModelCredentials, url: str, body: bytes
    ) -> dict[str, str]:
        """Return the headers of AWS's Signature Version 4, or the one with a Bedrock API key.

        Args:
            model: The model.
            credentials: The credentials.
            url: The request's URL.
            body: The request's body.
        """
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        key_id, secret = credentials.aws_access_key_id, credentials.aws_secret_access_key
        if not (key_id and secret):
            return super().authorization(model, credentials, url, body)
        service = "bedrock-mantle" if _is_on_mantle(model) else "bedrock"
        request = AWSRequest("POST", url, data=body)
        keys = Credentials(key_id, secret, credentials.aws_session_token)
        SigV4Auth(keys, service, _region(model)).add_auth(request)
        return dict(request.headers.items())

    def open_chain(self) -> CredentialChain:
        """Return a function that gives botocore's credentials, renewed if they are temporary."""
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        if (found := Session().get_credentials()) is None:
            raise NoCredentialsError

        def current() -> ModelCredentials:
            keys = found.get_frozen_credentials()
            return ModelCredentials(
                "bedrock",
                aws_access_key_id=keys.access_key,
                aws_secret_access_key=keys.secret_key,
                aws_session_token=keys.token or None,
            )

        return current

    def events(self, response: httpx2.Response) -> AsyncIterator[str] | None:
        """Return the events of a stream, whether it is in AWS's binary frames or in SSE.

        Args:
            response: The response, whose body has not been read.
        """
        is_binary = "amazon.eventstream" in response.headers.get("content-type", "")
        return _events_in_frames(response) if is_binary else super().events(response)


def _is_on_mantle(model: Model) -> bool:
    return bool(re.search(MANTLE_ID, model.wire_name))


def _region(model: Model) -> str:
    """Return the AWS region of a model's endpoint, or "" if nothing says which it is."""
    if named := _REGION_IN_HOST.search(model.endpoint or ""):
        return named[1]
    given = model.location or first_set("AWS_REGION", "AWS_DEFAULT_REGION")
    return given or _profiles_region(first_set("AWS_PROFILE"), first_set("AWS_CONFIG_FILE"))


@lru_cache(maxsize=1)
def _profiles_region(*_variables: str) -> str:
    """Return the region in AWS's configuration file, which is read again if a variable changes."""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        return str(Session().get_config_variable("region") or "")
    except BotoCoreError:
        return ""


async def _events_in_frames(response: httpx2.Response) -> AsyncIterator[str]:
    """Yield the events of Messages that AWS has wrapped in its binary frames."""
    from botocore.eventstream import EventStreamBuffer

    frames = EventStreamBuffer()
    async for data in response.aiter_bytes():
        frames.add_data(data)
        for frame in frames:
            headers, payload = frame.headers, json.loads(frame.payload or "{}")
            if headers.get(":message-type") != "event":
                kind = headers.get(":exception-type") or headers.get(":error-code")
                raise ReportedError(
                    {"message": headers.get(":error-message")} | payload | {"type": kind}
                )
            if headers.get(":event-type") == "chunk":
                yield b64decode(payload["bytes"]).decode()
