"""The REST API. It never imports users' code: workers publish their agents to Postgres."""

from latchwork.api.app import create_app

__all__ = ["create_app"]
