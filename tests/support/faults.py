"""A fault that tests inject into the real store."""

import asyncio
from contextvars import Context

from latchwork.store.errors import Unreachable
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction


def lose_acknowledgement(monkeypatch, matches, meanwhile=None):
    """Let the first commit that changes a matching call go through, and then raise an error.

    `meanwhile` is awaited between the commit and the error. The returned list gets the call.
    """
    flush, lost, tests_loop = RunTransaction.flush, [], asyncio.get_running_loop()

    async def flush_and_break(tx):
        calls = [call for call, _ in tx.pending(CallRow) if matches(call)]
        await flush(tx)
        if calls and not lost:
            lost.extend(calls)
            await tx.connection.execute("commit")
            if meanwhile:
                elsewhere = Context().run(asyncio.run_coroutine_threadsafe, meanwhile(), tests_loop)
                await asyncio.wrap_future(elsewhere)
            raise Unreachable("The connection broke after the commit.")

    monkeypatch.setattr(RunTransaction, "flush", flush_and_break)
    return lost
