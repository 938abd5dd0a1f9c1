"""No container is started: the file is read by Compose, and its commands run as processes."""

import asyncio
import json
import re
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from latchwork import Client
from latchwork.embedded import temporal
from tests.deploy.compose import ROOT, Container, Project, program
from tests.deploy.servers import free_ports
from tests.support.plans import until

SECRETS = ["POSTGRES_PASSWORD", "LATCHWORK_DB_PASSWORD", "TEMPORAL_DB_PASSWORD"]
JOBS = {"temporal-schema", "temporal-namespace"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("missing", SECRETS)
@pytest.mark.parametrize("how", ["unset", "empty"])
def test_a_missing_secret_is_named(project, missing, how):
    given = {name: "x" for name in SECRETS if name != missing}

    done = project.config(**given, **({missing: ""} if how == "empty" else {}))

    assert done.returncode != 0
    assert re.search(rf"{missing} is missing.*deploy/secrets.sh", done.stderr)


def test_secrets_are_made_once_and_reach_only_those_who_need_them(project):
    (project.folder / "worker.env").write_text("OPENAI_API_KEY=provider-key")
    (project.folder / ".env").write_bytes(b"\xef\xbb\xbfPOSTGRES_PASSWORD=mine-own\r\nA=b")
    project.make_secrets()
    services = project.services()
    project.make_secrets()

    def holders(secret):
        return {name for name, service in services.items() if secret in json.dumps(service)}

    root, ours, temporals = (services["postgres"]["environment"][name] for name in SECRETS)
    assert project.services() == services
    assert (root, len(ours), len(temporals)) == ("mine-own", 48, 48)
    assert holders(root) == {"postgres"}
    assert holders(ours) == {"postgres", "api", "worker"}
    assert holders(temporals) == {"postgres", "temporal", "temporal-schema"}
    assert holders("provider-key") == {"worker"}


def test_what_is_published_pinned_checked_and_kept(project):
    project.make_secrets()
    services = project.services(LATCHWORK_DRAIN_SECONDS="100", LATCHWORK_WORKERS="5")
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [each["image"] for each in services.values() if "build" not in each]
    images += re.findall(r"^FROM (?!scratch|base)(\S+)", dockerfile, re.MULTILINE)
    ports = {(n, port.get("host_ip")) for n, s in services.items() for port in s.get("ports", [])}

    assert (project.folder / ".env").stat().st_mode & 0o077 == 0
    assert ports == {("api", None), ("temporal-ui", "127.0.0.1")}
    assert [image for image in images if not re.search(r":\d+\.\d+", image)] == []
    assert {name for name, each in services.items() if "healthcheck" not in each} == JOBS
    assert {name for name, each in services.items() if "restart" not in each} == JOBS
    assert {services[name]["stop_grace_period"] for name in ("api", "worker")} == {"1m55s"}
    assert services["worker"]["deploy"]["replicas"] == 5
    assert services["postgres"]["volumes"][0]["type"] == "volume"
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]


def test_several_apis_share_a_range_of_ports(project):
    project.make_secrets()

    api = project.services(LATCHWORK_APIS="2", LATCHWORK_PORT="8000-8001")["api"]

    assert (api["deploy"]["replicas"], api["ports"][0]["published"]) == (2, "8000-8001")


def test_the_image_can_back_up_the_version_of_postgres_that_runs(project):
    project.make_secrets()

    [major] = re.findall(r"^postgres:(\d+)", project.services()["postgres"]["image"])

    assert f"postgresql-client-{major} " in (ROOT / "Dockerfile").read_text()


def test_the_image_is_given_what_it_copies():
    dockerfile = re.sub(r"--chmod=\d+ ", "", (ROOT / "Dockerfile").read_text())
    copied = re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.MULTILINE)
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)

    assert sorted(" ".join(copied).split()) == sorted(allowed)
    assert [path for path in allowed if not (ROOT / path).exists()] == []


def test_the_server_is_tuned_as_the_embedded_one_is():
    flags = re.findall(r"--dynamic-config-value=(\S+?)=(\S+)", " ".join(temporal._SETTINGS))

    configured = yaml.safe_load((ROOT / "deploy/temporal/dynamic-config.yaml").read_text())

    assert configured == {name: [{"value": json.loads(value)}] for name, value in flags}


async def test_two_apis_and_two_workers_by_the_files_own_commands(project, servers):
    for name in ("nc", "wget"):
        program(name)
    project.make_secrets()
    app = project.folder / "deploy/app"
    shutil.copy(Path(__file__).with_name("app.py"), app)
    with (app / "agent.py").open("a") as agents:
        agents.write("from app import awaiting, blocking\n")
    services = project.services()
    places = {
        "postgres:5432": f"127.0.0.1:{servers.postgres_port}",
        "temporal:7233": servers.temporal_address,
        "5432": servers.postgres_port,
        "7233": servers.temporal_port,
        "8080": servers.ui_port,
        "0.0.0.0": "127.0.0.1",
        "/opt/ready.py": project.folder / "deploy/ready.py",
    }

    def container(name, port=None):
        return Container(services[name], servers.binaries, places | {"8000": port, "8001": port})

    assert all(container(name).is_healthy() for name in ("postgres", "temporal", "temporal-ui"))
    make_databases(container("postgres"), container("temporal-schema"), servers)
    for _ in range(2):
        container("temporal-namespace").output_of()

    ports = free_ports(4)
    ours = [
        container(*each) for each in zip(["api", "api", "worker", "worker"], ports, strict=True)
    ]
    assert not any(each.is_healthy() for each in ours)
    with ExitStack() as exits:
        running = [exits.enter_context(each.up()) for each in ours]
        for each, service in zip(ours, running, strict=True):
            service.expect("Serving")
            await until(each.is_healthy)
        key = ours[0].output_of("latchwork", "keys", "create", "me", "--can", "admin")
        first, second = (Client(f"http://127.0.0.1:{port}", key) for port in ports[:2])
        async with first, second:
            await approve_on_one_what_began_on_the_other(first, second)
            await drain_a_worker(second, running[2:], app)
            await drain_an_api(first, running[0], app)


def make_databases(postgres, schema, servers):
    """The embedded superuser has the name that the script gives to a role, so it makes way."""
    psql = ("psql", "-vON_ERROR_STOP=1", "-h127.0.0.1", "-p", "5432")
    password = urlsplit(servers.database_url).password
    as_root = partial(postgres.output_of, *psql, "-dpostgres", PGPASSWORD=password)
    as_root("-Ulatchwork", "-c", f"create role postgres superuser login password '{password}'")
    as_root("-Upostgres", "-c", "alter role latchwork rename to embedded")
    as_root("-Upostgres", "-f", "/docker-entrypoint-initdb.d/databases.sql")

    def as_temporal(database, sql):
        line = f'PGPASSWORD=$SQL_PASSWORD {" ".join(psql)} -U$SQL_USER -d{database} -c "{sql}"'
        return schema.run("sh", "-c", line)

    assert as_temporal("temporal_visibility", "create extension btree_gin").returncode == 0
    assert "permission denied" in as_temporal("latchwork", "select 1").stderr
    schema.output_of("sh", "-n", "/deploy/schema.sh")  # Its tool ships only in Temporal's image.


async def approve_on_one_what_began_on_the_other(first, second):
    run = await first.start("desk", "Refund order 7")
    assert (await second.wait(run.id)).status == "waiting"
    await second.approve((await second.approvals())[0].id)
    assert (await first.wait(run.id)).output == "Refunded $420."


async def drain_a_worker(client, workers, app):
    """Calls are started until one worker has both kinds. The other carries their runs on."""
    runs, kinds = {}, {worker.process.pid: set() for worker in workers}
    while not (full := [each for each in workers if len(kinds[each.process.pid]) == 2]):
        assert len(runs) < 40
        agent, name = ("blocking", "awaiting")[len(runs) // 2 % 2], f"call{len(runs)}"
        runs[name], started = await client.start(agent, name), app / f"{name}.started"
        pid = await until(lambda started=started: started.exists() and started.read_text())
        kinds[int(pid)].add(agent)

    full[0].process.terminate()
    full[0].expect("Draining")
    (app / "meanwhile.go").touch()
    assert (await client.wait((await client.start("awaiting", "meanwhile")).id)).output
    assert full[0].process.poll() is None
    for name in runs:
        (app / f"{name}.go").touch()

    assert full[0].process.wait(60) == 0
    for name, run in runs.items():
        assert (await client.wait(run.id)).output == "Finished."
        assert len((app / f"{name}.started").read_text().split()) == 1


async def drain_an_api(client, api, app):
    run = await client.start("awaiting", "endless")
    await until((app / "endless.started").exists)
    polling = asyncio.create_task(client.get(run.id, wait=300))
    async with client.http.stream("GET", f"/v1/runs/{run.id}/events") as stream:
        await client.agents()
        api.process.terminate()
        await stream.aread()  # This raises unless the stream was closed cleanly.

    assert (await polling).status == "running"
    assert api.process.wait(60) == 0
    assert "timeout graceful shutdown exceeded" not in api.output
