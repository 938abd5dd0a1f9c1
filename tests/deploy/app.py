"""An app whose tools note who ran them, and go on until a file lets them finish."""

import asyncio
import os
import time
from pathlib import Path

from latchwork import Agent, Scripted, tool, use


def begin(name):
    with Path(f"{name}.started").open("a") as starts:
        print(os.getpid(), file=starts)
    return Path(f"{name}.go").exists


@tool.write(timeout=200)
def in_a_thread(name: str) -> str:
    may_finish = begin(name)
    while not may_finish():
        time.sleep(0.02)
    return "Finished."


@tool.write(timeout=200)
async def on_the_loop(name: str) -> str:
    may_finish = begin(name)
    while not may_finish():
        await asyncio.sleep(0.02)
    return "Finished."


def calling(name, held):
    def policy(transcript):
        return (
            transcript.results[-1].text
            if transcript.results
            else use(held.name, name=transcript.goal)
        )

    return Agent(name, Scripted(policy), tools=[held])


blocking, awaiting = calling("blocking", in_a_thread), calling("awaiting", on_the_loop)
echo = Agent("echo", Scripted(lambda transcript: transcript.goal))
flood = Agent(
    "flood", Scripted([[use("on_the_loop", name="x")] * 20_000, "Told."]), tools=[on_the_loop]
)
