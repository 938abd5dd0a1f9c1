import signal

import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path):
    """Nothing is running on its home."""
    return Shell(tmp_path)


@pytest.fixture(scope="package")
def dev(tmp_path_factory):
    """A shell on whose home `latchwork dev desk.py` is running, until a Ctrl-C at the end."""
    shell = Shell(tmp_path_factory.mktemp("dev"))
    elsewhere = {"TEMPORAL_NAMESPACE": "production", "TEMPORAL_API_KEY": "not-for-dev"}
    with shell.service("dev desk.py --port 0 --no-reload", **elsewhere) as shell.server:
        shell.server.expect("Ready")
        yield shell
        shell.server.process.send_signal(signal.SIGINT)
        assert shell.server.process.wait(60) == 0
        assert shell.processes() == []


@pytest.fixture
def api(dev):
    with dev.api() as client:
        yield client
