"""A toolset's calls, keys and threads stay inside their tenant."""

import pytest

from latchwork import ApiError
from tests.tenants.conftest import connect  # noqa: F401
from tests.toolsets.test_mcp import connected, id_of


async def test_one_backend_shares_nothing_between_tenants(call, latchwork, connect):  # noqa: F811
    backend = await latchwork.client_for("backend", "run", "latchwork:tenants")
    _, stranger = [await latchwork.client_for("boss", "admin", tenant=it) for it in "ab"]
    in_a, in_b = connect(backend, "a"), connect(backend, "b")
    await (await call("pay", {"amount": 101}, client=in_a, thread="t")).reject()
    await call("mail", client=in_a, thread="t")

    same = {"thread": "t", "idempotency_key": "k"}
    held, paid = [await call("pay", {"amount": 5}, client=it, **same) for it in (in_a, in_b)]

    assert [(it.tenant, it.status) for it in (held, paid)] == [("a", "waiting"), ("b", "succeeded")]
    assert [each.id async for each in stranger.calls()] == [paid.id]
    assert (await latchwork.client.get_call(held.id)).tenant == "a"
    for attempt in (stranger.get_call(held.id), in_b.cancel_call(held.id)):
        with pytest.raises(ApiError, match="There is no call"):
            await attempt


async def test_an_mcp_client_acts_in_its_own_tenant(latchwork, api, bank):
    await latchwork.serve(bank.toolset)
    ann = await latchwork.client_for("ann", "run", tenant="a")
    async with connected(api, "/mcp/bank", ann) as client:
        pending = await client.call_tool("pay", {"amount": 5})
    made = await ann.get_call(id_of(pending)["call"])
    assert (made.tenant, made.principal, made.status) == ("a", "a/ann", "waiting")
