"""Fixtures. Turn them on in conftest.py: `pytest_plugins = ["latchwork.testing.plugin"]`."""

from collections.abc import AsyncIterator, Iterator

import pytest
import pytest_asyncio
from anyio.from_thread import start_blocking_portal

from latchwork.embedded import Stack, open_stack
from latchwork.testing.harness import Harness


@pytest.fixture(scope="session")
def latchwork_stack(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    """Temporal and Postgres for the whole session, on an event loop of their own."""
    opening = open_stack(tmp_path_factory.mktemp("latchwork"))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as stack:
        yield stack


@pytest_asyncio.fixture
async def latchwork(latchwork_stack: Stack) -> AsyncIterator[Harness]:
    async with Harness.open(
        latchwork_stack.database_url, latchwork_stack.temporal_address
    ) as harness:
        yield harness
