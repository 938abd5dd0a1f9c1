import pytest

from tests.provider import MockProvider
from tests.provider.breaks import find_breaks

pytest_plugins = ["latchwork.testing.plugin"]


@pytest.fixture
async def provider(latchwork):
    """A strict provider. Each request to it must extend the last, or start a recorded epoch."""
    async with MockProvider() as mock:
        yield mock
    assert [request.refusal for request in mock.refused] == []
    pool = (await latchwork.backend()).pool
    sql = (
        "select kind, detail->>'request' from steps where kind = 'epoch' or detail->>'aside' <> ''"
    )
    steps = await pool.fetch(sql)
    epochs, asides = ({sha for kind, sha in steps if kind == each} for each in ("epoch", "model"))
    # An aside branches off its conversation, which then goes on without it.
    breaks = find_breaks(request for request in mock.requests if request.sha256 not in asides)
    assert [request for request in breaks if request.sha256 not in epochs] == []
