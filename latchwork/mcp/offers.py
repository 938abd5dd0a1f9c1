"""The tool definitions and results that `latchwork mcp serve` sends to a client's model."""

from typing import Any

from mcp import types

from latchwork.machine.run import RunStatus
from latchwork.text import as_text
from latchwork.views import AgentInfo, OpenCall, Run

WAIT, SEND, CANCEL = "latchwork_wait", "latchwork_send", "latchwork_cancel"

_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "run": {"type": "string"},
        "status": {"enum": list(map(str, RunStatus))},
        "output": {"description": "The agent's answer, once there is one."},
    },
    "required": ["run", "status", "output"],
}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "minLength": 1, "description": description}


def _tool(
    name: str, description: str, required: dict[str, Any], optional: dict[str, Any] | None = None
) -> types.Tool:
    schema = {
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }
    return types.Tool(
        name=name, description=description, input_schema=schema, output_schema=_OUTPUT_SCHEMA
    )


_RUN = {"run": _text("The run's id, from an earlier result.")}
RUN_TOOLS = {
    WAIT: _tool(WAIT, "Wait for a run that had not finished, and get its answer.", _RUN),
    SEND: _tool(
        SEND,
        "Answer a question that a run asked, or steer its next turn.",
        _RUN | {"text": _text("The message.")},
        {"question": _text("The id of the question that this answers.")},
    ),
    CANCEL: _tool(CANCEL, "Cancel a run. What it has done is not undone.", _RUN),
}
"""The tools that act on a run which has already started. They are offered beside the agents."""


def agent_tool(agent: AgentInfo, description: str | None) -> types.Tool:
    """Return the MCP tool that starts a run of an agent.

    Args:
        agent: The agent.
        description: Replaces the agent's own description, if it is given.
    """
    tools = ", ".join(tool.name for tool in agent.tools)
    usual = f"Give a task to the agent {agent.name!r}, and get its answer."
    usual += f" Its tools: {tools}." if tools else ""
    given = {key: value for key, value in agent.input.items() if key != "$defs"}
    optional = {
        "thread": _text("Names a conversation, to start it or to go on with it."),
        "idempotency_key": {
            **_text("With the same key, a repeated call gets the first one's run."),
            "pattern": "^[!-~]+$",
        },
    }
    tool = _tool(agent.name, description or agent.description or usual, {"input": given}, optional)
    # A `$ref` is resolved from the root of the whole schema, so the definitions move there.
    if "$defs" in agent.input:
        tool.input_schema["$defs"] = agent.input["$defs"]
    return tool


def report(run: Run, note: str = "") -> types.CallToolResult:
    """Return the tool result that tells a client how a run stands.

    A run that halted, failed or was cancelled is an error. A run that is still going is not.

    Args:
        run: The run.
        note: A sentence to add if the run is still going.
    """
    if run.status is RunStatus.SUCCEEDED:
        text = as_text(run.output)
    elif run.status in (RunStatus.RUNNING, RunStatus.WAITING):
        waits = " ".join(filter(None, map(_describe_wait, run.open_calls)))
        again = f"Do not start it again: call {WAIT} with this id."
        state = f"Run {run.id} has not finished: it is {run.status}."
        text = " ".join(filter(None, [state, waits, note, again]))
    else:
        why = f" ({run.stop.reason}) {run.stop.detail}" if run.stop else ""
        text = f"Run {run.id} did not finish: its status is {run.status}.{why}"
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content={"run": run.id, "status": str(run.status), "output": run.output},
        is_error=run.status in (RunStatus.HALTED, RunStatus.FAILED, RunStatus.CANCELLED),
    )


def failure(text: str) -> types.CallToolResult:
    """Return the tool result for a request that was turned down.

    Args:
        text: Why, for the client's model.
    """
    return types.CallToolResult(content=[types.TextContent(text=as_text(text))], is_error=True)


def _describe_wait(call: OpenCall) -> str | None:
    if call.status != "awaiting":
        return call.waits_for and f"{call.waits_for}."
    if call.tool == "ask_user":
        asked = call.arguments["question"]
        return f'It asks, for an answer by {SEND} with question "{call.call}": {asked}'
    return f"A person must approve its call of {call.tool}."
