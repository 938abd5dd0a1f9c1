"""How long a run of 1,000 turns takes to open in Chromium: `python bench/console.py`."""

import asyncio
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.async_api import async_playwright

from latchwork import Agent, Budget, Scripted, tool, use
from latchwork.cli.hosting import serving_api
from latchwork.embedded import open_stack
from latchwork.store import principals
from latchwork.testing.harness import Harness

TURNS, LOADS = 1000, 11
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@tool.read
def read_page(number: int) -> str:
    """Read a page of the ledger."""
    return f"Page {number}. " + "An entry of the ledger. " * 20


MOVES = [[f"On to page {number}.", use("read_page", number=number)] for number in range(1, TURNS)]
reader = Agent(
    "reader",
    Scripted([*MOVES, "That was the last page."]),
    tools=[read_page],
    budget=Budget(steps=TURNS, tool_calls=TURNS, tokens=None, seconds=None),
)


async def measure(url: str, key: str, path: str) -> None:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = await browser.new_page(base_url=url)
        await page.request.post("/console/sign-in", form={"key": key}, headers={"Origin": url})
        await page.goto("/console/")
        for name, query in (("the latest steps", ""), ("turn 500", "?turn=500")):
            took = []
            for _ in range(LOADS):
                started = time.perf_counter()
                await page.goto(path + query)
                await page.evaluate(PAINTED)
                took.append(time.perf_counter() - started)
            median, first, worst = statistics.median(took), took[0], max(took)
            print(f"{name}: median {median:.2f} s, first {first:.2f} s, worst {worst:.2f} s")


async def main(home: Path) -> None:
    async with (
        open_stack(home) as stack,
        Harness.open(stack.database_url, stack.temporal_address) as harness,
        serving_api(harness.settings) as url,
    ):
        run = await harness.run(reader, "Read the whole ledger.")
        print(f"{run.status} after {run.usage.steps} turns, in {len(await run.steps())} steps")
        key = await principals.create((await harness.backend()).pool, "reader", ["admin"])
        await measure(url, key, f"/console/runs/{run.id}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
