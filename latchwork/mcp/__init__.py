"""The Model Context Protocol, both ways: servers' tools for agents, and agents as tools."""

from importlib.util import find_spec

from latchwork.agents.errors import DeclarationError

if find_spec("mcp") is None:
    raise DeclarationError("MCP needs its SDK, which is an extra. Install `latchwork[mcp]`.")

from latchwork.mcp.server import McpServer

__all__ = ["McpServer"]
