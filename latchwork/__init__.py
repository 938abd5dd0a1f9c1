"""Latchwork runs LLM agents as durable state machines, with approvals, budgets and a full record.

Declare functions as tools with `tool`, and give them to an `Agent`. A `Worker` serves agents, and a
`Client` starts and steers their runs through the REST API, which `create_app` builds. The module
`latchwork.testing` tests tools and agents.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latchwork.agents.agent import Agent
from latchwork.agents.budget import Budget
from latchwork.agents.call import Call
from latchwork.agents.context import Context, Document
from latchwork.agents.definition import END
from latchwork.agents.errors import DeclarationError, Refused, Retry
from latchwork.agents.pipelines.pipeline import Pipeline
from latchwork.agents.pipelines.stages import Route, stage
from latchwork.agents.redact import Redact
from latchwork.agents.scripted import Scripted, ScriptedMove, Transcript, use
from latchwork.agents.strategies import LATS, PlanAndExecute, ReAct, Reflexion
from latchwork.agents.tools.builtins import ask_user, discard_result, wait_until
from latchwork.agents.tools.decorators import tool
from latchwork.agents.tools.key import Key
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.routing import Limit
from latchwork.agents.tools.tool import Tool
from latchwork.agents.toolset import Toolset
from latchwork.attachment import Attachment

if TYPE_CHECKING:
    from latchwork.api import create_app
    from latchwork.client import ApiError, Client, SyncClient
    from latchwork.gateway import ModelCredentials
    from latchwork.settings import Settings
    from latchwork.store.auth.principals import Principal
    from latchwork.worker import Worker

__all__ = [
    "END",
    "LATS",
    "Agent",
    "ApiError",
    "Attachment",
    "Budget",
    "Call",
    "Client",
    "Context",
    "DeclarationError",
    "Document",
    "Key",
    "Limit",
    "ModelCredentials",
    "Pending",
    "Pipeline",
    "PlanAndExecute",
    "Principal",
    "ReAct",
    "Redact",
    "Reflexion",
    "Refused",
    "Retry",
    "Route",
    "Scripted",
    "ScriptedMove",
    "Settings",
    "SyncClient",
    "Tool",
    "Toolset",
    "Transcript",
    "Worker",
    "ask_user",
    "create_app",
    "discard_result",
    "stage",
    "tool",
    "use",
    "wait_until",
]

# These names are imported on first use, so that declaring an agent loads no web server or Temporal.
_ON_DEMAND = {
    "ApiError": "client",
    "Client": "client",
    "create_app": "api",
    "ModelCredentials": "gateway",
    "Principal": "store.auth.principals",
    "Settings": "settings",
    "SyncClient": "client",
    "Worker": "worker",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'latchwork' has no attribute {name!r}")
    return getattr(import_module(f"latchwork.{_ON_DEMAND[name]}"), name)
