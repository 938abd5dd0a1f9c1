"""The pytest fixtures.

Turn them on in conftest.py with `pytest_plugins = ["latchwork.testing.plugin"]`.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

from anyio.from_thread import BlockingPortal, start_blocking_portal

from latchwork.agents.errors import require_extra
from latchwork.embedded import Stack, open_stack
from latchwork.replay.replay import workbench
from latchwork.settings import Settings
from latchwork.store.db.database import Database, open_database, scratch_database
from latchwork.testing import replaying
from latchwork.testing.harness import Harness

require_extra("testing", "The pytest plugin")

import pytest  # noqa: E402
import pytest_asyncio  # noqa: E402

# This turns foreign keys off, so that the order does not matter. `truncate` is far slower.
_EMPTY_TABLES = """
    do $$ declare name text; begin
        set local session_replication_role = replica;
        for name in select tablename from pg_tables
                    where schemaname = 'latchwork' and tablename <> 'migrations' loop
            execute format('delete from latchwork.%I', name);
        end loop;
    end $$
"""
# The server is a throwaway, so commits need not reach the disk. Its password is long and random, so
# hashing it many times adds no safety and slows every connection.
_TUNE_FOR_SPEED = """
    set scram_iterations = 1;
    alter role current_user password '{password}';
    alter role current_user set synchronous_commit = off
"""


@pytest.fixture(scope="session")
def _latchwork_portal() -> Iterator[BlockingPortal]:
    """An event loop in a thread of its own, for the resources that outlive a test's loop."""
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(scope="session")
def latchwork_stack(
    _latchwork_portal: BlockingPortal, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Stack]:
    """Temporal and Postgres for the whole session."""
    opening = open_stack(tmp_path_factory.mktemp("latchwork"))
    with (
        _latchwork_portal.wrap_async_context_manager(opening) as stack,
        pytest.MonkeyPatch.context() as environment,
    ):
        # A developer's namespace, key and profile are meant for another Temporal.
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            environment.delenv(name)
        environment.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        yield stack


@pytest.fixture(scope="session")
def _latchwork_database(
    _latchwork_portal: BlockingPortal, latchwork_stack: Stack
) -> Iterator[tuple[str, Database]]:
    """One database and its URL for the session, since making one costs more than most tests."""
    enter = _latchwork_portal.wrap_async_context_manager
    with (
        enter(scratch_database(latchwork_stack.database_url)) as url,
        enter(open_database(Settings(database_url=url, migrate=True))) as database,
    ):
        tuning = _TUNE_FOR_SPEED.format(password=urlsplit(url).password)
        _latchwork_portal.call(database.pool.execute, tuning)
        yield url, database


@pytest.fixture(scope="session")
def latchwork_workbench(_latchwork_portal: BlockingPortal, latchwork_stack: Stack) -> Iterator[str]:
    """The URL of a scratch database for replays."""
    opening = workbench(latchwork_stack.database_url)
    with _latchwork_portal.wrap_async_context_manager(opening) as url:
        yield url


@pytest.fixture
def replay_export(latchwork_workbench: str) -> Callable[..., Awaitable[None]]:
    """`await replay_export(path, agent)` fails if the agent would not do what the run did."""
    return partial(replaying.replay_export, workbench_url=latchwork_workbench)


@pytest_asyncio.fixture
async def latchwork(
    _latchwork_portal: BlockingPortal,
    latchwork_stack: Stack,
    _latchwork_database: tuple[str, Database],
) -> AsyncIterator[Harness]:
    """A `Harness` with an empty database, on which to run agents."""
    url, database = _latchwork_database
    _latchwork_portal.call(database.pool.execute, _EMPTY_TABLES)
    async with Harness.within(url, latchwork_stack.temporal_address) as harness:
        yield harness
