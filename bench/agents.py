"""What `latchwork worker` serves. Only the ceilings and one window differ from the defaults."""

from collections.abc import Awaitable, Callable

from bench import workload
from latchwork import Agent, Budget, Context, tool

LARGE_RESULT_BYTES = 19_000
"""Just short of what would be stored behind a handle."""
SMALL_WINDOW = 32_000
"""Each hundred turns then holds several compactions, so that any two hundreds are alike."""
DOLLARS_PER_MILLION = 1


def _lookup(size: int = workload.RESULT_BYTES) -> Callable[[int], Awaitable[str]]:
    async def lookup(step: int) -> str:
        """Look up one step."""
        return workload.lookup_result(step, size)

    return lookup


plain = Agent("plain", "bench", tools=[tool.read(_lookup())])
large = Agent("large", "bench", tools=[tool.read(_lookup(LARGE_RESULT_BYTES))])
gated = Agent("gated", "bench", tools=[tool.irreversible(summary="Look up step {step}")(_lookup())])
folding = Agent(
    "folding", "bench", tools=[tool.read(_lookup())], context=Context(window=SMALL_WINDOW)
)


def ceilings(turns: int) -> Budget:
    """The defaults, raised where a run of this length would reach them."""
    default, tokens = Budget().model_dump(), (turns + 1) * 40_000
    needed = {
        "steps": turns + 1,
        "tool_calls": turns,
        "tokens": tokens,
        "cost": tokens * DOLLARS_PER_MILLION / 1e6,
    }
    return Budget(**{name: most for name, most in needed.items() if most > default[name]})


def config(provider: str) -> str:
    """The text of latchwork.toml."""
    return f"""
        [models.bench]
        provider = "openai-chat"
        model = "bench"
        endpoint = "{provider}"
        price = {{ input = {DOLLARS_PER_MILLION}, output = {DOLLARS_PER_MILLION} }}
    """
