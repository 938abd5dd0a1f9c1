"""A real Temporal server and a real PostgreSQL, run from a folder with nothing to install."""

from latchwork.embedded.errors import StackError
from latchwork.embedded.stack import Stack, open_postgres, open_stack

__all__ = ["Stack", "StackError", "open_postgres", "open_stack"]
