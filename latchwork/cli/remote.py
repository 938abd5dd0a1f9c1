"""What every command that speaks to the API does around its own work."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from latchwork.cli.stopping import run_to_end

if TYPE_CHECKING:
    from latchwork.client import Client

T = TypeVar("T")


def with_client(work: Callable[["Client"], Awaitable[T]]) -> T:
    from latchwork.cli.local import connect

    async def connected() -> T:
        async with connect() as client:
            return await work(client)

    return run_to_end(connected())
