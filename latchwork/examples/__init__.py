"""Agents to read, run and copy from. `latchwork dev` serves them when it is given no app.

| example | shows |
|---|---|
| `accounts_payable` | Tenants, escalation, due dates, a bank's callback and long-term memory. |
| `refund_desk` | An irreversible tool, with a precondition, an approval rule and a business key. |
| `weekly_digest` | Typed input, untrusted content, and a write that can be undone. |
| `ticket_triage` | Pipelines, in which your code fixes the order of the work. |

Start with `accounts_payable/agent.py`.

So that they run without an API key, each example has a `script.py`, in which plain Python chooses
the moves that a model would. Your own agent needs no such file. To use a real model here, set
`LATCHWORK_EXAMPLES_MODEL`.
"""

from latchwork.examples.accounts_payable.agent import payables
from latchwork.examples.refund_desk.agent import refunds
from latchwork.examples.ticket_triage.pipeline import triage
from latchwork.examples.weekly_digest.agent import digest

__all__ = ["digest", "payables", "refunds", "triage"]
