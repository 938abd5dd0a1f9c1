"""The agents and the toolset that Latchwork's worker serves in the benchmark.

They use the default settings, except for the budget and the context window of `compacting`.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from bench import workload
from bench.drivers import load
from latchwork import Agent, Budget, Call, Context, Scripted, Toolset, tool, use

LARGE_RESULT_BYTES = 19_000
"""Just below the size at which a result is replaced in the prompt by a handle."""
SMALL_WINDOW = 32_000
"""A window that is compacted several times in every hundred turns.

Any two stretches of a hundred turns then do about the same work, and can be compared.
"""
DOLLARS_PER_MILLION = 1
BULKY_RESULT_BYTES = 2_000_000


def _lookup(size: int = workload.RESULT_BYTES) -> Callable[[int], Awaitable[str]]:
    async def lookup(step: int) -> str:
        """Look up one step."""
        return workload.lookup_result(step, size)

    return lookup


def _due(call: Call) -> datetime:
    return datetime.fromtimestamp(call.metadata["due"], UTC)


def _timed_lookup() -> Callable[[Call, int], Awaitable[str]]:
    async def lookup(call: Call, step: int) -> str:
        """Look up one step."""
        return workload.lookup_result(step, label=call.metadata["due"])

    return lookup


@tool.read(timeout=30)
async def hang(number: int) -> None:
    """Never answer."""
    await asyncio.Event().wait()


@tool.read
async def download() -> str:
    """Return a very large result, after long enough for every other run to have asked for one."""
    await asyncio.sleep(5)
    return secrets.token_hex(BULKY_RESULT_BYTES // 2)


bulky = Agent("bulky", Scripted([use("download"), "done"]), tools=[download])
hanging = Agent(
    "hanging", Scripted(lambda _: [use("hang", number=n) for n in range(8)]), tools=[hang]
)
plain = Agent("plain", "bench", tools=[tool.read(_lookup())])
large = Agent("large", "bench", tools=[tool.read(_lookup(LARGE_RESULT_BYTES))])
gated = Agent("gated", "bench", tools=[tool.irreversible(summary="Look up step {step}")(_lookup())])
sleeper = Agent("sleeper", "bench", tools=[tool.read(not_before=_due)(_timed_lookup())])
ruled = Toolset(
    "ruled",
    tools=[
        tool.irreversible(summary="Look up step {step}", auto_approve=lambda step: step > 0)(
            _lookup()
        )
    ],
)
mixed = Agent(
    "mixed",
    "bench",
    tools=[
        tool.read(load.lookup),
        tool.irreversible(summary="Change step {step}", resource="run:{run}")(load.change),
    ],
)
compacting = Agent(
    "compacting", "bench", tools=[tool.read(_lookup())], context=Context(window=SMALL_WINDOW)
)


def ceilings(turns: int) -> Budget:
    """Return the default budget, with each ceiling raised if the run would reach it.

    Args:
        turns: How many turns the run takes.
    """
    default, tokens = Budget().model_dump(), (turns + 1) * 40_000
    needed = {
        "steps": turns + 1,
        "tool_calls": turns,
        "tokens": tokens,
        "cost": tokens * DOLLARS_PER_MILLION / 1e6,
    }
    return Budget(**{name: most for name, most in needed.items() if most > default[name]})


def config(provider: str) -> str:
    """Return the text of latchwork.toml.

    Args:
        provider: The fake model's base URL.
    """
    return f"""
        [models.bench]
        provider = "openai-chat"
        model = "bench"
        endpoint = "{provider}"
        price = {{ input = {DOLLARS_PER_MILLION}, output = {DOLLARS_PER_MILLION} }}
    """
