"""One API and one worker, as processes, while Postgres or Temporal is killed or paused.

"Quickly" is the client's timeout here, which is far below those of the drivers.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from latchwork import Client
from latchwork.settings import Settings
from latchwork.store.auth import keys
from latchwork.store.db.database import open_database
from latchwork.store.rows import new_id
from tests.api.routes.problems import problem
from tests.cli.shell import complaint
from tests.deploy.servers import free_ports
from tests.support.plans import until

QUICKLY = 12
HOW = pytest.mark.parametrize("how", ["killed", "paused"])


class Site:
    def __init__(self, shell, client, probe_port):
        self.shell, self.client, self.http = shell, client, client.http
        self._probes = ["/readyz", f"http://127.0.0.1:{probe_port}/readyz"]
        self.http.timeout = QUICKLY

    @asynccontextmanager
    async def running(self):
        with (
            self.shell.service(f"serve --port {self.http.base_url.port}") as self.api,
            self.shell.service("worker app.py") as self.worker,
        ):
            self.api.expect("Serving the API")
            yield

    async def complaints(self):
        return {(await self.http.get(url)).json().get("detail") for url in self._probes}

    async def until_ready(self):
        self.worker.expect("Serving .* on the task queue")

        async def is_ready():
            return await self.complaints() == {None}

        await until(is_ready)

    async def held(self, name):
        run = await self.client.start("awaiting", name)
        await until((self.shell.folder / f"{name}.started").exists)
        return run

    def release(self, name):
        (self.shell.folder / f"{name}.go").touch()

    async def output_of(self, run):
        async def rested():
            return (found := await self.client.get(run.id, wait=1)).status != "running" and found

        return (await until(rested)).output


@pytest.fixture
async def site(shell, servers):
    port, probe_port = free_ports(2)
    shell.variables |= {
        "LATCHWORK_DATABASE_URL": servers.database_url,
        "LATCHWORK_PROBE_PORT": str(probe_port),
        "TEMPORAL_ADDRESS": servers.temporal_address,
    }
    async with open_database(Settings(database_url=servers.database_url)) as database:
        key = await keys.create(database.pool, new_id("key"), ["admin"])
    async with Client(f"http://127.0.0.1:{port}", key) as client:
        yield Site(shell, client, probe_port)


async def assert_all_get_503(http):
    """More requests than there are connections, so that most wait for one."""
    start = {"agent": "echo", "input": "Lost?"}
    page = http.get("/console/", headers={"Cookie": "latchwork_session=any"})
    requests = [http.post("/v1/runs", json=start), *(http.get("/v1/runs") for _ in range(30))]

    page, *answers = await asyncio.gather(page, *requests)

    assert {problem(each, 503) for each in answers} == {"The database is unreachable. Try again."}
    assert (page.status_code, "<h1>Not available at the moment</h1>" in page.text) == (503, True)
    assert {each.headers["retry-after"] for each in (page, *answers)} == {"1"}
    assert (await http.get("/healthz")).status_code == 200


@HOW
async def test_postgres_goes_away_and_comes_back(site, servers, how):
    async with site.running():
        await site.until_ready()
        run = await site.held("call")

        async with getattr(servers.postgres, how)():
            site.release("call")
            await assert_all_get_503(site.http)
            assert await site.complaints() == {"Postgres does not answer."}

        await site.until_ready()
        assert await site.output_of(run) == "Finished."
        assert await site.output_of(await site.client.start("echo", "Again.")) == "Again."
        assert "Traceback" not in site.api.output


@HOW
async def test_temporal_goes_away_and_comes_back(site, servers, how):
    async with site.running():
        await site.until_ready()

        async with getattr(servers.temporal, how)():
            assert await site.complaints() == {"Temporal does not answer."}
            accepted = await site.client.start("echo", "Later.")
            cancelled = await site.client.cancel((await site.client.start("awaiting", "no")).id)
            schedule = {"run": {"agent": "echo", "input": "Hi"}, "every": 3600}
            assert (await site.http.post("/v1/schedules", json=schedule)).status_code == 201

        await site.until_ready()
        assert await site.output_of(accepted) == "Later."
        await site.output_of(cancelled)
        assert (await site.client.get(cancelled.id)).status == "cancelled"


@HOW
async def test_processes_that_start_during_an_outage_wait_it_out(site, servers, how):
    temporal_away = getattr(servers.temporal, how)
    async with AsyncExitStack() as exits:
        async with temporal_away():
            async with getattr(servers.postgres, how)():
                await exits.enter_async_context(site.running())
                await assert_all_get_503(site.http)
                site.worker.expect("LATCHWORK_DATABASE_URL.*starts once it answers")
            site.worker.expect("Cannot connect to Temporal.*starts once it answers")

            async def lacks_only_temporal():
                return problem(await site.http.get("/readyz"), 503) == "Temporal does not answer."

            await until(lacks_only_temporal)

        await site.until_ready()
        assert await site.output_of(await site.client.start("echo", "At last.")) == "At last."


@HOW
@pytest.mark.parametrize("server", ["postgres", "temporal"])
async def test_sigterm_during_an_outage(site, servers, server, how):
    site.shell.variables["LATCHWORK_DRAIN_SECONDS"] = "3"
    async with site.running():
        await site.until_ready()
        run = await site.held("call")
        async with (
            site.http.stream("GET", f"/v1/runs/{run.id}/events") as stream,
            getattr(getattr(servers, server), how)(),
        ):
            site.release("call")
            for each in (site.api, site.worker):
                each.process.terminate()
            await stream.aread()

            # Within the 15 s that docker-compose.yml allows beyond the drain.
            assert [each.process.wait(18) for each in (site.worker, site.api)] == [0, 0]

    if server == "temporal":
        async with open_database(Settings(database_url=servers.database_url)) as database:
            status = await database.pool.fetchval("select status from calls where run = $1", run.id)
        assert status == "succeeded"


async def test_a_draining_worker_is_not_ready(site):
    async with site.running():
        await site.until_ready()
        await site.held("call")

        site.worker.process.terminate()

        async def says_so():
            return await site.complaints() == {None, "The worker is draining."}

        await until(says_so)
        site.release("call")
        assert site.worker.process.wait(60) == 0


def test_what_waiting_cannot_mend_is_an_error(site, servers):
    wrong = servers.database_url.replace("latchwork:", "latchwork:wrong")
    shell = site.shell

    for done in shell.each("serve --port 0", "worker app.py", LATCHWORK_DATABASE_URL=wrong):
        assert "password authentication failed" in complaint(done)
    assert "no namespace 'typo'" in complaint(shell("worker app.py", TEMPORAL_NAMESPACE="typo"))
    taken = shell("worker app.py", LATCHWORK_PROBE_PORT=str(servers.ui_port))
    assert "LATCHWORK_PROBE_PORT" in complaint(taken)
