"""Writes requests for Chat Completions and reads its replies, from OpenAI or a compatible server.

Some servers refuse what the standard allows. A model's `dialect` says which rules apply:

    alternating  A user's message must follow an assistant's, and call ids have nine characters.
    mistral      The same, and `stream_options` is refused. Usage is streamed without it.
    gemini       The first call of each assistant message must carry a thought signature.
    deepseek     Each assistant message must carry its `reasoning_content`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from latchwork.attachment import Attachment
from latchwork.gateway.apis import reading
from latchwork.gateway.apis.reading import ParsedReply, ReplyEnding, ReplyReader, concatenate
from latchwork.gateway.apis.schemas import Json, enforceable_output
from latchwork.gateway.apis.writing import CallIds, ModelTurn, ToolNames, UserTurn, turns_of
from latchwork.gateway.exchange import OnText, ReportedError, Request
from latchwork.gateway.model import Dialect, Model
from latchwork.text import as_text

_CLEAN_STOPS = {None, "stop", "tool_calls", "eos", "eos_token", "end_turn", "stop_sequence"}
_FAILED_STOPS = {"error", "abort", "insufficient_system_resource"}
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)")
_ACKNOWLEDGEMENT = ModelTurn("Understood.", calls=[], native=[], menu=None)
# These stand in for reasoning that was dropped or never existed, as when code or another model
# made a call. The first is the value that Google documents for the purpose.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NO_REASONING = "(omitted)"


def write(request: Request) -> Json:
    """Return a request's body for Chat Completions, in the model's dialect.

    Args:
        request: The request.
    """
    model, names = request.model, ToolNames(request)
    body: Json = {"model": model.wire_name}
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": names.declaration(tool)} for tool in request.tools
        ]
    system = [{"role": "system", "content": request.instructions}]
    alternates = model.dialect in ("alternating", "mistral")
    ids = CallIds(r"[A-Za-z0-9]{9}" if alternates else r"[!-~]{1,40}", reusable=True)
    messages: list[Json] = []
    for turn in turns_of(request, names, ids):
        is_users_turn = not messages or messages[-1]["role"] == "assistant"
        if alternates and isinstance(turn, UserTurn) and not is_users_turn:
            messages += _messages(_ACKNOWLEDGEMENT, model.dialect)
        messages += _messages(turn, model.dialect)
    body["messages"] = system + messages if request.instructions.strip() else messages
    body[_max_output_field(model)] = request.max_output
    if schema := enforceable_output(request):
        output = {"name": "output", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": output}
    if model.stream:
        body["stream"] = True
        if model.dialect != "mistral":
            body["stream_options"] = {"include_usage": True}
    return body


def _max_output_field(model: Model) -> str:
    """Return the name of the field that limits a reply's length.

    OpenAI's newer models refuse `max_tokens`, and other servers ignore `max_completion_tokens`.
    """
    usual = "max_completion_tokens" if _OPENAI_MODEL.match(model.name) else "max_tokens"
    return model.max_output_field or usual


def _messages(turn: UserTurn | ModelTurn, dialect: Dialect) -> Iterator[Json]:
    if isinstance(turn, UserTurn):
        parts = [{"type": "text", "text": turn.text}, *map(_file, turn.files)]
        yield {"role": "user", "content": parts if turn.files else turn.text}
        return
    calls: list[Json] = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in turn.calls
    ]
    reasoning, *calls = turn.native_with_calls("function", calls) or [{}, *calls]
    message = {"role": "assistant", "content": turn.text or None} | reasoning
    if dialect == "deepseek":
        message.setdefault("reasoning_content", _NO_REASONING)
    if dialect == "gemini" and calls and "reasoning_details" not in message:
        calls[0].setdefault("extra_content", _NO_SIGNATURE)
    yield message | {"tool_calls": calls} if calls else message
    for call in turn.calls:
        yield {"role": "tool", "tool_call_id": call.id, "content": call.result}


def _file(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.url}}
    return {"type": "file", "file": {"filename": file.name or "file.pdf", "file_data": file.url}}


class ChatReader(ReplyReader):
    """Reads a reply of Chat Completions.

    Its native parts are the message's reasoning fields, followed by one part for each call.

    Args:
        request: The request that is being answered.
        on_text: A function that is given the reply's text as it arrives.
    """

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._text = ""
        self._refused = False
        self._reasoning: Json = {}
        self._calls: list[Json] = []

    def take_body(self, body: Json) -> None:
        """Take in a whole completion, of which only the first choice is read.

        Args:
            body: The response's body.
        """
        self._take_envelope(body)
        choice = body["choices"][0]
        self._take_choice(choice, choice["message"])
        self._calls = [_flattened(call) for call in choice["message"].get("tool_calls") or []]
        self.complete = True

    def take_event(self, event: Json) -> None:
        """Take in one chunk. The reply is complete once a chunk gives a finish reason.

        Args:
            event: The chunk.
        """
        self._take_envelope(event)
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            self._take_choice(choice, delta)
            for fragment in delta.get("tool_calls") or []:
                self._take_call_fragment(_flattened(fragment))
        self.complete |= self.stop_reason is not None

    def take_done(self) -> None:
        """Take in the `[DONE]` line, which completes a reply that looks whole."""
        # Some servers never give a finish reason, but a proxy also ends a broken stream this
        # way. So calls are trusted only if all of their arguments have arrived.
        if calls := self._distinct_calls():
            self.complete |= all(_is_json(call["arguments"]) for call in calls)
        else:
            self.complete |= bool(self._text or self.tokens)

    def parsed(self) -> ParsedReply:
        """Return what the reply holds. It has native parts only if it has calls."""
        written = self._distinct_calls()
        calls = [reading.tool_call(call["id"], call["name"], call["arguments"]) for call in written]
        extras = [call["extras"] for call in written]
        # Servers want reasoning sent back with a turn that has calls, and some refuse it elsewhere.
        has_native = calls and (self._reasoning or any(extras))
        native = [self._reasoning, *({"type": "function"} | extra for extra in extras)]
        # Only Claude's thinking, which OpenRouter passes on, is tied to the request before it.
        details = self._reasoning.get("reasoning_details", ())
        bound = any("anthropic" in (block.get("format") or "") for block in details)
        kept = native if has_native else []
        return ParsedReply(self._ending(), self.stop_reason, self._text, calls, kept, bound)

    def _distinct_calls(self) -> list[Json]:
        """Return the calls, without the empty repeat that some servers send after the arguments."""
        return [call for call in self._calls if call["arguments"] or not call.get("is_repeat")]

    def _ending(self) -> ReplyEnding:
        if self.stop_reason in _FAILED_STOPS:
            raise ReportedError(f"the reply stopped with {self.stop_reason!r}")
        if self._refused or self.stop_reason == "content_filter":
            return "refusal"
        return "clean" if self.stop_reason in _CLEAN_STOPS else "cut_off"

    def _take_envelope(self, envelope: Json) -> None:
        self.id = envelope.get("id") or self.id
        self.version = envelope.get("model") or self.version
        tokens = reading.openai_tokens(envelope.get("usage"), "prompt_tokens", "completion_tokens")
        self.tokens = tokens or self.tokens
        if envelope.get("error"):
            raise ReportedError(envelope["error"])

    def _take_choice(self, choice: Json, message: Json) -> None:
        if choice.get("error"):
            raise ReportedError(choice["error"])
        self.stop_reason = choice.get("finish_reason") or self.stop_reason
        self._refused |= bool(message.get("refusal"))
        self._generating |= any(value for key, value in message.items() if key != "role")
        text = _text_of(message.get("content")) + (message.get("refusal") or "")
        self._text = concatenate(self._text, text)
        self.show(text)
        self._reasoning |= _extras_of(message)
        if thought := message.get("reasoning_content"):
            so_far = self._reasoning.get("reasoning_content", "")
            self._reasoning["reasoning_content"] = concatenate(so_far, thought)
        for fragment in message.get("reasoning_details") or []:
            _add_detail(self._reasoning.setdefault("reasoning_details", []), fragment)

    def _take_call_fragment(self, fragment: Json) -> None:
        call = self._call_before(fragment)
        if call is None or _starts_another(call, fragment):
            is_repeat = (
                call and fragment["name"] == call["name"] and fragment["id"] in ("", call["id"])
            )
            self._calls.append(fragment | {"is_repeat": is_repeat})
            return
        call["id"] = call["id"] or fragment["id"]
        call["name"] = call["name"] or fragment["name"]
        call["arguments"] = concatenate(call["arguments"], fragment["arguments"])
        call["extras"] |= fragment["extras"]

    def _call_before(self, fragment: Json) -> Json | None:
        """Find the call that a fragment may continue: by its index, else its id, else the last."""
        latest_first = self._calls[::-1]
        if fragment["index"] is not None:
            matches = [call for call in latest_first if call["index"] == fragment["index"]]
        else:
            matches = [call for call in latest_first if call["id"] == fragment["id"] != ""]
            matches = matches or latest_first
        return matches[0] if matches else None


def _add_detail(blocks: list[Json], fragment: Json) -> None:
    """Join a fragment to OpenRouter's reasoning blocks, whose signatures cover a whole block."""
    last = blocks[-1] if blocks else {}
    same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if not (blocks and same_block) or last.get("signature") or last.get("data"):
        blocks.append(fragment)
        return
    for key, value in fragment.items():
        if value and key in ("text", "summary"):
            last[key] = concatenate(last.get(key) or "", value)
        elif value:
            last[key] = value


def _flattened(call: Json) -> Json:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    return {
        "index": call.get("index"),
        "id": call.get("id") or "",
        "name": function.get("name"),
        # Text is cleaned only once it is whole, as a fragment may end in half a character.
        "arguments": arguments if isinstance(arguments, str) else as_text(arguments),
        "extras": _extras_of(call),
    }


def _starts_another(call: Json, fragment: Json) -> bool:
    """Return whether a fragment begins a new call, instead of continuing this one.

    Some servers give every call the same index and id, or none at all. Others repeat the name in
    each fragment of one call.
    """
    if not (call["name"] and fragment["name"]):
        return False
    return (
        fragment["name"] != call["name"]
        or fragment["id"] not in ("", call["id"])
        or (fragment["index"] is None and not fragment["id"])
        or _is_json(call["arguments"])
    )


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _extras_of(part: Json) -> Json:
    """Return the field in which Gemini puts a thought signature, if a message or call has it."""
    return {"extra_content": part["extra_content"]} if part.get("extra_content") else {}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
