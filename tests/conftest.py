import pytest

from tests.provider import MockProvider

pytest_plugins = ["latchwork.testing.plugin"]


@pytest.fixture
async def provider(latchwork):
    """A strict provider. Each request to it must extend the last, or start a recorded epoch."""
    async with MockProvider() as mock:
        yield mock
    assert [request.refusal for request in mock.refused] == []
    pool = (await latchwork.backend()).pool
    epochs = await pool.fetch("select detail->>'request' from steps where kind = 'epoch'")
    recorded = {epoch[0] for epoch in epochs}
    assert [request for request in mock.breaks() if request.sha256 not in recorded] == []
