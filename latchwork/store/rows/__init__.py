"""The main tables, as dataclasses in which each field is a column.

- `runs.py` has `RunRow`, to which all the others belong. Start there.
- `calls.py` has a run's tool calls, with their approvals and callbacks.
- `records.py` has the rest, such as its messages, steps and charges.

A row class holds no SQL, and has only the rules that concern the row itself, such as which status
may follow which. `db/unit.py` reads and writes the rows. A table can have further columns that only
SQL uses, and `migrations/` has the whole schema.
"""

from latchwork.store.rows.base import Row, new_id
from latchwork.store.rows.calls import (
    RULE,
    ApprovalRow,
    ApprovalStatus,
    BodyRow,
    CallbackRow,
    CallRow,
    Cause,
)
from latchwork.store.rows.records import (
    ChargeRow,
    EditRow,
    EpochRow,
    MessageRow,
    OutboxRow,
    RequestPartRow,
    ResponseRow,
    ResultRow,
    ReviewRow,
    StepRow,
)
from latchwork.store.rows.runs import RunRow

__all__ = [
    "RULE",
    "ApprovalRow",
    "ApprovalStatus",
    "BodyRow",
    "CallRow",
    "CallbackRow",
    "Cause",
    "ChargeRow",
    "EditRow",
    "EpochRow",
    "MessageRow",
    "OutboxRow",
    "RequestPartRow",
    "ResponseRow",
    "ResultRow",
    "ReviewRow",
    "Row",
    "RunRow",
    "StepRow",
    "new_id",
]
