"""Postgres as teams run it: behind a real PgBouncer, over TLS, with the URLs that hosts give."""

import asyncio
import os
import signal
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from latchwork import Client
from latchwork.embedded.processes import running
from latchwork.embedded.unprivileged import postgres_user
from latchwork.settings import Settings
from latchwork.store.auth import keys
from latchwork.store.db import schema
from latchwork.store.db.database import open_database, scratch_database
from latchwork.store.errors import StoreError, Unreachable
from latchwork.testing.harness import Harness
from tests.cli.shell import complaint
from tests.deploy.compose import program
from tests.deploy.front import make_certificate
from tests.deploy.servers import free_ports
from tests.support.plans import plan, until, until_ended
from tests.support.shop import Shop, refund

# With so few server connections, each of them serves many clients and tenants in turn.
CONFIG = """
[databases]
* = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
auth_type = scram-sha-256
auth_file = users.txt
client_tls_sslmode = allow
client_tls_cert_file = server.pem
client_tls_key_file = server.key
"""


@pytest.fixture
async def direct(latchwork_stack):
    async with scratch_database(latchwork_stack.database_url) as url:
        yield url


@pytest.fixture(scope="module")
async def pgbouncer(latchwork_stack):
    """PgBouncer's port, and the file of the certificate that it presents for `localhost`."""
    server, [port] = urlsplit(latchwork_stack.database_url), free_ports(1)
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as environment:
        environment.setenv("PATH", "/usr/sbin", prepend=os.pathsep)
        folder = Path(name)
        make_certificate(program("openssl"), folder / "server.pem", "DNS:localhost")
        (folder / "users.txt").write_text(f'"{server.username}" "{server.password}"\n')
        (folder / "pgbouncer.ini").write_text(CONFIG.format(server=server, port=port))
        for path in (folder, *folder.iterdir()):  # PgBouncer refuses to run as root.
            path.chmod(0o755)

        async def is_listening():
            with suppress(OSError):
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
                return True

        command = [program("pgbouncer"), "pgbouncer.ini"]
        options = {"folder": folder, "log": folder / "log", "user": postgres_user()}
        async with running("PgBouncer", command, **options) as process:
            await process.until(is_listening)
            yield port, folder / "server.pem"


@pytest.fixture
def pooled(direct, pgbouncer):
    return direct.replace(f"127.0.0.1:{urlsplit(direct).port}", f"localhost:{pgbouncer[0]}")


async def can_open(url):
    async with open_database(Settings(database_url=url)) as database:
        return await database.pool.fetchval("select count(*) from runs") == 0


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


async def test_tenants_runs_share_pooled_connections_and_nothing_else(
    latchwork_stack, pooled, caplog
):
    async with Harness.within(pooled, latchwork_stack.temporal_address) as latchwork:
        shop = Shop(key="{order}")
        await latchwork.serve(shop.agent)

        async def as_tenant(name):
            client = await latchwork.client_for("boss", "admin", tenant=name)
            run = await latchwork.run(shop.agent, plan(refund(420, name)), client=client)
            [approval] = await client.approvals()
            await client.approve(approval.id)
            assert (await until_ended(latchwork, run)).status == "succeeded"
            return [each.tenant async for each in client.runs()]

        names = [f"tenant-{number}" for number in range(6)]
        assert await asyncio.gather(*map(as_tenant, names)) == [[name] for name in names]
    assert sorted(order for order, _ in shop.paid) == names
    assert "Set LATCHWORK_DIRECT_DATABASE_URL" in caplog.text


async def test_only_the_direct_connection_tells_migrations_that_a_release_runs(pooled, direct):
    sql = "select count(*) from pg_stat_activity where application_name = $1 and datname = $2"
    names = (schema.APPLICATION_NAME, urlsplit(direct).path[1:])

    async with connected(direct) as observer:

        async def shown(count):
            return await observer.fetchval(sql, *names) == count

        async with open_database(Settings(database_url=pooled, direct_database_url=direct)):
            assert await until(lambda: shown(1))
        assert await until(lambda: shown(0))


async def test_a_paused_worker_behind_the_pooler_loses_its_lock(
    latchwork_stack, shell, pooled, direct
):
    [port] = free_ports(1)
    shell.variables |= {
        "LATCHWORK_DATABASE_URL": pooled,
        "LATCHWORK_DIRECT_DATABASE_URL": direct,
        "LATCHWORK_HEARTBEAT_SECONDS": "4",
        "LATCHWORK_TASK_QUEUE": urlsplit(direct).path[1:],
        "TEMPORAL_ADDRESS": latchwork_stack.temporal_address,
    }
    async with open_database(Settings(database_url=direct)) as database:
        key = await keys.create(database.pool, "tester", ["admin"])
    blocked = "select exists (select from pg_locks where relation = $1::regclass and not granted)"
    with shell.service(f"serve --port {port}") as api, shell.service("worker app.py") as first:
        await asyncio.to_thread(api.expect, "Serving the API")
        await asyncio.to_thread(first.expect, "Serving .* on the task queue")
        async with Client(f"http://127.0.0.1:{port}", key) as client, connected(direct) as holder:
            run = await client.start("awaiting", "call")
            await until((shell.folder / "call.started").exists)
            # The worker is paused in the transaction that stores the result, with the run's lock.
            async with holder.transaction():
                await holder.execute("lock table latchwork.results")
                (shell.folder / "call.go").touch()
                await until(lambda: holder.fetchval(blocked, "latchwork.results"))
                first.process.send_signal(signal.SIGSTOP)
            try:
                with shell.service("worker app.py"):
                    assert (await asyncio.wait_for(client.wait(run.id), 90)).status == "succeeded"
            finally:
                first.process.send_signal(signal.SIGCONT)
            assert (await client.wait((await client.start("echo", "Hi.")).id)).output == "Hi."
    assert len((shell.folder / "call.started").read_text().split()) == 1


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require",
        "sslmode=require&channel_binding=require&connect_timeout=10",
        "sslmode=verify-full&sslrootcert={certificate}",
        "sslrootcert=system",
        "sslmode=verify-full",
        "channel_binding=prefer&gssencmode=disable&keepalives=1&keepalives_idle=30",
        "sslmode=require&pgbouncer=true&application_name=mine&target_session_attrs=any",
    ],
)
async def test_a_hosted_services_url_works(pooled, pgbouncer, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", str(pgbouncer[1]))
    assert await can_open(f"{pooled}?{query.format(certificate=pgbouncer[1])}")


@pytest.mark.parametrize(
    ("through", "query", "named"),
    [
        ("pooled", "sslmode=require&channel_binding=require", "channel_binding=require checks"),
        ("pooled", "sslmode=verify-full&sslrootcert=system", "sslmode=verify-full checks"),
        ("pooled", "sslmode=verify-ca&sslrootcert=/no/such.pem", "sslrootcert=/no/such.pem"),
        ("pooled", "sslmode=sure", "sslmode"),
        ("pooled", "connect_timeout=soon", "connect_timeout"),
        ("pooled", "gssencmode=require", "gssencmode"),
        ("pooled", "work_mem=1GB", "work_mem"),
        ("direct", "sslmode=require", "sslmode=require needs TLS"),
        ("direct", "ssl_mode=require", "ssl_mode"),
    ],
)
async def test_a_url_that_cannot_work_names_its_parameter(pooled, direct, through, query, named):
    with pytest.raises(StoreError, match=named) as raised:
        await can_open(f"{pooled if through == 'pooled' else direct}?{query}")
    assert not isinstance(raised.value, Unreachable)  # Or a worker would wait for ever.
    assert urlsplit(direct).password not in str(raised.value)


@pytest.mark.parametrize("command", ["worker app.py", "serve --port 0", "migrate"])
def test_a_process_that_the_pooler_refuses_exits_with_the_cause(shell, pooled, command):
    url = pooled.replace(urlsplit(pooled).password, "wrong")
    assert "authentication failed" in complaint(shell(command, LATCHWORK_DATABASE_URL=url))
