"""How each provider is addressed and authenticated, apart from the API that its models speak.

The same API is sold in several places: Claude's Messages comes from Anthropic, Azure, Bedrock and
Vertex AI. So `gateway.apis` writes a request without knowing where it goes, and a `Provider` turns
it into a URL and headers.

To add a cloud, subclass `Provider` in a module here, list it in `PROVIDERS`, and give its models
rows in `gateway.support`. `vertex` is the shortest example.
"""

from latchwork.gateway.model import Model
from latchwork.gateway.providers.azure import Azure
from latchwork.gateway.providers.bedrock import Bedrock
from latchwork.gateway.providers.direct import Anthropic, Gemini, OpenAi
from latchwork.gateway.providers.provider import Provider
from latchwork.gateway.providers.vertex import Vertex

PROVIDERS: dict[str, Provider] = {
    "openai": OpenAi(),
    "openai-chat": OpenAi(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
    "azure": Azure(),
    "bedrock": Bedrock(),
    "vertex": Vertex(),
}
"""The providers, by their names in a spec."""


def provider_of(model: Model) -> Provider:
    """Return a model's provider. A scripted or local model counts as a compatible server's.

    Args:
        model: The model.
    """
    return PROVIDERS[model.provider if model.has_provider else "openai-chat"]
