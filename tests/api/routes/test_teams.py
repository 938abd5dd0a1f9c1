"""An agent's viewers and operators, and the metadata that is kept from all but a run's starter."""

from datetime import timedelta

import httpx2
import pytest

from latchwork import Agent, ApiError, DeclarationError, Scripted, Toolset, ask_user, tool, use
from latchwork.store.auth.principals import Principal
from latchwork.store.queries import inbox
from tests.activities.guards.test_undo import Theatre, book
from tests.api.streams.wire import all_of, key_of
from tests.support.commands import command_of
from tests.support.plans import follower, plan, until_ended
from tests.support.shop import Shop, break_down, refund

TEAM = {"viewers": "support", "operators": "oncall", "private_metadata": ["token"]}
METADATA = {"service": "db", "token": "s3cret"}
ASK = use("ask_user", question="Restart it?")


@tool.irreversible
def restart():
    """Has an unknown outcome."""
    raise ConnectionError


async def status_of(request):
    with pytest.raises(ApiError) as refusal:
        await request
    return refusal.value.status


async def ids(client):
    return {run.id async for run in client.runs()}


async def waiting_for(latchwork, permission):
    counts = await inbox.counts((await latchwork.backend()).pool, Principal("sam", {permission}))
    return {kind for kind, count in counts.items() if count}


async def page_of(latchwork, client, path):
    transport = httpx2.ASGITransport(latchwork.app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://console.test") as http:
        http.headers["origin"] = "http://console.test"
        await http.post("/console/sign-in", data={"key": key_of(client)})
        return (await http.get(f"/console{path}")).raise_for_status().text


@pytest.fixture
async def viewer(latchwork):
    return await latchwork.client_for("vi", "support")


@pytest.fixture
async def operator(latchwork):
    return await latchwork.client_for("op", "oncall")


async def test_viewers_read_and_operators_steer(latchwork, viewer, operator):
    agent, other = follower(ask_user, **TEAM), follower(name="other")
    await latchwork.serve(agent, other)
    run = await latchwork.run(agent, plan(ASK), budget={"steps": 1})
    await latchwork.run(other, plan())

    assert await ids(viewer) == await ids(operator) == {run.id}
    assert await viewer.steps(run.id) == await run.steps()
    for steer in (viewer.cancel, viewer.resume, viewer.undo, lambda id: viewer.send(id, "Yes")):
        assert await status_of(steer(run.id)) == 403
    for copy in (operator.export, operator.fork, lambda id: operator.request(id, 3)):
        assert await status_of(copy(run.id)) == 403
    assert await status_of(operator.erase(run=run.id)) == 403
    assert await waiting_for(latchwork, "oncall") == {"question"}
    assert await waiting_for(latchwork, "support") == set()
    pages = [await page_of(latchwork, each, f"/runs/{run.id}") for each in (viewer, operator)]
    assert [("/cancel" in page, "/fork" in page) for page in pages] == [
        (False, False),
        (True, False),
    ]

    await operator.send(run.id, "Yes")
    assert (await run.wait()).status == "halted"
    assert await waiting_for(latchwork, "oncall") == {"halted"}
    assert (await viewer.resume_all(budget={"steps": 5})).items == []
    await operator.resume_all(budget={"steps": 5})
    assert (await until_ended(latchwork, run)).status == "succeeded"


async def test_an_operator_neither_decides_nor_settles(latchwork, operator):
    run = await latchwork.run(follower(restart, **TEAM), plan(use("restart")))
    [approval] = await operator.approvals()
    assert await status_of(operator.approve(approval.id)) == 403
    assert await waiting_for(latchwork, "oncall") == set()
    await run.approve()

    assert await status_of(operator.resume(run.id, outcomes={"1.0": {"happened": True}})) == 403
    assert await status_of(operator.resume(run.id)) == 422

    assert "restart" in await command_of(latchwork, f"show {run.id}", client=operator)
    await command_of(latchwork, f"cancel {run.id}", client=operator)
    assert (await until_ended(latchwork, run)).stop.detail == "Cancelled by op."


async def test_a_team_reaches_children_and_undos(latchwork, api, operator):
    theatre, bridge = (
        Theatre(requires="seats"),
        await latchwork.client_for("bridge", "run", "seats"),
    )
    parent = follower(theatre.agent, name="parent", **TEAM)
    task = plan(use("follower", input=plan(book("A"))))
    run = await latchwork.run(parent, task, client=bridge, metadata=METADATA)

    undo = await operator.wait((await operator.undo(run.id)).id)

    assert (undo.status, undo.principal, theatre.seats) == ("succeeded", "bridge", {"A": None})
    assert [each.metadata async for each in operator.runs()] == [{"service": "db"}] * 4
    assert [each.metadata async for each in bridge.runs()] == [METADATA] * 4
    api.http.headers["authorization"] = operator.http.headers["authorization"]
    child = (await run.steps("child"))[0].detail["child"]
    assert (await all_of(api.stream(child)))[-1].type == "end"


async def test_a_deploy_changes_the_team_of_earlier_runs(latchwork, viewer):
    run = await latchwork.run(follower(), plan())
    assert await ids(viewer) == set()
    await latchwork.serve(follower(viewers="support"))
    assert await ids(viewer) == {run.id}
    await latchwork.serve(follower(viewers="audit"))
    assert await status_of(viewer.get(run.id)) == 404


async def test_a_team_stays_within_its_tenant(latchwork, operator):
    await latchwork.serve(follower(ask_user, **TEAM))
    bridge = await latchwork.client_for("bridge", "run", tenant="acme")
    theirs = await latchwork.client_for("op", "oncall", tenant="acme")
    start = {"thread": "db", "if_busy": "join", "idempotency_key": "2"}
    run = await bridge.start("follower", plan(ASK), thread="db")
    assert (await bridge.start("follower", plan(), **start)).id == run.id

    assert (await ids(theirs), await ids(operator)) == ({run.id}, set())
    assert (await operator.cancel_all(agent="follower")).items == []
    assert [each.id for each in (await theirs.cancel_all(agent="follower")).items] == [run.id]


async def test_private_metadata_reaches_no_approver_or_reviewer(latchwork):
    agent = follower(restart, review=True, private_metadata=["token"])
    approver = await latchwork.client_for("maria", "approve")
    asking = await latchwork.run(agent, plan(use("restart")), metadata=METADATA)
    ended = await latchwork.run(agent, plan(), metadata=METADATA)
    [approval] = await approver.approvals()

    for run in (asking, ended):
        assert (run.metadata, (await approver.get(run.id)).metadata) == (
            METADATA,
            {"service": "db"},
        )
        assert await status_of(approver.export(run.id)) == 403
        assert "s3cret" not in str([await approver.steps(run.id), await approver.audit(run.id)])
        assert "s3cret" not in await page_of(latchwork, approver, f"/runs/{run.id}")
    assert "s3cret" not in await page_of(latchwork, approver, f"/approvals/{approval.id}")


async def test_private_metadata_reaches_no_reader_of_a_toolsets_call(latchwork, viewer):
    toolset = Toolset("ops", [restart], **TEAM)
    call = await latchwork.call(toolset, "restart", metadata=METADATA)

    assert call.metadata == METADATA
    for reader in (viewer, await latchwork.client_for("maria", "approve")):
        found = [await reader.get_call(call.id), *[each async for each in reader.calls()]]
        assert [each.metadata for each in found] == [{"service": "db"}] * 2


async def test_a_resource_made_of_private_metadata_is_not_named(latchwork, viewer):
    shop = Shop(resource="account:{call.metadata.token}")
    agent = follower(*shop.tools, **TEAM)

    async def refunded(amount, order):
        return await latchwork.run(agent, plan(refund(amount, order)), metadata=METADATA)

    await (await refunded(420, "A")).reject()
    barred = await refunded(5, "B")
    [approval] = await viewer.approvals()
    assert "on its resource was rejected" in approval.note

    behind = await refunded(6, "C")
    shop.before_paying = break_down
    await barred.approve()
    await behind.approve()

    seen = str([await viewer.get(behind.id), await viewer.steps(behind.id)])
    assert ("Waiting for its resource" in seen, "s3cret" in seen) == (True, False)


async def test_the_console_leads_an_escalated_approver_to_the_new_request(latchwork):
    facts = {"load": 1}

    @tool.irreversible(escalate={timedelta(hours=4): "lead"})
    def reboot():
        """Reboot the server."""

    reboot.precondition(lambda: dict(facts))
    lead = await latchwork.client_for("lee", "lead")
    run = await latchwork.run(follower(reboot), plan(use("reboot")))
    await latchwork.advance(timedelta(hours=5))
    [first] = await lead.approvals()
    assert ">Decide<" in await page_of(latchwork, lead, f"/runs/{run.id}")

    facts["load"] = 2
    await lead.approve(first.id)
    await run.wait()

    [second] = await lead.approvals()
    assert second.id in await page_of(latchwork, lead, f"/approvals/{first.id}")


@pytest.mark.parametrize(
    "options", [{"viewers": ["a", "b"]}, {"operators": "on call"}, {"private_metadata": "token"}]
)
def test_a_malformed_team_is_refused(options):
    with pytest.raises(DeclarationError, match=next(iter(options))):
        Agent("desk", Scripted([]), **options)
