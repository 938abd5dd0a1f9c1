"""Azure OpenAI, and Claude and other makers' models in Microsoft Foundry.

An endpoint may be the resource's own URL, or any longer one that Azure's portal shows. Requests go
to the resource's `v1` API, unless the endpoint has a dated `api-version`.
"""

import re
from urllib.parse import quote

import httpx2

from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.model import Model
from latchwork.gateway.providers.provider import CredentialChain, Provider, first_set

_SCOPE = "https://ai.azure.com/.default"
_BELOW_RESOURCE = re.compile(r"/(openai|anthropic)(/(v1|deployments|responses)\b.*)?/?$|/$")


class Azure(Provider):
    """Azure, with a resource's key or with a token from `DefaultAzureCredential`."""

    catalogue_id = "azure"
    extra = "azure"

    def base_url(self, model: Model) -> str:
        """Return the resource's URL from the variables of the SDK for the model's maker.

        Args:
            model: The model.
        """
        if model.api != "messages":
            return first_set("AZURE_OPENAI_ENDPOINT")
        resource = first_set("ANTHROPIC_FOUNDRY_RESOURCE")
        named = resource and f"https://{resource}.services.ai.azure.com"
        return first_set("ANTHROPIC_FOUNDRY_BASE_URL") or named

    def address_help(self, model: Model) -> str:
        """Return a sentence that names the variable for the resource's URL.

        Args:
            model: The model.
        """
        is_claude = model.api == "messages"
        variable = "ANTHROPIC_FOUNDRY_BASE_URL" if is_claude else "AZURE_OPENAI_ENDPOINT"
        return f"{model.label} needs its resource's URL. Set {variable}, or `endpoint` in an alias."

    def key_variables(self, model: Model) -> dict[str, str]:
        """Return the variables that the SDK for the model's maker reads on Azure.

        Args:
            model: The model.
        """
        if model.api == "messages":
            return {"ANTHROPIC_FOUNDRY_API_KEY": "api_key"}
        return {"AZURE_OPENAI_API_KEY": "api_key", "AZURE_OPENAI_AD_TOKEN": "token"}

    def api_at(self, address: str) -> str | None:
        """Return the API that a URL copied from the portal belongs to, if its path says so.

        Args:
            address: The alias's endpoint.
        """
        if "/anthropic/v1" in address:
            return "messages"
        return "chat" if re.search(r"/deployments/|/chat/completions", address) else None

    def request_url(self, model: Model, base: str, path: str) -> str:
        """Return the request's URL, in the `v1` API or in the dated one that the endpoint names.

        Args:
            model: The model.
            base: Its base URL.
            path: The path that the API defines.
        """
        url = httpx2.URL(base)
        resource = str(url.copy_with(path=_BELOW_RESOURCE.sub("", url.path), query=None))
        resource = resource.rstrip("/")
        if model.api == "messages":
            return f"{resource}/anthropic{path}"
        version = url.params.get("api-version", "")
        query = version and f"?api-version={quote(version, safe='')}"
        if not version[:1].isdigit():
            return f"{resource}/openai/v1{path}{query}"
        if path == "/responses":
            return f"{resource}/openai{path}{query}"
        named = re.search(r"/deployments/([^/]+)", url.path)
        deployment = quote(named[1] if named else model.wire_name, safe="")
        return f"{resource}/openai/deployments/{deployment}{path}{query}"

    def authorization(
        self, model: Model, credentials: ModelCredentials, url: str, body: bytes
    ) -> dict[str, str]:
        """Return the header with the resource's key, or with the Entra token.

        Args:
            model: The model.
            credentials: The credentials.
            url: The request's URL.
            body: The request's body.
        """
        if credentials.api_key:
            return {"X-Api-Key" if model.api == "messages" else "api-key": credentials.api_key}
        return super().authorization(model, credentials, url, body)

    def open_chain(self) -> CredentialChain:
        """Return a function that gives an Entra token, and renews it before it expires."""
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
        return lambda: ModelCredentials("azure", token=token())
