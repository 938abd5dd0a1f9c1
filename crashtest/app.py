"""The agents and tools that the workers under test serve.

There is one tool for each entry of `KINDS`, one agent for each provider API, and one toolset. A
tool does nothing but talk to the external system over one connection. That system decides how long
the tool takes, and sees the connection close if the worker is killed.
"""

import asyncio
import json
import os
import socket
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from crashtest.kinds import APIS, KINDS, RULE_LIMIT, TOOLSET, Kind, callback_name
from latchwork import Agent, Call, Key, Pending, Tool, Toolset
from latchwork.agents.tools.options import ToolOptions
from latchwork.names import qualified

EXTERNAL_SYSTEM = ("127.0.0.1", int(os.environ["CRASHTEST_EXTERNAL_PORT"]))
PARAMETERS = {
    "type": "object",
    "properties": {
        "ref": {"type": "string"},
        "account": {"type": "string"},
        "amount": {"type": "integer"},
    },
    "required": ["ref", "account", "amount"],
}


async def exchange(*messages: dict[str, Any]) -> Any:
    """Send messages to the external system, and return its answer to the last.

    Args:
        *messages: Each is sent once the one before it has been answered.
    """
    reader, writer = await asyncio.open_connection(*EXTERNAL_SYSTEM)
    try:
        for message in messages:
            writer.write(_line(message))
            answer = json.loads(await reader.readline())
        return answer
    finally:
        writer.close()


def exchange_blocking(*messages: dict[str, Any]) -> Any:
    """Do the same as `exchange`, but block the calling thread.

    Args:
        *messages: Each is sent once the one before it has been answered.
    """
    with (
        socket.create_connection(EXTERNAL_SYSTEM) as connection,
        connection.makefile("rb") as reader,
    ):
        for message in messages:
            connection.sendall(_line(message))
            answer = json.loads(reader.readline())
        return answer


def _line(message: dict[str, Any]) -> bytes:
    return f"{json.dumps(message)}\n".encode()


def _body(name: str, kind: Kind) -> Callable[..., Any]:
    def messages(call: Call, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        caller = {"tool": name, "run": call.run, "key": call.key, "pid": os.getpid()}
        caller |= {"tenant": call.tenant, "job": call.metadata["job"]}
        return [{"begin": caller | {"arguments": arguments}}, {"effect": True}]

    async def coroutine(call: Call, **arguments: Any) -> Any:
        receipt = await exchange(*messages(call, arguments))
        return Pending(callback_name(arguments["ref"])) if kind.calls_back else receipt

    def thread(call: Call, **arguments: Any) -> Any:
        return exchange_blocking(*messages(call, arguments))

    async def blocking(call: Call, **arguments: Any) -> Any:
        return thread(call, **arguments)

    bodies = {"coroutine": coroutine, "thread": thread, "blocking coroutine": blocking}
    return bodies[kind.runs_as]


async def _receipt(call: Call, ref: str) -> Any:
    return await exchange({"receipt": qualified(ref, call.tenant)})


async def _pending_if_begun(call: Call, ref: str) -> Pending | None:
    return Pending(callback_name(ref)) if await _receipt(call, ref) else None


async def _due(call: Call, ref: str) -> datetime:
    return datetime.fromtimestamp(await exchange({"due": qualified(ref, call.tenant)}), UTC)


async def _facts(account: str) -> Any:
    return await exchange({"facts": account})


def _tool(name: str, kind: Kind) -> Tool[..., Any]:
    options = ToolOptions(timeout=kind.timeout, idempotent=kind.idempotent)
    if kind.locks:
        options["resource"] = "account:{account}"
    if kind.keyed:
        options["key"] = Key(name, "{ref}")
    if kind.approver == "rule":
        options["auto_approve"] = lambda amount: amount < RULE_LIMIT
    if kind.timed:
        options["not_before"] = _due
    made = Tool.from_schema(name, "A test.", PARAMETERS, _body(name, kind), kind.effect, **options)
    if kind.reconciles:
        made.reconcile(_pending_if_begun if kind.calls_back else _receipt)
    if kind.approver == "person":
        made.precondition(_facts)
    return made


tools = [_tool(name, kind) for name, kind in KINDS.items()]
chat, responses, messages = (Agent(api, api, "Do as planned.", tools) for api in APIS)
toolset = Toolset(TOOLSET, tools=tools)
