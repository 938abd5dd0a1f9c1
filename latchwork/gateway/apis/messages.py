"""Writes requests for Anthropic's Messages API, and reads its replies."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from latchwork.attachment import Attachment
from latchwork.gateway.apis import reading
from latchwork.gateway.apis.reading import ParsedReply, ReplyEnding, ReplyReader, concatenate, count
from latchwork.gateway.apis.schemas import Json, enforceable_output
from latchwork.gateway.apis.writing import CallIds, ModelTurn, ToolNames, UserTurn, turns_of
from latchwork.gateway.exchange import OnText, ReportedError, Request, Tokens
from latchwork.gateway.model import Model
from latchwork.text import jsonable

_TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
_LEAST_THINKING = 1024  # The API refuses a lower `budget_tokens`.
_BREAKPOINT = {"type": "ephemeral"}
_ENDINGS: dict[str | None, ReplyEnding] = {
    "end_turn": "clean",
    "stop_sequence": "clean",
    "tool_use": "clean",
    "pause_turn": "continue",
    "compaction": "continue",
    "refusal": "refusal",
}


def headers(model: Model) -> dict[str, str]:
    """Return the header that turns on the beta features that a model needs, if it needs any.

    Args:
        model: The model.
    """
    betas = (*model.betas, _TOOL_CHANGES_BETA) if model.narrows else model.betas
    return {"anthropic-beta": ",".join(betas)} if betas else {}


def settings(request: Request) -> Json:
    """Return the model's settings, with a thinking budget that is below the request's limit.

    Summaries, labels and cost ceilings all lower that limit. Thinking then gets half of it, and is
    left out if not even the smallest budget fits.

    Args:
        request: The request.
    """
    fitted: Json = dict(request.model.settings)
    if count(fitted, "thinking", "budget_tokens") >= request.max_output:
        thinking, budget = fitted.pop("thinking"), max(request.max_output // 2, _LEAST_THINKING)
        if budget < request.max_output:
            fitted["thinking"] = thinking | {"budget_tokens": budget}
    return fitted


def write(request: Request) -> Json:
    """Return a request's body for the Messages API.

    Args:
        request: The request.
    """
    model, names = request.model, ToolNames(request)
    body: Json = {"model": model.wire_name}
    if request.tools:
        body["tools"] = [names.declaration(tool, "input_schema") for tool in request.tools]
    if request.instructions.strip():
        body["system"] = [_text(request.instructions)]
    body["messages"] = _conversation(request, names)
    _set_breakpoints(body)
    if schema := enforceable_output(request):
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return body | {"max_tokens": request.max_output, "stream": model.stream}


def _conversation(request: Request, names: ToolNames) -> list[Json]:
    """Return the messages, with a system message wherever the tools on offer changed."""
    messages: list[Json] = []
    declared = [tool.name for tool in request.tools]
    offered = set(declared)

    def offer(menu: tuple[str, ...] | None) -> None:
        # A system message may only follow a user's, so the offer cannot change after a paused turn.
        if not request.model.narrows or messages[-1]["role"] != "user":
            return
        changed = offered ^ set(declared if menu is None else menu)
        changes = [
            {
                "type": "tool_removal" if name in offered else "tool_addition",
                "tool": {"type": "tool_reference", "name": names.to_wire(name)},
            }
            for name in declared
            if name in changed
        ]
        offered.symmetric_difference_update(changed)
        if changes:
            messages.append({"role": "system", "content": changes})

    for turn in turns_of(request, names, CallIds(r"[A-Za-z0-9_-]{1,64}", reusable=False)):
        if isinstance(turn, ModelTurn):
            offer(turn.menu)
        messages += _messages(turn)
    offer(request.menu)
    return messages


def _messages(turn: UserTurn | ModelTurn) -> Iterator[Json]:
    # The API itself joins consecutive messages of one role. Joining them here would change a
    # message that an earlier request has sent, and so spoil the cache.
    if isinstance(turn, UserTurn):
        yield {"role": "user", "content": [*map(_file, turn.files), _text(turn.text)]}
        return
    calls = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": jsonable(json.loads(c.arguments))}
        for c in turn.calls
    ]
    blocks = turn.native_with_calls("tool_use", calls) or [_text(turn.text), *calls]
    # Models write blank text blocks that the API then refuses to take back.
    content = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    yield {"role": "assistant", "content": content}
    if results := [
        {"type": "tool_result", "tool_use_id": c.id, "content": c.result, "is_error": c.failed}
        for c in turn.calls
    ]:
        yield {"role": "user", "content": results}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _file(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    return {"type": "image" if file.is_image else "document", "source": source}


def _set_breakpoints(body: Json) -> None:
    """Mark the three places up to which the provider should cache the prompt.

    They are the end of the tools and instructions, which all of an agent's runs share, the end of
    the previous request, and the end of this one. The second matters after many parallel calls,
    since the provider looks for a cached prefix only 20 blocks back from a mark.
    """
    messages = body["messages"]
    last_reply = max((i for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
    spans = [body.get("system") or body.get("tools") or []]
    for part in (messages[:last_reply], messages[last_reply:]):
        spans.append([message["content"][-1] for message in part if message["role"] == "user"])
    for blocks in filter(None, spans):
        blocks[-1]["cache_control"] = _BREAKPOINT


class MessagesReader(ReplyReader):
    """Reads a reply of the Messages API. Its native parts are the reply's content blocks.

    Args:
        request: The request that is being answered.
        on_text: A function that is given the reply's text as it arrives.
    """

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: defaultdict[int, str] = defaultdict(str)

    def take_body(self, body: Json) -> None:
        """Take in a whole message.

        Args:
            body: The response's body.
        """
        if body.get("error"):
            raise ReportedError(body["error"])
        self.id, self.version = body.get("id"), body.get("model")
        self._blocks = dict(enumerate(body["content"]))
        self._take_stop(body.get("stop_reason"), body.get("usage"))
        self.show(self._text())

    def take_event(self, event: Json) -> None:
        """Take in one event. The reply is complete once a `message_delta` gives a stop reason.

        Args:
            event: The event's data.
        """
        match event.get("type"):
            case "message_start":
                self.id = event["message"].get("id")
                self.version = event["message"].get("model")
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self._generating = True
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._take_delta(event["index"], event["delta"])
            case "message_delta":
                self._take_stop(event["delta"].get("stop_reason"), event.get("usage"))
            case "error":
                raise ReportedError(event["error"])

    def parsed(self) -> ParsedReply:
        """Return what the reply holds. Calls in a reply that did not stop for them are cut off."""
        if self.stop_reason == "schema_enforcement_failed":
            raise ReportedError("the reply broke its schema (schema_enforcement_failed)")
        for index, written in self._inputs.items():
            with suppress(ValueError):
                self._blocks[index]["input"] = json.loads(written)
        calls = [
            reading.tool_call(it.get("id"), it["name"], self._inputs.get(index) or it.get("input"))
            for index, it in self._blocks.items()
            if it["type"] == "tool_use"
        ]
        ending = _ENDINGS.get(self.stop_reason, "cut_off")
        if calls and ending == "clean" and self.stop_reason != "tool_use":
            ending = "cut_off"
        blocks = list(self._blocks.values())
        plain = all(block["type"] in ("text", "tool_use") for block in blocks)
        return ParsedReply(ending, self.stop_reason, self._text(), calls, [] if plain else blocks)

    def _take_delta(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        if delta["type"] == "input_json_delta":
            self._inputs[index] = concatenate(self._inputs[index], delta["partial_json"])
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        else:
            # Text, thinking, signatures and summaries all grow the field of the same name.
            for field, piece in delta.items():
                if field != "type" and isinstance(piece, str):
                    block[field] = concatenate(block.get(field) or "", piece)
            self.show(delta.get("text", ""))

    def _take_stop(self, stop_reason: str | None, usage: Json | None) -> None:
        """Record the stop reason and the usage.

        Only this sets `tokens`, since the usage at the start of a stream leaves out the output.
        """
        self.stop_reason = stop_reason or self.stop_reason
        self.complete = self.stop_reason is not None
        self._usage |= {key: value for key, value in (usage or {}).items() if value is not None}
        if "input_tokens" in self._usage:
            # The provider's own compaction is billed too, but is left out of the top-level counts.
            iterations = self._usage.get("iterations") or []
            billed = [self._usage, *(it for it in iterations if it.get("type") == "compaction")]

            def total(*path: str) -> int:
                return sum(count(usage, *path) for usage in billed)

            cached, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
            self.tokens = Tokens(
                input=total("input_tokens") + cached + written,
                output=total("output_tokens"),
                cached=cached,
                cache_write=written,
                reasoning=total("output_tokens_details", "thinking_tokens"),
            )

    def _text(self) -> str:
        return "".join(block["text"] for block in self._blocks.values() if block["type"] == "text")
