"""Gives a toolset's tools to an agent that is built with another framework.

There is one module for each framework, and each needs the extra of its name: `pydantic_ai`,
`openai_agents` and `langgraph`. They use only the public client, so they add no way around a gate.

When a call waits for a person, an adapter either waits with it or *pauses* the agent by the
framework's own mechanism. A framework may run a tool again when it resumes, so each request carries
an idempotency key that follows from the agent's saved state. Start reading in `calls.py`, which
derives that key.
"""

from latchwork.adapters.calls import CallOptions

__all__ = ["CallOptions"]
