"""Nothing of an erased user is left in any table, and what is left reads sensibly."""

import httpx2

from latchwork.store.erasure import scrubbing
from tests.api.streams.wire import all_of, key_of
from tests.store.erasure import canaries
from tests.store.erasure.catalogue import columns_for_words, refusal, rows_of, sightings

# Where a column of text or JSON outlives an erasure, someone has judged that it holds only ids,
# digests, and names that come from code or from an operator.
KEPT = {
    "runs": """replacements
        id agent definition task_queue principal extends tools budget region undoes trace_id
        status stop_reason cancel_reason model_versions shortlist forked_from origin audit_head
        traceparent parent lent trials""",
    "steps": "run kind status",
    "calls": "run effect definition signature status child key_namespace wait",
    "results": "run form",
    "approvals": "id run tool votes status decided_by cause limit_usage",
    "slack_users": "team member principal",
    "charges": "id run agent principal model stage",
    # Both follow `charges`, and so lose a user's name when those do.
    **dict.fromkeys(
        ("spending_changes", "spending_totals"),
        "level day principal user_digest end_user agent model stage",
    ),
    # The rows that name an approval's permission go when that is erased.
    "audiences": "audience list incident run",
    "reviews": "run verdict reviewed_by",
    "joined_requests": "run key_digest request_digest",
    "teams": "agent viewers operators private_metadata",
    "copies": "source run",
    "skips": "run schedule",
    "outbox": "run action",
    "audit": "chain event actor detail digests hash",
    "audit_heads": "chain head",
    "principals": "name permissions",
    "keys": "hash principal",
    "sessions": "token_hash key_hash principal permissions",
    "definitions": "digest body",
    "agents": "name definition task_queue",
    "paused_tools": "name paused_by",
    "rate_uses": "name",
    "declarations": "task_queue agent kind name worker value",
    # These are no user's words, and erasing their tenant deletes them.
    "endpoints": "id description url address events agents secret old_secrets",
    "webhook_pauses": "task_queue webhook address",
    "workers": "id task_queue agents version listed",
    "deploys": "task_queue version agents",
    "upkeep": "copy namespace evidence",
    "migrations": "name",
}
WITH_THEIR_USER_OR_THREAD = ("schedules", "firings")

PLANTED = """
    runs.end_user runs.thread runs.input runs.metadata runs.idempotency_key runs.output runs.memo
    runs.baggage runs.tracestate
    runs.stop_detail runs.untrusted epochs.instructions epochs.summary messages.body results.text
    steps.name steps.text steps.detail calls.tool calls.arguments calls.resource calls.late_result
    approvals.resource approvals.arguments approvals.proposed_arguments approvals.summary
    approvals.facts approvals.changes
    approvals.note approvals.permission approvals.barred approvals.reason
    observations.value deltas.text charges.end_user responses.reply request_parts.body
    schedules.name schedules.run firings.detail definitions.body
"""


async def test_every_column_that_could_hold_words_is_classified(pool):
    """A new one goes in `DELETED` or `BLANKED` in scrubbing.py, or else in `KEPT` above."""
    whole = (*scrubbing.DELETED, *WITH_THEIR_USER_OR_THREAD)
    assert [
        f"{table}.{column}"
        for table, column in await columns_for_words(pool)
        if table not in whole
        and column != "tenant"
        and column not in (*scrubbing.BLANKED.get(table, ()), *KEPT.get(table, "").split())
    ] == []


async def test_a_user_is_erased_from_every_table_and_nobody_else_is(latchwork, provider, pool):
    client = latchwork.client
    await canaries.serve(latchwork, provider)
    for mark in ("canary-ada", "canary-bob"):
        await canaries.plant(latchwork, provider, mark)
    assert set(PLANTED.split()) - await sightings(pool, "canary-ada") == set()
    bobs = await client.erase(user="canary-bob", preview=True)
    bobs = [*(run.id for run in bobs.runs), *bobs.schedules]
    before, spent = await rows_of(pool, bobs), await client.usage(by=["agent", "model", "day"])
    announced = await client.erase(user="canary-ada", preview=True)

    erasure = await client.erase(user="canary-ada")

    assert erasure == announced.model_copy(update={"erased": True})
    assert await sightings(pool, "canary-ada") == set()
    assert await rows_of(pool, bobs) == before
    assert await client.usage(by=["agent", "model", "day"]) == spent
    assert (await client.verify_audit()).faults == []
    ids = [run.id for run in erasure.runs]
    assert not await pool.fetch("select from deliveries where run = any($1)", ids)
    await reads_sensibly(latchwork, ids)

    await client.erase(user="canary-bob")
    assert await sightings(pool, "canary-") == set()


async def reads_sensibly(latchwork, ids):
    client, pages = latchwork.client, ["/", "/runs", "/trends"]
    for id in ids:
        run, steps = await client.get(id), await client.steps(id)
        assert (run.input, run.user, run.thread, run.open_calls) == (*["[erased]"] * 2, None, [])
        assert run.erased_at
        assert {step.text for step in steps} <= {"[erased]", ""}
        events = await all_of(client.stream(id))
        assert [event.type for event in events] == [*["step"] * len(steps), "end"]
        told = (await client.http.get(f"/v1/runs/{id}/ag-ui")).text
        assert ("RUN_FINISHED" if run.status == "succeeded" else "RUN_") in told.splitlines()[-2]
        for request in (
            *(client.export(id), client.fork(id), client.undo(id), client.request(id, 3)),
            *(client.send(id, "Hello?"), client.resume(id), client.cancel(id)),
        ):
            assert f"{id} was erased on" in await refusal(request, 409)
        approvals = await client.approvals(status=None, run=id)
        pages += [f"/runs/{id}", *(f"/approvals/{each.id}" for each in approvals)]
    assert [each async for each in client.incidents() if each.detail == "[erased]"]

    transport, site = httpx2.ASGITransport(latchwork.app), "http://latchwork.test"
    async with httpx2.AsyncClient(transport=transport, base_url=f"{site}/console") as browser:
        await browser.post("/sign-in", data={"key": key_of(client)}, headers={"origin": site})
        for page in pages:
            shown = await browser.get(page)
            assert shown.status_code == 200, page
            if page.startswith("/runs/"):
                assert "<span>erased" in shown.text
                assert "Fork…" not in shown.text
