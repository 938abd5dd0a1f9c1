"""Runs Latchwork as an operator would: whole commands, on a real Postgres and Temporal."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import asyncpg
from anyio.from_thread import start_blocking_portal
from temporalio.client import Client

from latchwork.embedded import open_stack
from tests.release.api import until
from tests.release.outside import open_outside

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"a secret that is only for tests").decode()
_COMMAND = [sys.executable, "-m", "latchwork"]
_INHERITED = ("PATH", "HOME", "TMPDIR", "PYTHONPATH", "LATCHWORK_CACHE", "LATCHWORK_CONDA_MIRROR")


class Installation:
    """A working folder that holds a copy of a release's scenario, and the variables for it.

    Commands run with whichever Latchwork this interpreter imports. That is the release's while
    fixtures are recorded, and today's in the tests.
    """

    def __init__(self, folder, outside, portal, exits):
        self.folder, self.outside = folder, outside
        self.home = folder / "home"
        self.stack = None
        self.call = portal.call
        """Runs a coroutine function to its end, on an event loop in another thread."""
        self._portal, self._exits = portal, exits
        self.variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.variables |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "LATCHWORK_HOME": str(self.home),
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "OPENAI_BASE_URL": f"{outside.url}/openai/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_BASE_URL": f"{outside.url}/anthropic",
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "HOOK_URL": f"{outside.url}/hooks/standard",
            "HOOK_SECRET": WEBHOOK_SECRET,
            "SLACK_WEBHOOK_URL": f"{outside.url}/hooks/slack",
        }

    def start_servers(self):
        """Start Postgres and Temporal on the home, and point later commands at them."""
        opening = self._portal.wrap_async_context_manager(open_stack(self.home))
        self.stack = self._exits.enter_context(opening)
        self.variables["LATCHWORK_DATABASE_URL"] = self.stack.database_url
        self.variables["TEMPORAL_ADDRESS"] = self.stack.temporal_address

    def temporal(self):
        """A client of Temporal, whose methods are to be run through `call`."""
        return self.call(Client.connect, self.stack.temporal_address)

    def sql(self, statement):
        """Run one statement. A query returns its first value, and any other its status."""

        async def run():
            connection = await asyncpg.connect(self.stack.database_url)
            try:
                ask = connection.fetchval if statement.startswith("select") else connection.execute
                return await ask(statement)
            finally:
                await connection.close()

        return self.call(run)

    def postgres_programs(self):
        """The folder of the programs that fit the running Postgres."""
        return Path(self.sql("select setting from pg_config where name = 'BINDIR'"))

    def attempt(self, line, stdin="", **variables):
        """Run `latchwork LINE`, and return the finished process whatever its exit code."""
        return subprocess.run(
            [*_COMMAND, *shlex.split(line)],
            cwd=self.folder,
            env=self.variables | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=240,
        )

    def command(self, line, **variables):
        """Run `latchwork LINE`, which must succeed, and return its standard output."""
        done = self.attempt(line, **variables)
        assert done.returncode == 0, f"latchwork {line}\n{done.stderr}"
        return done.stdout.strip()

    @contextmanager
    def service(self, line, **variables):
        """Keep `latchwork LINE` running for as long as the block lasts, then send it SIGTERM."""
        with (
            NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log,
            subprocess.Popen(
                [*_COMMAND, *shlex.split(line)],
                cwd=self.folder,
                env=self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process,
        ):
            try:
                yield Service(process, Path(log.name))
            finally:
                process.terminate()

    def effects(self, run):
        """What the bodies of a run's mutations were given, in this working folder."""
        path = self.folder / "effects.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [effect for effect in map(json.loads, lines) if effect["run"] == run]


class Service:
    """A command that keeps running, and the file that takes all its output."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    def expect(self, pattern):
        """Wait for output that matches, and return it. Fail if the process exits first."""
        until(lambda: self.process.poll() is not None or re.search(pattern, self.log.read_text()))
        found = re.search(pattern, self.log.read_text())
        assert found, self.log.read_text()
        return found[0]

    def url(self):
        """The address at which the service says that it listens."""
        return self.expect(r"http://127\.0\.0\.1:\d+(?=\D)")


@contextmanager
def open_installation(release, folder):
    """Copy a release's scenario into `folder`. No server runs until `start_servers`."""
    shutil.copytree(release.scenario, folder, dirs_exist_ok=True)
    with open_outside() as outside, start_blocking_portal() as portal, ExitStack() as exits:
        yield Installation(folder, outside, portal, exits)
