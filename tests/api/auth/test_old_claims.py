"""A run outlasts the token that started it."""

import pytest

from latchwork import Agent, Call, Refused, Scripted, tool, use


@pytest.fixture
def paid():
    return []


@pytest.fixture
def waiting(latchwork, issuer, bearing, paid):
    """Starts a run as sam that waits for an approval, and lets two days pass for all claims."""

    @tool.irreversible
    def pay() -> str:
        """Pay."""
        paid.append(True)
        return "Paid."

    async def start(client=None, **options):
        agent = Agent("payer", Scripted([use("pay"), "Done."]), tools=[pay], **options)
        run = await latchwork.run(agent, "Pay.", client=client or bearing(issuer.token()))
        assert run.status == "waiting"
        sql = "update principals set vouched_at = vouched_at - interval '2 days'"
        await (await latchwork.backend()).pool.execute(sql)
        await latchwork.client.approve((await run.approvals())[0].id)
        return await latchwork.client.wait(run.id)

    return start


async def test_it_halts_until_its_principal_signs_in(latchwork, issuer, bearing, waiting, paid):
    run = await waiting()
    assert (run.status, run.stop.reason, paid) == ("halted", "unauthorized", [])
    assert "permissions of sam were last confirmed" in run.stop.detail

    await latchwork.client.resume(run.id)  # An admin cannot renew the token's claims.
    assert (await latchwork.client.wait(run.id)).status == "halted"
    await bearing(issuer.token(age=2 * 86400)).resume(run.id)  # Nor can an old token.
    assert ((await latchwork.client.wait(run.id)).status, paid) == ("halted", [])

    await bearing(issuer.token()).resume(run.id)
    assert ((await latchwork.client.wait(run.id)).status, paid) == ("succeeded", [True])


@pytest.mark.parametrize(
    ("hook", "status"),
    [(lambda: ["run"], "succeeded"), (lambda: ["refunds"], "halted")],
    ids=["vouches", "only narrows"],
)
async def test_a_hook_vouches_by_answering_run(waiting, paid, hook, status):
    run = await waiting(permissions=hook)

    assert (run.status, bool(paid)) == (status, status == "succeeded")


async def test_the_age_is_a_setting(latchwork, waiting):
    latchwork.settings.claims_seconds = 3 * 86400

    assert (await waiting()).status == "succeeded"


async def test_a_key_does_not_age(latchwork, waiting):
    assert (await waiting(await latchwork.client_for("shop", "run"))).status == "succeeded"


async def test_a_directory_keeps_staffs_runs_going_and_stops_a_leavers(latchwork, issuer, bearing):
    staff, paid = {"sam", "eve"}, []

    @tool.irreversible
    def pay(call: Call) -> str:
        """Pay."""
        paid.append(call.principal)
        return "Paid."

    def ask_directory(principal):
        if principal not in staff:
            raise Refused(f"{principal} has left.")
        return ["run"]

    agent = Agent("payer", Scripted([use("pay"), "Done."]), tools=[pay], permissions=ask_directory)
    sams = await latchwork.run(agent, "Pay.", client=bearing(issuer.token()))
    eves = await latchwork.run(agent, "Pay.", client=bearing(issuer.token(sub="eve")))
    sql = "update principals set vouched_at = vouched_at - interval '5 days' where name = 'sam'"
    await (await latchwork.backend()).pool.execute(sql)
    staff.remove("eve")  # Her token's permissions are still fresh.

    for run in (sams, eves):
        await latchwork.client.approve((await run.approvals())[0].id)

    assert (await latchwork.client.wait(sams.id)).status == "succeeded"
    assert ((await latchwork.client.wait(eves.id)).stop.detail, paid) == ("eve has left.", ["sam"])
