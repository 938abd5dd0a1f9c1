"""Agents to read, run and copy from. `latchwork dev` serves them when it is given no app.

A scripted policy holds the model's seat in each, unless LATCHWORK_EXAMPLES_MODEL names a model.
"""

from latchwork.examples.refund_desk.agent import refunds
from latchwork.examples.ticket_triage.pipeline import triage
from latchwork.examples.weekly_digest.agent import digest

__all__ = ["digest", "refunds", "triage"]
