"""The Model Context Protocol in both directions: servers' tools for agents, and agents as tools.

**Using a server's tools.** A server can hide instructions in a tool's description, or change a tool
after someone has read it. So an agent's tools are built only from the *lock file*, in which a
person has *pinned* each tool's description and schemas. Before each call, a worker compares the
server's live *listing* of tools with those pins, and refuses a tool that differs.

Start with `server.py`, which has `McpServer`. A call goes through `tools.py`, `link.py`, `pool.py`
and `connection.py`, and its result through `results.py`. `endpoint.py` holds a server's address and
secrets, and `decoding.py` repairs its text. `lock.py` reads and writes the lock file, and
`review.py` is behind `latchwork mcp lock`.

**Offering agents as tools.** This is `latchwork mcp serve`. Start with `serving.py`. `offers.py`
has the text that clients read, and `transports.py` serves over stdio or HTTP.

**Offering toolsets.** `toolsets.py` is the server, both for that command and for the API's `/mcp`.
"""

from latchwork.agents.errors import require_extra

require_extra("mcp", "MCP")

from latchwork.mcp.server import McpServer  # noqa: E402

__all__ = ["McpServer"]
