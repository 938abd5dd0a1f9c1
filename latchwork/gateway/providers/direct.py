"""The makers' own APIs, and servers that are compatible with them. Each takes a plain key."""

from typing import ClassVar

from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.model import Model
from latchwork.gateway.providers.provider import Provider, first_set


class _Direct(Provider):
    """A provider with one public URL. The variables are those that its maker's SDK reads."""

    url_variable: ClassVar[str]
    variables: ClassVar[dict[str, str]]
    key_header: ClassVar[str | None] = None

    def base_url(self, model: Model) -> str:
        return first_set(self.url_variable) or self.default_url

    def address_help(self, model: Model) -> str:
        return f"{self.url_variable} must be a whole URL, starting with http:// or https://."

    def key_variables(self, model: Model) -> dict[str, str]:
        return self.variables

    def authorization(
        self, model: Model, credentials: ModelCredentials, url: str, body: bytes
    ) -> dict[str, str]:
        if self.key_header and credentials.api_key:
            return {self.key_header: credentials.api_key}
        return super().authorization(model, credentials, url, body)


class OpenAi(_Direct):
    """OpenAI, or any server that speaks one of its APIs."""

    catalogue_id = "openai"
    default_url = "https://api.openai.com/v1"
    takes_sdk_headers = True
    url_variable = "OPENAI_BASE_URL"
    variables: ClassVar = {"OPENAI_API_KEY": "api_key"}


class Anthropic(_Direct):
    """Anthropic's own API."""

    catalogue_id = "anthropic"
    default_url = "https://api.anthropic.com"
    takes_sdk_headers = True
    url_variable = "ANTHROPIC_BASE_URL"
    variables: ClassVar = {"ANTHROPIC_API_KEY": "api_key", "ANTHROPIC_AUTH_TOKEN": "token"}
    key_header = "X-Api-Key"


class Gemini(_Direct):
    """The Gemini API, which takes a key from Google AI Studio."""

    catalogue_id = "google"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    variables: ClassVar = {"GEMINI_API_KEY": "api_key", "GOOGLE_API_KEY": "api_key"}
    key_header = "x-goog-api-key"
