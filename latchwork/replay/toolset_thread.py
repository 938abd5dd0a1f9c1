"""Stands in for the other calls on the thread of a toolset's call, which its export lacks.

They bear on the call in three ways. `other_runs.py` makes up a rejection or a call in doubt, as for
any run. This module covers the untrusted mark and `after`.
"""

from collections.abc import Mapping
from dataclasses import replace

from latchwork.agents.tools.tool import AnyTool
from latchwork.replay.recorded_run import RecordedRun
from latchwork.store.db import unit
from latchwork.store.db.database import Queryable
from latchwork.store.rows import new_id
from latchwork.store.runs.snapshots import read_snapshot


class RecordedThread:
    """Leads the guards to what they found on a toolset's thread. For any other run it does nothing.

    Args:
        db: The scratch database.
        record: The recorded run.
        tools: The stub agent's tools by name, which are copies and may be changed.
    """

    def __init__(self, db: Queryable, record: RecordedRun, tools: Mapping[str, AnyTool]) -> None:
        self._db, self._record, self._tools = db, record, tools
        self._after = {name: tool.after for name, tool in tools.items()}

    async def prepare(self, call: str | None) -> None:
        """Make the thread what it was before a job's step.

        Args:
            call: The label of the call that the job concerns, or None.
        """
        record = self._record
        if not (record.export.row.toolset_call and call in record.calls):
            return
        if record.head and "shared_by" in record.head.step.detail:
            run = (await read_snapshot(self._db, record.export.run)).run
            await unit.insert(self._db, replace(run, id=new_id("run"), untrusted="something"))
        name, expected = record.calls[call].tool, record.expected(call)
        if recorded := record.export.definition.outline["tools"].get(name):
            # What `after` named then had succeeded, unless the call was refused for it. A tool that
            # today's code has added is still missing, which shows as a difference.
            was_refused = expected and expected.step.detail.get("guard") == "after"
            done = () if was_refused else recorded["options"].get("after", ())
            if name in self._tools:
                self._tools[name].after = [each for each in self._after[name] if each not in done]
