"""Epochs: stretches of a conversation in which every request extends the one before."""

import asyncio
from dataclasses import dataclass, replace

from latchwork import feedback
from latchwork.activities.attempt import Stopped, trace_of
from latchwork.activities.standing import Standing
from latchwork.agents.definition import ToolDefinition
from latchwork.agents.hook import Hook
from latchwork.gateway import Model
from latchwork.machine.run import StopReason
from latchwork.store import definitions
from latchwork.store.rows import EpochRow, new_id
from latchwork.store.unit import select
from latchwork.text import as_text
from latchwork.transcript import Message

HOOK_SECONDS = 30


@dataclass(frozen=True)
class Epoch:
    row: EpochRow
    tools: dict[str, ToolDefinition]
    reason: str | None = None
    """Why it starts with this request. None if it is under way."""

    def as_sent(self, messages: list[Message]) -> list[Message]:
        bound = self.row.first_native
        older = (
            replace(m, native=None, menu=None) if m.native or m.menu else m
            for m in messages[:bound]
        )
        return [*older, *messages[bound:]]


async def choose_epoch(standing: Standing, model: Model) -> Epoch:
    """The epoch under way, unless the head of the request has to change."""
    run = standing.run
    current = await _load(standing)
    sources = _tool_sources(standing)
    wanted = Epoch(
        EpochRow(
            id=new_id("epoch"),
            run=run.id,
            model=model.label,
            instructions=await _instructions(standing, current),
            instructed_by=run.agent if standing.pinned.instructions is None else "",
            tools=sources,
            first_native=run.next_message,
        ),
        await _resolve(standing, sources),
    )
    if current is None:
        return replace(wanted, reason="the conversation begins")
    reason = _difference(current, wanted)
    return replace(wanted, reason=reason) if reason else current


def _difference(current: Epoch, wanted: Epoch) -> str | None:
    if current.row.model != wanted.row.model:
        return f"the model changed from {current.row.model} to {wanted.row.model}"
    if current.row.instructions != wanted.row.instructions:
        return "the instructions changed"
    names = current.tools | wanted.tools
    changed = [name for name in names if current.tools.get(name) != wanted.tools.get(name)]
    return f"the tools changed: {', '.join(changed)}" if changed else None


def _tool_sources(standing: Standing) -> dict[str, str]:
    """Each tool of the capability set as it was pinned, unless the worker's has changed."""
    pinned, live = standing.pinned.tools, standing.served.definition
    return {
        name: standing.run.definition if pinned[name].signature == tool.signature else live.digest
        for name in standing.run.tools
        if (tool := live.tools.get(name))
    }


async def _instructions(standing: Standing, current: Epoch | None) -> str:
    if standing.pinned.instructions is not None:
        return standing.pinned.instructions
    if current and current.row.instructed_by == standing.run.agent:
        return current.row.instructions
    source = standing.served.agent.instructions
    if not isinstance(source, Hook):
        return source
    return as_text(await call_hook(standing, source, "instructions"))


async def call_hook(standing: Standing, hook: Hook, name: str, **extras: object) -> object:
    """Run one of an agent's hooks. The run cannot go on without its answer."""
    values = standing.hook_values() | extras
    try:
        return await standing.attempt.unless_cancelled(asyncio.wait_for(hook(values), HOOK_SECONDS))
    except Stopped:
        raise
    except Exception as error:
        detail = f"The agent's {name} hook failed ({feedback.describe(error)}). Mend it and resume."
        raise Stopped(StopReason.FAULT, detail, traceback=trace_of(error)) from None


async def _load(standing: Standing) -> Epoch | None:
    if standing.run.epoch is None:
        return None
    [row] = await select(standing.attempt.pool, EpochRow, "id = $1", standing.run.epoch)
    return Epoch(row, await _resolve(standing, row.tools))


async def _resolve(standing: Standing, sources: dict[str, str]) -> dict[str, ToolDefinition]:
    pool = standing.attempt.pool
    return {
        name: (await definitions.get(pool, source)).tools[name] for name, source in sources.items()
    }
