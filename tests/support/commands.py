"""Runs `latchwork` commands in this process, against a test's API."""

import asyncio
import shlex
from unittest.mock import patch

from typer.testing import CliRunner

from latchwork.cli import connections
from latchwork.cli.app import app
from tests.api.streams.wire import another_api, key_of


async def command_of(latchwork, line, *, client=None, stdin="", code=0):
    """Run a command with a client's key, check its exit code, and return all that it printed."""
    async with another_api(latchwork) as api:
        variables = {
            "LATCHWORK_URL": str(api.http.base_url),
            "LATCHWORK_API_KEY": key_of(client or latchwork.client),
        }
        # The real function handles signals, which only the main thread may do.
        with patch.object(connections, "run_to_end", asyncio.run):
            invoke = CliRunner().invoke
            done = await asyncio.to_thread(invoke, app, shlex.split(line), stdin, variables)
    assert done.exit_code == code, (done.output, done.exception)
    return done.output + str(done.exception or "")
