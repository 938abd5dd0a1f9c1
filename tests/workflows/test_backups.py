"""Real dumps, copies of a data folder and new timelines."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from latchwork import Agent, Call, Scripted, tool, use
from latchwork.embedded.binaries import fetch_binaries
from latchwork.embedded.stack import open_postgres
from latchwork.settings import Settings
from latchwork.store.db.database import open_database, scratch_database
from latchwork.store.rows import new_id
from latchwork.testing import Harness
from tests.cli.shell import COMMAND, Shell, complaint
from tests.support.plans import plan
from tests.support.shop import refund
from tests.workflows.watching import after_sweeps, pool_of, until_listed, until_stopped


@pytest.fixture
def service(latchwork_stack, shop):
    """The API and a worker on a given database, always with the same Temporal and task queue."""
    queue = new_id("test")

    @asynccontextmanager
    async def start(url, agent=shop.agent):
        address = latchwork_stack.temporal_address
        settings = Settings(database_url=url, temporal_address=address, task_queue=queue)
        async with AsyncExitStack() as exits:
            harness = Harness(settings, exits)
            await exits.enter_async_context(harness.app.router.lifespan_context(harness.app))
            harness.client = await harness.client_for(new_id("admin"), "admin")
            exits.push_async_callback(harness.stop)
            await harness.serve(agent)
            yield harness

    return start


async def approve(latchwork, run):
    await latchwork.client.approve((await latchwork.client.approvals(run=run.id))[0].id)
    return await latchwork.client.wait(run.id)


async def test_backup_and_restore_in_production(service, shop, latchwork_stack, tmp_path):
    shell = Shell(tmp_path)
    shell.variables["PATH"] = str(await fetch_binaries())
    (tmp_path / "notes.txt").write_text("Not a dump.")

    async with scratch_database(latchwork_stack.database_url) as url:

        def command(line):
            return asyncio.to_thread(shell, line, LATCHWORK_DATABASE_URL=url)

        async with service(url) as latchwork:
            run = await latchwork.run(shop.agent, plan(refund(420)))
            assert (await command("backup kept.dump")).returncode == 0
            await run.approve()
            assert "Stop them" in complaint(await command("restore kept.dump --replace"))
        assert "--replace" in complaint(await command("restore kept.dump"))
        assert "Nothing was changed" in (await command("restore notes.txt --replace")).stderr
        async with service(url) as latchwork:
            assert (await latchwork.client.get(run.id)).status == "succeeded"

        piped = subprocess.run(  # As docs/deployment.md does it.
            [*COMMAND, "restore", "/dev/stdin", "--replace"],
            input=(tmp_path / "kept.dump").read_bytes(),
            env=shell.variables | {"LATCHWORK_DATABASE_URL": url},
            capture_output=True,
        )
        assert b"halted: 1" in piped.stderr

        async with service(url) as latchwork:
            assert (await latchwork.client.get(run.id)).stop.reason == "restored"
            await latchwork.client.resume(run.id, outcomes={"1.0": {"happened": True}})
            assert (await latchwork.client.wait(run.id)).status == "succeeded"
            assert (await latchwork.client.verify_audit()).faults == []
    assert shop.paid == [("A", 420)]
    assert (tmp_path / "kept.dump").stat().st_mode & 0o777 == 0o600


def test_backup_and_restore_of_the_data_of_dev(tmp_path):
    shell = Shell(tmp_path)
    assert "There is no data" in complaint(shell("backup dev.dump"))
    run = json.loads(shell("run desk.py:refunds A --json").stdout)["id"]

    assert shell("backup dev.dump").returncode == 0
    shell.variables["LATCHWORK_HOME"] = str(tmp_path / "another")
    assert "halted: 1" in shell("restore dev.dump").stderr

    with shell.service("dev desk.py --port 0 --no-reload") as dev:
        dev.expect("Ready")
        assert f"resume {run} --did-not-happen 1.0" in shell(f"show {run}").stdout
        resumed = shell(f"resume {run} --did-not-happen 1.0")
    assert (resumed.returncode, "latchwork approve" in resumed.stderr) == (3, True)


@pytest.mark.parametrize(("amount", "is_repeat"), [(20, True), (30, False)])
async def test_a_call_gets_the_key_of_a_lost_one_only_if_it_repeats_that(
    service, latchwork_stack, amount, is_repeat
):
    keys = []

    @tool.irreversible
    async def pay(call: Call, amount: int) -> str:
        """Pay."""
        keys.append(call.key)
        return "Paid."

    def payer(second):
        moves = [use("pay", amount=10), use("pay", amount=second), "Done."]
        return Agent("payer", Scripted(moves), tools=[pay])

    server, programs = latchwork_stack.database_url, await fetch_binaries()
    async with scratch_database(server) as old, scratch_database(server) as new:
        async with service(old, agent := payer(20)) as latchwork:
            run = await latchwork.run(agent, "Pay twice.")
            dump = subprocess.check_output([programs / "pg_dump", "--format=custom", old])
            await approve(latchwork, run)
            await approve(latchwork, run)
        subprocess.run([programs / "pg_restore", f"--dbname={new}"], input=dump, check=True)
        async with service(new, payer(amount)) as latchwork:
            await until_stopped(latchwork, run, "restored")
            await latchwork.client.resume(run.id, outcomes={"1.0": {"happened": True}})
            await latchwork.client.wait(run.id)
            assert (await approve(latchwork, run)).status == "succeeded"

    _, lost, in_its_place = keys
    assert (in_its_place == lost) == is_repeat


@pytest.mark.parametrize("vouched", [False, True])
async def test_a_dump_that_someone_else_loaded(service, shop, latchwork_stack, tmp_path, vouched):
    server, programs = latchwork_stack.database_url, await fetch_binaries()
    async with scratch_database(server) as old, scratch_database(server) as new:
        async with service(old) as latchwork:
            run = await latchwork.run(shop.agent, plan(refund(420)))
        dump = subprocess.check_output([programs / "pg_dump", "--format=custom", old])
        subprocess.run([programs / "pg_restore", f"--dbname={new}"], input=dump, check=True)
        if vouched:
            Shell(tmp_path)("restored --nothing-lost", LATCHWORK_DATABASE_URL=new)

        async with service(new) as latchwork:
            if vouched:
                assert (await approve(latchwork, run)).status == "succeeded"
            else:
                assert "from a dump" in (await latchwork.client.get(run.id)).stop.detail


async def test_a_restart_is_no_restore_but_a_snapshot_of_the_disk_is(service, shop, tmp_path):
    async with open_postgres(tmp_path / "live") as url, service(url) as latchwork:
        run = await latchwork.run(shop.agent, plan(refund(420)))
    subprocess.run(["cp", "-a", tmp_path / "live", tmp_path / "snapshot"], check=True)

    async with open_postgres(tmp_path / "live") as url, service(url) as latchwork:
        assert (await approve(latchwork, run)).status == "succeeded"
        await until_listed(latchwork, run, "Completed")

    async with open_postgres(tmp_path / "snapshot") as url, service(url) as latchwork:
        await until_stopped(latchwork, run, "restored")
    assert shop.paid == [("A", 420)]


@pytest.mark.parametrize(
    ("silence", "synchronous", "sign"),
    [("1 minute", True, None), ("1 hour", True, "goes back"), ("1 minute", False, "synchronous")],
)
async def test_a_new_timeline_is_a_restore_unless_no_commit_can_be_missing(
    service, shop, tmp_path, silence, synchronous, sign
):
    """Temporal shows no sign here, just as when only the start of a mutation has been lost."""
    async with open_postgres(tmp_path) as url:
        async with service(url) as latchwork:
            run = await latchwork.run(shop.agent, plan(refund(420)))
        async with open_database(Settings(database_url=url)) as database:
            assert not await database.pool.fetchval("select synchronous from upkeep")
            await database.pool.execute(
                f"""update upkeep set swept_at = now() - '{silence}'::interval,
                        synchronous = {synchronous};
                    insert into bodies (id, run, turn, position, alive_until)
                    select 'body', run, turn, position, now() from calls"""
            )
            await database.pool.connections.execute("alter system set restore_command = 'false'")
            await database.pool.connections.execute("alter system set hot_standby = off")
    (tmp_path / "postgres" / "recovery.signal").touch()

    async with open_postgres(tmp_path) as url, service(url) as latchwork:
        await after_sweeps(latchwork)
        pool, found = await pool_of(latchwork), await latchwork.client.get(run.id)
        assert await pool.fetchval("select (timeline, synchronous) from upkeep") == (2, False)
        assert sign in found.stop.detail if sign else found.status == "waiting"
        # A worker could not renew its lease during the failover, so it is given more time.
        lapsed = "select count(*) from bodies where alive_until < pg_postmaster_start_time()"
        assert await pool.fetchval(lapsed) == 0
