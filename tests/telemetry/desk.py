"""An app whose tool makes a span and a log line of its own."""

import logging
import os

from opentelemetry import trace

from latchwork import Agent, tool


@tool.read
def order_status(order: str):
    """Look up an order."""
    with trace.get_tracer("shop").start_as_current_span("select order"):
        logging.getLogger("shop").warning("Looking\nit up", extra={"table": "orders"})
    return "It has shipped."


@tool.irreversible
async def start_refund(order: str):
    """Refund an order."""
    with trace.get_tracer("shop").start_as_current_span("pay"):
        return "It is refunded."


desk = Agent("desk", os.environ["DESK_MODEL"], tools=[order_status, start_refund])
