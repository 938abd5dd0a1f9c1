"""Fixtures for the gateway's tests, which use the mock provider and never a real one."""

import os

import pytest

from latchwork.gateway import Gateway
from tests.provider import APIS, MockProvider


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
async def provider():
    async with MockProvider() as provider:
        yield provider


@pytest.fixture
async def gateway():
    gateway = Gateway()
    yield gateway
    await gateway.aclose()


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def model(request, provider, api):
    return provider.model(api, stream=request.param)
