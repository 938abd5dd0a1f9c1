"""Running a worker in a child process, where a tool that blocks or crashes cannot stall the API.

The parent calls `worker_process`, which runs this same module as the child's main program.
"""

import os
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from latchwork.cli.errors import CommandError, reported
from latchwork.cli.hosting import apps
from latchwork.cli.stopping import run_service
from latchwork.cli.terminal import show_logs
from latchwork.embedded import StackError
from latchwork.embedded.processes import Program, running
from latchwork.settings import Settings


@asynccontextmanager
async def worker_process(app: str, settings: Settings) -> AsyncIterator[Program]:
    """Start a worker, and yield its process once it is ready.

    The worker writes to this process's standard error. It stops when the block ends, or when this
    process dies.

    Args:
        app: A Python file or a module's name.
        settings: The worker's settings, which it receives as environment variables.

    Raises:
        CommandError: The worker did not start. It has already printed why.
    """
    variables = {
        f"LATCHWORK_{name.upper()}": "" if value is None else str(value)
        for name, value in settings.model_dump().items()
    }
    with NamedTemporaryFile(prefix="latchwork-worker-") as stdout:
        async with running(
            "The worker",
            [sys.executable, "-P", "-u", "-m", "latchwork.cli.hosting.child", app],
            folder=Path.cwd(),
            log=Path(stdout.name),
            environment=os.environ | variables,
            show_stderr=True,
        ) as worker:

            async def is_ready() -> bool:
                return apps.SERVING in worker.log_tail()

            try:
                await worker.until(is_ready)
            except StackError:
                raise CommandError(f"The worker for {app} did not start.") from None
            yield worker


def _serve(app: str) -> None:
    # The parent watches standard output to learn that the worker is ready. Keep it for that, and
    # send whatever tools print to standard error.
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_exit_if_orphaned, args=[os.getppid()], daemon=True).start()
    agents = apps.load(app)
    show_logs()
    report = partial(print, file=parent, flush=True)
    run_service(apps.serve(agents, Settings(), report, development=True))


def _exit_if_orphaned(keeper: int) -> None:
    """Exit if the keeper process dies, since nothing else would then stop this worker."""
    while os.getppid() == keeper:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    with reported():
        _serve(sys.argv[1])
