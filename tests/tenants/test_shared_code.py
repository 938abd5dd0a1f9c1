"""Tenants share the application's code and definitions, and neither carries anything across."""

from latchwork import tool, use
from latchwork.store.db import tenancy
from tests.store.erasure.canaries import ECHO
from tests.store.erasure.catalogue import sightings
from tests.support.plans import follower, plan
from tests.tenants.conftest import refused


async def test_a_fork_is_erased_though_another_tenants_has_the_same_instructions(
    latchwork, acme, globex
):
    pool, forks = (await latchwork.backend()).pool, []
    for client in (acme, globex):
        run = await latchwork.run(ECHO, "Hello.", client=client)
        forks.append(await client.fork(run.id, step=1, instructions="Be a canary."))
        await client.wait(forks[-1].id)

    await acme.erase(run=forks[0].id)
    assert "Be a canary." in await globex.export(forks[1].id)
    await globex.erase(run=forks[1].id)
    with tenancy.everywhere():
        assert await sightings(pool, "Be a canary.") == set()


async def test_a_tenants_admin_cannot_read_the_applications_exceptions(latchwork, acme, connect):
    @tool.write
    def save():
        """Save something."""
        raise ConnectionError("The password hunter2 was refused.")

    run = await latchwork.run(follower(save), plan(use("save")), client=acme)

    async def sees_it(client):
        return "hunter2" in str(await client.steps(run.id)) + await client.export(run.id)

    assert (await sees_it(acme), await sees_it(latchwork.client)) == (False, True)
    assert (await refused(acme.create_key("mine", ["admin", "latchwork:debug"])))[0] == 403
    granted = await connect(latchwork.client, "acme").create_key(
        "dev", ["admin", "latchwork:debug"]
    )
    assert await sees_it(connect(granted.key))
