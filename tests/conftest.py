import gc

import pytest

from tests.provider import MockProvider
from tests.provider.breaks import find_breaks

pytest_plugins = ["latchwork.testing.plugin"]

# Otherwise the collector scans the providers' SDKs over and over.
gc.set_threshold(50_000)


@pytest.fixture
async def provider(latchwork):
    """A strict provider. Each request to it must extend the last, or start a recorded epoch."""
    async with MockProvider() as mock:
        yield mock
    assert [request.refusal for request in mock.refused] == []
    pool = (await latchwork.backend()).pool
    sent = "select detail->>'request' from steps where coalesce(detail->>'aside', detail->>'only')"
    asides = {sha for (sha,) in await pool.fetch(f"{sent} is not null")}
    # An epoch's step names its first request, unless the epoch began with a summary.
    firsts = await pool.fetch(
        """select detail->>'request' from steps where kind = 'epoch' union (
           select distinct on (detail->>'epoch') detail->>'request' from steps
           where detail->>'epoch' is not null and detail->>'aside' is null
           order by detail->>'epoch', created_at)"""
    )
    epochs = {sha for (sha,) in firsts}
    # An aside or a search branches off its conversation, which then goes on without it.
    breaks = find_breaks(request for request in mock.requests if request.sha256 not in asides)
    assert [request for request in breaks if request.sha256 not in epochs] == []
