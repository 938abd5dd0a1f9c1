"""A typed client for the REST API."""

from latchwork.client.client import Client
from latchwork.client.errors import ApiError
from latchwork.client.sync import SyncClient

__all__ = ["ApiError", "Client", "SyncClient"]
