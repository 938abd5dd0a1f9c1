"""An erasure neither passes off an old run as a new one, nor takes what is another owner's."""

from tests.erasure.canaries import ECHO
from tests.erasure.catalogue import refusal


async def test_an_erased_runs_idempotency_key_answers_only_its_own_request(latchwork):
    client, pool = latchwork.client, (await latchwork.backend()).pool
    run = await latchwork.run(ECHO, "Hi.", idempotency_key="once")
    await client.erase(run=run.id)

    assert (await client.start("echo", "Hi.", idempotency_key="once")).id == run.id
    assert "another body" in await refusal(
        client.start("echo", "Bye.", idempotency_key="once"), 422
    )

    await pool.execute("update runs set request_digest = ''")  # As the first release erased it.
    assert "was erased" in await refusal(client.start("echo", "Hi.", idempotency_key="once"), 409)
    assert [each.id async for each in client.runs()] == [run.id]
