"""`latchwork dev`, and `latchwork run FILE`, which starts the same services for one run."""

import json
import os
import signal
import socket
import stat

import httpx2
import psutil
import pytest

from latchwork import SyncClient
from latchwork.cli.hosting import local_stack
from tests.cli.shell import complaint, offered, until
from tests.cli.test_runs import rested, start


def test_dev_says_where_things_are_and_keeps_its_key_private(dev, api):
    assert api.get(dev.server.expect(r"OpenAPI docs +(\S+)")[1]).status_code == 200
    dev.server.expect(r"Temporal UI +http://127.0.0.1:\d+")
    dev.server.expect("Agents +refunds, wires")
    assert (dev.home / "dev.key").read_text().strip() not in dev.server.output
    for name in ("dev.key", "dev.json"):
        assert stat.S_IMODE((dev.home / name).stat().st_mode) == 0o600


def test_dev_prints_a_link_that_signs_in_once(dev):
    link = dev.server.expect(r"Console +(\S+)")[1]
    first, second = (httpx2.get(link, trust_env=False) for _ in range(2))
    assert "latchwork_session" in first.cookies
    assert "has been used" in second.text


def test_a_client_finds_dev_by_itself(dev, monkeypatch):
    monkeypatch.setenv("LATCHWORK_HOME", str(dev.home))
    for name in ("LATCHWORK_URL", "LATCHWORK_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with SyncClient() as client:
        assert {agent.name for agent in client.agents()} >= {"refunds", "wires"}


def test_the_dev_key_goes_to_no_other_address(dev):
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}"
        assert "LATCHWORK_API_KEY is not" in complaint(dev("agents", LATCHWORK_URL=url))
        listed = dev("agents", http_proxy=url, no_proxy="", NO_PROXY="")
        assert "refund [irreversible]" in listed.stdout
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_keys(dev):
    key = dev("keys create ann --can approve,budget").stdout
    assert key.startswith("lw_")
    assert len(key.split()) == 1
    assert "which ann lacks" in complaint(dev("agents", LATCHWORK_API_KEY=key))
    assert dev("keys revoke ann").returncode == 0
    listed, unknown = dev.each("keys list --json", "keys revoke bob")
    [ann] = [each for each in json.loads(listed.stdout) if each["name"] == "ann"]
    assert ann["permissions"] == ["approve", "budget"]
    assert ann["revoked_at"]
    assert "no key named bob" in complaint(unknown)


def test_a_second_dev_is_refused_and_a_file_runs_on_the_dev_that_serves_it(dev):
    (dev.folder / "other.py").write_text("from desk import echo")
    second, same, other = dev.each("dev", "run desk.py:echo hello", "run other.py hello")
    assert f"(process {dev.server.process.pid}) is already running" in complaint(second)
    assert (same.returncode, same.stdout) == (0, "hello\n")
    assert "desk.py, not other.py" in complaint(other)
    (dev.folder / "desk.py").touch()
    assert "has changed since" in complaint(dev("run desk.py:echo hello"))


def test_a_blocked_worker_does_not_stall_the_api_and_a_dead_one_is_replaced(dev, api):
    run = api.post("/v1/runs", json={"agent": "blocks", "input": "stall"}).json()["id"]
    started = dev.folder / "stall.started"
    worker = int(until(lambda: started.exists() and started.read_text()))
    assert api.get("/readyz").status_code == 200
    (dev.folder / "stall.go").touch()
    assert rested(api, run)["output"] == "Went on."
    os.kill(worker, signal.SIGKILL)
    dev.server.expect("The worker died")
    assert rested(api, start(api, "echo", "Still here."))["output"] == "Still here."


def test_a_waiting_run_and_the_key_outlast_one_command_a_kill_and_a_dead_server(shell):
    left = shell("run desk.py:desk 7")
    assert (left.returncode, left.stdout) == (3, "")
    assert shell.processes() == []
    key = (shell.home / "dev.key").read_text()
    serve_again = offered(left.stderr, "dev") + " --port 0"

    with shell.service(serve_again) as dev:
        dev.expect("Ready")
        dev.process.kill()
    until(lambda: not shell.processes())
    assert "Nothing is running" in complaint(shell("runs"))

    with shell.service(serve_again) as dev:
        dev.expect("Ready")
        assert (shell.home / "dev.key").read_text() == key
        assert shell(offered(left.stderr, "approve")).returncode == 0
        assert until(lambda: shell.ledger("7")) == [420]
        children = psutil.Process(dev.process.pid).children(recursive=True)
        [temporal] = [child for child in children if child.name() == "temporal"]
        temporal.kill()
        assert dev.process.wait(60) == 1
        dev.expect("Error: Temporal died")
    assert shell.processes() == []


def test_the_first_run_is_one_command(shell):
    (shell.folder / "agent.py").write_bytes(b"\xef\xbb\xbffrom desk import desk\r\n")
    with shell.at_terminal("run agent.py 7") as terminal:
        terminal.answer("[l]eave for later? ", "a")
        assert terminal.finish() == (0, "Refunded $420.\n")
        assert "The tool says hello." in terminal.screen
    assert shell.processes() == []


async def test_a_port_that_is_taken_after_its_check_does_not_stop_the_stack(tmp_path, monkeypatch):
    monkeypatch.setenv("LATCHWORK_HOME", str(tmp_path / "home"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(local_stack, "_if_free", lambda it: port if it == 7233 else None)
        async with local_stack._open_servers() as servers:
            assert not servers.temporal_address.endswith(f":{port}")
