"""A program that owns a stack, for tests to interrupt and kill: owner.py HOME WORD"""

import asyncio
import sys
from pathlib import Path

from latchwork.embedded import open_stack
from tests.embedded.observe import remember, remembers


async def main(home, word):
    async with open_stack(Path(home)) as stack:
        await remember(stack, word)
        try:
            print(stack.temporal_pid, stack.postgres_pid, flush=True)
            await asyncio.Event().wait()
        finally:
            print("servers still answer:", await remembers(stack, word), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
