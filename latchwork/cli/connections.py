"""Connecting a command to the API or to the database.

A command uses what the environment names: `LATCHWORK_URL` or `LATCHWORK_DATABASE_URL`. Otherwise
it uses the local stack, which `latchwork dev` or `latchwork run FILE` announces in a file in
`LATCHWORK_HOME`. This module writes that file, and `latchwork.client.local` reads it.
"""

import fcntl
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import httpx2

from latchwork.cli.errors import CommandError
from latchwork.cli.stopping import run_to_end
from latchwork.client import Client
from latchwork.client.local import LocalCommand, announcement, find, home
from latchwork.settings import Settings

if TYPE_CHECKING:
    from latchwork.store.db.database import Database

T = TypeVar("T")


def with_client(work: Callable[[Client], Awaitable[T]]) -> T:
    """Call the API from a synchronous command, and return the result.

    Args:
        work: Is given the client from `connect`, which is closed afterwards.
    """

    async def connected() -> T:
        async with connect() as client:
            return await work(client)

    return run_to_end(connected())


def connect() -> Client:
    """Return a client of `LATCHWORK_URL`, or else of the local stack.

    The local stack's own key is never sent to any other address.

    Raises:
        CommandError: There is no API to use, or its URL or key is missing or malformed.
    """
    settings = Settings()
    key = (settings.api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CommandError("LATCHWORK_API_KEY holds characters that no key has. Set it afresh.")
    with_key = client_factory()
    if settings.url and not key:
        raise CommandError(
            "LATCHWORK_URL is set but LATCHWORK_API_KEY is not. Set it to a key from "
            "`latchwork keys create`, or unset LATCHWORK_URL to use `latchwork dev`."
        )
    return with_key(key)


def client_factory() -> Callable[[str], Client]:
    """Return a function that takes a key, and makes a client of the API that `connect` uses.

    Raises:
        CommandError: There is no API to use, or its URL is malformed.
    """
    if not (url := Settings().url):
        return partial(client_of, _require("LATCHWORK_URL and LATCHWORK_API_KEY"))
    if not _is_web_address(url):
        raise CommandError("LATCHWORK_URL must be a whole URL, starting with http:// or https://.")
    return partial(Client, url)


def client_of(local: LocalCommand, key: str | None = None) -> Client:
    """Return a client of a local stack, whatever `LATCHWORK_URL` says.

    Args:
        local: The stack.
        key: The API key. By default, the stack's own.
    """
    # The default transport would send the key through HTTP_PROXY, if that is set.
    return Client(local.url, key or local.key, transport=httpx2.AsyncHTTPTransport())


def with_database(
    work: Callable[["Database"], Awaitable[T]], settings: Settings | None = None
) -> T:
    """Use the database from a synchronous command, and return the result.

    Args:
        work: Is given the database, which is closed afterwards.
        settings: Names the database. By default it is `LATCHWORK_DATABASE_URL`, or else the local
            stack's.
    """
    from latchwork.store.db import tenancy
    from latchwork.store.db.database import open_database

    chosen = settings or Settings(
        database_url=configured_database() or _require("LATCHWORK_DATABASE_URL").database_url
    )

    async def connected() -> T:
        tenancy.enter(None)  # Whoever has the database's URL looks after all tenants.
        async with open_database(chosen) as database:
            return await work(database)

    return run_to_end(connected())


def configured_database() -> str | None:
    """Return the database's URL, the direct one if there are two, or None for the local stack.

    Raises:
        CommandError: Only `LATCHWORK_URL` is set. The user means that installation, so using the
            local data would be a mistake.
    """
    settings = Settings()
    if settings.url and not settings.database_url:
        raise CommandError(
            f"This is done in the database, not through {settings.url}. "
            "Set LATCHWORK_DATABASE_URL, or unset LATCHWORK_URL to use `latchwork dev`."
        )
    return settings.database_url and (settings.direct_database_url or settings.database_url)


@contextmanager
def announced(local: LocalCommand) -> Iterator[None]:
    """Let clients and other commands find a local stack for as long as the block lasts.

    Args:
        local: The stack's addresses and key.
    """
    path = announcement()
    with create_private(path) as file:
        print(local.model_dump_json(), file=file, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def note_loaded(modified: int) -> None:
    """Record which version of APP's file the local worker has loaded, for `has_loaded`.

    The value is stored as the modification time of an empty file, which changes atomically.

    Args:
        modified: The modification time of APP's file, in nanoseconds.
    """
    (marker := home() / "dev.loaded").touch()
    os.utime(marker, ns=(modified, modified))


def has_loaded(file: Path) -> bool:
    """Return whether the local worker has loaded the current version of a file.

    Args:
        file: APP's file.
    """
    return (home() / "dev.loaded").stat().st_mtime_ns == file.stat().st_mtime_ns


def create_private(path: Path) -> IO[str]:
    """Create a file that only this user can read, and open it for writing.

    Args:
        path: The file. One that already exists is replaced.
    """
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    return os.fdopen(descriptor, "w", encoding="utf-8")


def _require(alternative: str) -> LocalCommand:
    if local := find():
        return local
    raise CommandError(
        f"Nothing is running on {home()}. Start `latchwork dev APP`, or set {alternative}."
    )


def _is_web_address(url: str) -> bool:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)
