"""Telling the operator's systems that a person is needed, or that a run has stopped."""

from latchwork.webhooks.config import Endpoint, read_endpoints, read_tables
from latchwork.webhooks.courier import delivering

__all__ = ["Endpoint", "delivering", "read_endpoints", "read_tables"]
