"""Webhooks: HTTP posts that tell the operator's systems about approvals, runs and schedules.

A *webhook* is a `[webhooks.NAME]` table in latchwork.toml, and its *receiver* is the server at its
address. A tenant can have webhooks of its own, which are rows (`store/endpoints.py`). A *delivery*
is one event for one webhook. The store queues it in the same transaction as the change that it
announces (`store/runs/deliveries.py`), and workers send it from that queue.

Start with `sender`, which works through the queue. `config` reads the tables, `content` removes
the text that must not leave, and `formats` writes the bodies. `slack_app` posts the messages that
have buttons, and updates them. `addresses` keeps tenants' URLs out of the private network.
"""

from latchwork.webhooks.config import Endpoint, read_console, read_endpoints, read_tables
from latchwork.webhooks.sender import delivering

__all__ = ["Endpoint", "delivering", "read_console", "read_endpoints", "read_tables"]
