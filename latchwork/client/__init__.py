"""A typed client for the REST API."""

from latchwork.client.client import ApiError, Client

__all__ = ["ApiError", "Client"]
