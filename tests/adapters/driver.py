"""One small application, which `with_*.py` write in each framework.

Its model reads a list of calls from the prompt, makes them in one turn, and answers with what it
was told. With a client, its tools are the toolset `bank`. Without one, it has a `pay` of its own
behind the framework's own approval, which every resume grants. All its state is in a folder.

As a program, it resumes: `python -m tests.adapters.driver FRAMEWORK FOLDER [alone] [dies]`.
"""

import asyncio
import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from latchwork import Client

FRAMEWORKS = ("pydantic_ai", "openai_agents", "langgraph")
PAY = ("call_0", "pay", {"amount": 420})


class Driver:
    """`start(*calls)` and `resume()` return what the model was told, or None after a pause."""

    def __init__(self, folder, client, *, pause=True, thread="chat", options=None, dies=False):
        self.folder, self.client, self.pause = Path(folder), client, pause
        self.thread, self.options, self.dies = thread, options, dies
        self.state = self.folder / f"{thread}.state"

    def pay(self, amount):
        with (self.folder / "paid").open("a") as ledger:
            ledger.write(f"{amount}\n")
        return f"Paid {amount}."

    def after_tool(self):
        """Die at the worst moment: the tool has returned, and nothing has been saved since."""
        if self.dies:
            os.kill(os.getpid(), signal.SIGKILL)


def driver(framework, *arguments, **options):
    return import_module(f"tests.adapters.with_{framework}").App(*arguments, **options)


async def main(framework, folder, *flags):
    app = driver(framework, folder, None if "alone" in flags else Client(), dies="dies" in flags)
    print(json.dumps(await app.resume()))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
