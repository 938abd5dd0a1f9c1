import httpx2
import pytest

from latchwork import ApiError, Client
from tests.api.streams.wire import key_of


@pytest.fixture
async def acme(latchwork):
    """A client of the admin `boss` in the tenant `acme`."""
    return await latchwork.client_for("boss", "admin", tenant="acme")


@pytest.fixture
async def globex(latchwork):
    """A client of an admin with the same name, in another tenant."""
    return await latchwork.client_for("boss", "admin", tenant="globex")


@pytest.fixture
async def connect(latchwork):
    """`connect(key, tenant)` returns a client with a key, or with another client's key."""
    clients = []

    def connect(key, tenant=None):
        key = key if isinstance(key, str) else key_of(key)
        transport = httpx2.ASGITransport(latchwork.app)
        clients.append(Client("http://latchwork.test", key, tenant=tenant, transport=transport))
        return clients[-1]

    yield connect
    for client in clients:
        await client.aclose()


async def refused(request):
    """Return the status and the message with which the API refuses a request."""
    with pytest.raises(ApiError) as raised:
        await request
    return raised.value.status, str(raised.value)
