"""The local stack: Temporal, Postgres, the API and a worker, all started by one command."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NoReturn, Self, TypeVar

import psutil

from latchwork.cli import connections
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting.api_server import listen, serving_api
from latchwork.cli.hosting.child import worker_process
from latchwork.cli.stopping import first_of
from latchwork.cli.terminal import say, warn
from latchwork.client.local import LocalCommand, home
from latchwork.embedded import Stack, StackError, open_stack
from latchwork.embedded.processes import Program
from latchwork.settings import Settings
from latchwork.store.auth import keys, sessions
from latchwork.store.db.database import open_database
from latchwork.store.errors import NotFound

T = TypeVar("T")

PRINCIPAL = "dev"
TEMPORAL_PORT, TEMPORAL_UI_PORT = 7233, 8233
_DRAIN_SECONDS = 5  # This must be less than `keeper.GRACE_SECONDS`, when the worker is killed.
_CHECK_SECONDS = 0.25


class LocalStack:
    """A running local stack. Create one with `open`.

    Args:
        app: The Python file or module that the worker serves.
        servers: The embedded Temporal and Postgres.

    Attributes:
        settings: The settings of the API and the worker.
        local: The addresses and the key with which other commands connect.
        worker: The current worker's process.
    """

    local: LocalCommand
    worker: Program

    def __init__(self, app: str, servers: Stack) -> None:
        self.servers = servers
        self.settings = Settings(
            database_url=servers.database_url,
            temporal_address=servers.temporal_address,
            temporal_ui=servers.temporal_ui,
            migrate=True,
            drain_seconds=min(Settings().drain_seconds, _DRAIN_SECONDS),
        )
        self._app = app
        self._worker_exit = AsyncExitStack()
        self._replacing = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        app: str,
        command: Literal["dev", "run"] = "run",
        *,
        listener: socket.socket | None = None,
        reloads: bool = False,
    ) -> AsyncIterator[Self]:
        """Run a stack on the data in `LATCHWORK_HOME`, and announce it to other commands.

        Args:
            app: The Python file or module that the worker serves.
            command: The command that owns the stack, for other commands' error messages.
            listener: The API's socket. By default, any free port is used.
            reloads: Whether the caller replaces the worker when the app's code changes.
        """
        clear_temporal_environment()
        async with _open_servers() as servers:
            self = cls(app, servers)
            key = await _dev_key(self.settings)
            async with serving_api(self.settings, listener) as url, self._worker_exit:
                await self.replace_worker()
                self.local = LocalCommand(
                    command=command,
                    pid=os.getpid(),
                    app=str(Path(app).resolve()) if app.endswith(".py") else app,
                    reloads=reloads,
                    url=url,
                    key=key,
                    database_url=servers.database_url,
                )
                with connections.announced(self.local):
                    yield self

    async def sign_in_link(self) -> str:
        """Return a link that signs in to the console with the dev key's permissions, once."""
        async with open_database(self.settings) as database:
            code = await sessions.link(database.pool, self.local.key)
        return f"{self.local.url}/console/sign-in?code={code}"

    async def replace_worker(self) -> None:
        """Start a worker on the app's current code, and then stop the previous one, if any.

        Raises:
            CommandError: The new worker did not start. The previous one goes on serving.
        """
        async with self._replacing:
            file, new = Path(self._app), AsyncExitStack()
            modified = file.stat().st_mtime_ns if file.is_file() else 0
            self.worker = await new.enter_async_context(worker_process(self._app, self.settings))
            async with self._worker_exit.pop_all():
                self._worker_exit.push_async_exit(new)
            connections.note_loaded(modified)

    async def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Await a coroutine and return its result, while replacing any worker that dies.

        Args:
            work: The coroutine.

        Raises:
            CommandError: Temporal or Postgres died, or a new worker did not start.
        """
        return await first_of(work, self._restart_dead_workers(), self._watch_servers())

    async def _restart_dead_workers(self) -> NoReturn:
        while True:
            status = await (watched := self.worker).exit_status()
            if watched is not self.worker:  # It was stopped on purpose, by `replace_worker`.
                continue
            warn(f"The worker died (exit status {status}). Starting another.")
            await self.replace_worker()
            say("The new worker is ready.")

    async def _watch_servers(self) -> NoReturn:
        pids = {"temporal": self.servers.temporal_pid, "postgres": self.servers.postgres_pid}
        while True:
            for name, pid in pids.items():
                if not psutil.pid_exists(pid):
                    raise CommandError(
                        f"{name.title()} died; its log is {home() / 'logs' / name}.log. "
                        "Start `latchwork dev` again, and unfinished runs carry on."
                    )
            await asyncio.sleep(_CHECK_SECONDS)


def key_file() -> Path:
    """Return the file that holds the dev key, which is the local stack's admin API key."""
    return home() / "dev.key"


async def _dev_key(settings: Settings) -> str:
    """Return the saved dev key, or create a new one if that was revoked or its file is missing."""
    async with open_database(settings) as database:
        with suppress(FileNotFoundError):
            kept = key_file().read_text("utf-8-sig", errors="replace").strip()
            if await keys.authenticate(database.pool, kept):
                return kept
        with suppress(NotFound):
            await keys.revoke(database.pool, PRINCIPAL)
        key = await keys.create(database.pool, PRINCIPAL, ["admin"])
    with connections.create_private(key_file()) as file:
        print(key, file=file)
    return key


@asynccontextmanager
async def _open_servers() -> AsyncIterator[Stack]:
    """Start the embedded servers, with Temporal on its usual ports if those are free."""
    async with AsyncExitStack() as exits:
        temporal_port, ui_port = _if_free(TEMPORAL_PORT), _if_free(TEMPORAL_UI_PORT)
        try:
            usual = open_stack(home(), temporal_port=temporal_port, ui_port=ui_port)
            servers = await exits.enter_async_context(usual)
        except StackError as error:
            # Another command that starts at the same moment can take a port after it was checked.
            if "already in use" not in str(error):
                raise
            servers = await exits.enter_async_context(open_stack(home()))
        yield servers


def _if_free(port: int) -> int | None:
    with suppress(CommandError), listen(port):
        return port
    return None


def clear_temporal_environment() -> None:
    """Drop any `TEMPORAL_*` settings, which are for another server and not for the embedded one."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
