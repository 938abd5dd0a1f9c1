"""Gemini and Claude on Google Cloud's Vertex AI. The path names the project and the model."""

import re
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.exchange import ModelError
from latchwork.gateway.model import Model
from latchwork.gateway.providers.provider import (
    ANTHROPIC_VERSION,
    CredentialChain,
    Provider,
    first_set,
)

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LOCATION_IN_HOST = re.compile(
    r"//(?:([a-z0-9-]+)-aiplatform|aiplatform\.(\w+)\.rep)\.googleapis\."
)
# Claude costs this much more outside the global endpoint, whose price is the one that is listed.
_REGIONAL_PREMIUM = Decimal("1.1")


class Vertex(Provider):
    """Vertex AI, with a token from Google's Application Default Credentials."""

    catalogue_id = "google"
    extra = "vertex"
    families = "Gemini and Claude"
    address_options = ("location", "project")

    def base_url(self, model: Model) -> str:
        """Return the public URL of the model's location.

        Args:
            model: The model.
        """
        match location := _location(model):
            case "global":
                return "https://aiplatform.googleapis.com"
            case "us" | "eu":
                return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{location}-aiplatform.googleapis.com"

    def address_help(self, model: Model) -> str:
        """Return a sentence that says how to set the location.

        Args:
            model: The model.
        """
        return "GOOGLE_CLOUD_LOCATION must name a location, such as europe-west4."

    def check_address(self, model: Model) -> None:
        """Raise `ModelError` if nothing names the project.

        Args:
            model: The model.
        """
        if not _project(model):
            problem = f"{model.label} needs a project. Set GOOGLE_CLOUD_PROJECT, or `project`."
            raise ModelError(problem, "denied", may_have_cost=False)

    def reshape(
        self, model: Model, body: dict[str, Any], headers: dict[str, str]
    ) -> dict[str, Any]:
        """Return the body. Claude's has the version in it, but not the model.

        Args:
            model: The model.
            body: The request's body.
            headers: The API's own headers.
        """
        if model.api != "messages":
            return body
        kept = {key: value for key, value in body.items() if key != "model"}
        return {"anthropic_version": ANTHROPIC_VERSION} | kept

    def request_url(self, model: Model, base: str, path: str) -> str:
        """Return the request's URL, which names the project, the location and the model.

        Args:
            model: The model.
            base: Its base URL.
            path: The path that the API defines.
        """
        place = f"projects/{_project(model)}/locations/{_location(model)}/publishers"
        if model.api == "gemini":
            path = f"/v1beta1/{place}/google{path.removeprefix('/v1beta')}"
        else:
            method = "streamRawPredict" if model.stream else "rawPredict"
            path = f"/v1/{place}/anthropic/models/{quote(model.wire_name, safe='@')}:{method}"
        return super().request_url(model, base, path)

    def authorization(
        self, model: Model, credentials: ModelCredentials, url: str, body: bytes
    ) -> dict[str, str]:
        """Return the header with the access token, or with an API key.

        Args:
            model: The model.
            credentials: The credentials.
            url: The request's URL.
            body: The request's body.
        """
        if credentials.api_key:
            return {"x-goog-api-key": credentials.api_key}
        return super().authorization(model, credentials, url, body)

    def open_chain(self) -> CredentialChain:
        """Return a function that gives an access token and its project, and renews the token."""
        import google.auth
        from google.auth.transport.requests import Request

        found: Any
        found, project = google.auth.default(scopes=[_SCOPE])

        def current() -> ModelCredentials:
            if not found.valid:
                found.refresh(Request())
            return ModelCredentials("vertex", token=found.token, project=project)

        return current

    def price_factor(self, model: Model) -> Decimal:
        """Return the premium that Claude costs outside the global endpoint, and otherwise 1.

        Args:
            model: The model.
        """
        is_regional_claude = model.api == "messages" and _location(model) != "global"
        return _REGIONAL_PREMIUM if is_regional_claude else Decimal(1)


def _project(model: Model) -> str:
    return model.project or first_set("GOOGLE_CLOUD_PROJECT")


def _location(model: Model) -> str:
    if named := _LOCATION_IN_HOST.search(model.endpoint or ""):
        return named[1] or named[2]
    return model.location or first_set("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
