"""What a running stack offers, and what it refuses."""

import os
import socket
import stat
from urllib.parse import urlsplit

import asyncpg
import httpx2
import psutil
import pytest

from latchwork.embedded import StackError, open_stack
from tests.embedded.observe import processes_in, query


@pytest.fixture(scope="module")
def awkward_home(tmp_path_factory):
    """Below a folder closed to other users, and too long a path for a unix socket."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    return closed / ("long" * 30) / "it's 100% a home? #é"


@pytest.fixture(scope="module")
async def running(awkward_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGCLIENTENCODING", "nonsense")
        async with open_stack(awkward_home) as stack:
            patch.undo()
            yield stack


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select current_setting('server_version_num')::int / 10000", 17),
        ("show server_encoding", "UTF8"),
        ("select upper('é')", "É"),
        ("show max_connections", "200"),
        ("show fsync", "on"),
        ("show listen_addresses", "127.0.0.1"),
        ("show unix_socket_directories", ""),
        ("select array_agg(distinct auth_method) from pg_hba_file_rules", ["scram-sha-256"]),
    ],
)
async def test_postgres_settings(running, sql, expected):
    assert await query(running.database_url, sql) == expected


async def test_the_password_is_needed_and_kept_private(running, awkward_home):
    password = urlsplit(running.database_url).password
    with pytest.raises(asyncpg.InvalidPasswordError):
        await query(running.database_url.replace(password, "wrong"), "select 1")
    assert stat.S_IMODE((awkward_home / "postgres.password").stat().st_mode) == 0o600
    assert password not in repr(running)
    assert password not in (awkward_home / "logs" / "postgres.log").read_text()
    assert password not in " ".join(psutil.Process(running.postgres_pid).cmdline())


def test_temporal_listens_on_loopback_only(running):
    sockets = psutil.Process(running.temporal_pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


async def test_the_web_ui_reaches_the_server(running):
    async with httpx2.AsyncClient(base_url=running.temporal_ui, trust_env=False) as ui:
        assert "<html" in (await ui.get("/")).text
        assert (await ui.get("/api/v1/namespaces/default")).status_code == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root changes user")
def test_root_runs_postgres_as_nobody_and_opens_no_folder(running, awkward_home):
    assert psutil.Process(running.postgres_pid).username() == "nobody"
    for folder in (awkward_home, awkward_home.parents[1]):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


async def test_a_second_stack_on_the_home_is_refused(running, awkward_home, tmp_path):
    (tmp_path / "alias").symlink_to(awkward_home)
    with pytest.raises(StackError, match=rf"process {os.getpid()}\) is already running"):
        async with open_stack(tmp_path / "alias"):
            pass
    assert await query(running.database_url, "select 1") == 1


@pytest.mark.parametrize("option", ["temporal_port", "ui_port", "postgres_port"])
async def test_a_port_in_use_is_named(tmp_path, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StackError, match=f"Port {port} is already in use"):
            async with open_stack(tmp_path, **{option: port}):
                pass
    assert not processes_in(tmp_path)


async def test_an_impossible_port_is_named(tmp_path):
    with pytest.raises(StackError, match="from 1 to 65535, not 70000"):
        async with open_stack(tmp_path, ui_port=70000):
            pass


async def test_a_file_is_no_home(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StackError, match=r"Cannot use .*file as a home"):
        async with open_stack(tmp_path / "file"):
            pass
