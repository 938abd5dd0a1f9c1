"""The names and attributes of spans and metrics, after OpenTelemetry's GenAI conventions 0.1.0.

None of these attributes holds content. Those that do are in `content.py`.
"""

from typing import Any

import httpx2

from latchwork.gateway import Account
from latchwork.gateway.access import url_of
from latchwork.gateway.model import host_of
from latchwork.store.rows import CallRow, RunRow, StepRow
from latchwork.text import shorten
from latchwork.transcript import Message

Attributes = dict[str, Any]

AGENT = "gen_ai.agent.name"
OPERATION = "gen_ai.operation.name"
MODEL = "gen_ai.request.model"
TOOL = "gen_ai.tool.name"
CALL = "latchwork.call"
ERROR = "error.type"
GUARD = "latchwork.guard"
STATUS = "latchwork.status"

TOKENS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cached": "cache_read.input_tokens",
    "cache_write": "cache_write.input_tokens",
    "reasoning": "reasoning.output_tokens",
}
"""This maps each kind of token in a step's detail to its name in the conventions."""

_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}


def run_name(run: RunRow) -> str:
    """Return the name of a run's span.

    Args:
        run: The run.
    """
    return f"invoke_agent {run.agent}"


def stops_run(step: StepRow) -> bool:
    """Return whether a step records that its run has ended or halted.

    Args:
        step: The step.
    """
    return step.kind == "run" and step.status in ("succeeded", "failed", "cancelled", "halted")


def guard_of(step: StepRow) -> str | None:
    """Return the name of the guard that a step records, or None if it records none.

    Args:
        step: The step.
    """
    return step.name if step.kind == "guard" else step.detail.get("guard")


def server_of(account: Account) -> dict[str, Any] | None:
    """Return the host and port that this worker sends a model's requests to, for a step's detail.

    Args:
        account: The account, with its model. A model that runs in this process has no server, and
            an address that a tenant's credentials may have chosen is not stored.
    """
    model = account.model
    if account.is_private or not (model.has_provider and host_of(url_of(model))):
        return None
    url = httpx2.URL(url_of(model))
    return {"address": url.host, "port": url.port or (443 if url.scheme == "https" else 80)}


def call_id(reply: Message | None, turn: int, position: int) -> str:
    """Return the provider's id of a call, or our own label, such as "3.0", if it gave none.

    Args:
        reply: The model's message that holds the call.
        turn: The turn of that message.
        position: The call's place in it.
    """
    given = reply.calls[position].id if reply and position < len(reply.calls) else ""
    return shorten(given, 200) or f"{turn}.{position}"


# The attributes from `outcome`, `model` and `tool` also label metrics, so each must have only a few
# possible values.


def outcome(run: RunRow, step: StepRow) -> Attributes:
    """Return the attributes of a run that has ended or halted.

    Args:
        run: The run.
        step: The step that records the stop.
    """
    reason = None if step.status == "succeeded" else step.name
    return present(
        {
            AGENT: run.agent,
            STATUS: step.status,
            "latchwork.stop.reason": reason,
            "latchwork.dry_run": run.dry_run or None,
            ERROR: reason if step.status in ("failed", "halted") else None,
        }
    )


def model(run: RunRow, step: StepRow) -> Attributes:
    """Return the attributes of a model call.

    Args:
        run: The run.
        step: The model's step.
    """
    provider, _, name = step.name.partition(":")
    stage = step.detail["stage"]
    return present(
        {
            AGENT: run.agent,
            OPERATION: "embeddings" if stage == "embedding" else "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            MODEL: name or provider,
            "gen_ai.response.model": step.detail.get("version"),
            "latchwork.stage": stage,
            "latchwork.estimated": step.detail.get("estimated"),
            "latchwork.cache_hit": step.detail.get("cache_hit"),
            ERROR: step.detail.get("error", "_OTHER" if step.status == "error" else None),
        }
    )


def tool(run: RunRow, step: StepRow, call: CallRow) -> Attributes:
    """Return the attributes of a tool call that has its result.

    Args:
        run: The run.
        step: The step that records the result.
        call: The call.
    """
    return present(
        {
            AGENT: run.agent,
            # A call has no signature if the model made up the tool's name, which is then content.
            TOOL: call.tool if call.signature else "_OTHER",
            "gen_ai.tool.type": "function",
            "latchwork.effect": call.effect.value if call.signature else None,
            STATUS: step.status,
            GUARD: guard_of(step),
            ERROR: None if step.status == "succeeded" else step.status,
        }
    )


def present(attributes: Attributes) -> Attributes:
    """Return attributes as OpenTelemetry takes them: without None, and with enums as strings.

    Args:
        attributes: The attributes.
    """
    return {
        name: str(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
