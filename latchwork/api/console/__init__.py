"""The web console. It acts by calling the REST API's own handlers, so the same rules hold."""

from latchwork.api.console.app import install

__all__ = ["install"]
