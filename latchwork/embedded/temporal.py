"""Temporal's development server and its web UI, on loopback, with SQLite underneath."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from latchwork.embedded.home import Home
from latchwork.embedded.ports import LOOPBACK, accepts_connections
from latchwork.embedded.processes import Program, running

_SETTINGS = (
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="50ms"',  # Or timers take 1 s.
    # On the stock server every activity waits about 100 ms for a throttled queue.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    # A frozen worker's polls stay open, and each task that one takes is lost for a heartbeat.
    '--dynamic-config-value=matching.longPollExpirationInterval="3s"',
    # Commits are faster with a write-ahead log, and still durable.
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    # The server would otherwise ask its makers about new releases.
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
)


@asynccontextmanager
async def temporal_server(
    home: Home, binaries: Path, port: int, ui_port: int
) -> AsyncIterator[Program]:
    data = home.path / "temporal"
    # Temporal creates its schema only in a new file, so it never mends an interrupted first start.
    unfinished = home.path / "temporal.unfinished"
    if unfinished.exists():
        shutil.rmtree(data, ignore_errors=True)
    if not (data / "temporal.db").exists():
        unfinished.touch()
        data.mkdir(mode=0o700, exist_ok=True)

    async def is_ready() -> bool:
        listening = await accepts_connections(port) and await accepts_connections(ui_port)
        return listening and await _serves_namespace(port)

    command: list[str | Path] = [
        binaries / "temporal",
        "server",
        "start-dev",
        f'--dynamic-config-value=latchwork.tag="{home.tag}"',  # Temporal ignores it.
        f"--ip={LOOPBACK}",
        f"--port={port}",
        f"--ui-port={ui_port}",
        # Relative, because the name becomes part of a URI, where `?` and `#` are not letters.
        "--db-filename=temporal.db",
        *_SETTINGS,
    ]
    async with running("Temporal", command, folder=data, log=home.log("temporal")) as server:
        await server.until(is_ready)
        unfinished.unlink(missing_ok=True)
        yield server


async def _serves_namespace(port: int) -> bool:
    try:
        client = await ServiceClient.connect(ConnectConfig(f"{LOOPBACK}:{port}"))
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace="default"), timeout=timedelta(seconds=2)
        )
    except (RPCError, RuntimeError):  # A failure to connect is a plain RuntimeError.
        return False
    return True
