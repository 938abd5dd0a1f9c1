"""Chat Completions, as OpenAI and the many compatible servers speak it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from latchwork.attachment import Attachment
from latchwork.gateway.exchange import Request
from latchwork.gateway.model import Model
from latchwork.gateway.names import CallIds, ToolNames
from latchwork.gateway.reading import (
    Ending,
    Pieces,
    Reader,
    ReportedError,
    openai_tokens,
    tool_call,
)
from latchwork.gateway.schemas import enforceable_output, parameters_of
from latchwork.gateway.turns import Json, ModelTurn, UserTurn, lay_out
from latchwork.text import as_text

_CLEAN_STOPS = {None, "stop", "tool_calls", "eos", "eos_token", "end_turn", "stop_sequence"}
_FAILED_STOPS = {"error", "abort", "insufficient_system_resource"}
_OPENAIS_OWN = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)")


def write(request: Request) -> Json:
    model, names = request.model, ToolNames(request)
    body: Json = {"model": model.name}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": names.to_wire(tool.name),
                    "description": tool.description,
                    "parameters": parameters_of(tool),
                },
            }
            for tool in request.tools
        ]
    system = [{"role": "system", "content": request.instructions}]
    turns = lay_out(request, names, CallIds(r"[!-~]{1,40}", reusable=True))
    messages = [message for turn in turns for message in _messages(turn)]
    body["messages"] = system + messages if request.instructions.strip() else messages
    body[_max_output_field(model)] = request.max_output
    if schema := enforceable_output(request):
        output = {"name": "output", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": output}
    if model.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _max_output_field(model: Model) -> str:
    """OpenAI's newer models refuse the old name, and other servers ignore the new one."""
    usual = "max_completion_tokens" if _OPENAIS_OWN.match(model.name) else "max_tokens"
    return model.max_output_field or usual


def _messages(turn: UserTurn | ModelTurn) -> Iterator[Json]:
    if isinstance(turn, UserTurn):
        parts = [{"type": "text", "text": turn.text}, *map(_file, turn.files)]
        yield {"role": "user", "content": parts if turn.files else turn.text}
        return
    calls: list[Json] = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in turn.calls
    ]
    reasoning, *calls = turn.as_it_arrived("function", calls) or [{}, *calls]
    message = {"role": "assistant", "content": turn.text or None} | reasoning
    yield message | {"tool_calls": calls} if calls else message
    for call in turn.calls:
        yield {"role": "tool", "tool_call_id": call.id, "content": call.result}


def _file(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.url}}
    return {"type": "file", "file": {"filename": file.name or "file.pdf", "file_data": file.url}}


class ChatReader(Reader):
    """Its native parts are the message's reasoning fields, and then one part for each call."""

    def __init__(self, request: Request, on_text: Callable[[str], None] | None) -> None:
        super().__init__(request, on_text)
        self._finish_reason: str | None = None
        self._text: list[str] = []
        self._refused = False
        self._reasoning: Json = {}
        self._calls: list[Json] = []

    def take_body(self, body: Json) -> None:
        self._take_envelope(body)
        choice = body["choices"][0]
        self._take_choice(choice, choice["message"])
        self._calls = [_flat(call) for call in choice["message"].get("tool_calls") or []]
        self.complete = True

    def take_event(self, event: Json) -> None:
        self._take_envelope(event)
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            self._take_choice(choice, delta)
            for fragment in delta.get("tool_calls") or []:
                self._take_call_fragment(_flat(fragment))
        self.complete |= self._finish_reason is not None

    def take_done(self) -> None:
        # Some servers never give a finish reason, but a proxy also ends a broken stream this
        # way. Calls are trusted only if the usage, which comes last, has arrived too.
        self.complete |= self.tokens is not None or (any(self._text) and not self._calls)

    def pieces(self) -> Pieces:
        calls = [tool_call(call["id"], call["name"], call["arguments"]) for call in self._calls]
        extras = [call["extras"] for call in self._calls]
        # Servers that reason want that back beside calls, and some refuse it anywhere else.
        has_native = calls and (self._reasoning or any(extras))
        native = [self._reasoning, *({"type": "function"} | extra for extra in extras)]
        text = "".join(self._text)
        return Pieces(
            self._ending(), self._finish_reason, text, calls, native if has_native else []
        )

    def _ending(self) -> Ending:
        if self._finish_reason in _FAILED_STOPS:
            raise ReportedError(f"the reply stopped with {self._finish_reason!r}")
        if self._refused or self._finish_reason == "content_filter":
            return "refusal"
        return "clean" if self._finish_reason in _CLEAN_STOPS else "cut_off"

    def _take_envelope(self, envelope: Json) -> None:
        self.version = envelope.get("model") or self.version
        tokens = openai_tokens(envelope.get("usage"), "prompt_tokens", "completion_tokens")
        self.tokens = tokens or self.tokens
        if envelope.get("error"):
            raise ReportedError(envelope["error"])

    def _take_choice(self, choice: Json, message: Json) -> None:
        if choice.get("error"):
            raise ReportedError(choice["error"])
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._refused |= bool(message.get("refusal"))
        self._text.append(_text_of(message.get("content")) + (message.get("refusal") or ""))
        self.show(self._text[-1])
        self._reasoning |= _extras_of(message)
        if thought := message.get("reasoning_content"):
            so_far = self._reasoning.get("reasoning_content", "")
            self._reasoning["reasoning_content"] = so_far + thought

    def _take_call_fragment(self, fragment: Json) -> None:
        call = next((c for c in reversed(self._calls) if c["index"] == fragment["index"]), None)
        if call is None or _starts_another(call, fragment):
            self._calls.append(fragment)
            return
        call["id"] = call["id"] or fragment["id"]
        call["name"] = call["name"] or fragment["name"]
        call["arguments"] += fragment["arguments"]
        call["extras"] |= fragment["extras"]


def _flat(call: Json) -> Json:
    function = call.get("function") or {}
    return {
        "index": call.get("index"),
        "id": call.get("id"),
        "name": function.get("name"),
        "arguments": as_text(function.get("arguments") or ""),
        "extras": _extras_of(call),
    }


def _starts_another(call: Json, fragment: Json) -> bool:
    """Some servers give every call the same index, or none."""
    renamed = fragment["id"] and fragment["id"] != call["id"]
    return bool(call["name"] and fragment["name"] and (renamed or fragment["index"] is None))


def _extras_of(part: Json) -> Json:
    """Gemini's thought signatures."""
    return {"extra_content": part["extra_content"]} if part.get("extra_content") else {}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
