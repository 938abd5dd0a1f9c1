"""The client with which every driver calls the fake model."""

from openai import AsyncOpenAI, DefaultAioHttpClient

from bench import workload
from bench.drivers import load


def provider_client() -> AsyncOpenAI:
    """Return a client on aiohttp, which OpenAI's SDK advises for many requests at once."""
    return AsyncOpenAI(
        base_url=workload.address("provider"),
        api_key="none",
        timeout=load.PATIENCE_SECONDS,
        http_client=DefaultAioHttpClient(),
    )
