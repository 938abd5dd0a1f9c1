"""Writes requests for OpenAI's Responses API, and reads its replies.

The provider is told to store nothing, so each request carries the whole conversation.
"""

from collections.abc import Iterator

from latchwork.attachment import Attachment
from latchwork.gateway.apis import reading
from latchwork.gateway.apis.reading import ParsedReply, ReplyEnding, ReplyReader
from latchwork.gateway.apis.schemas import Json, enforceable_output
from latchwork.gateway.apis.writing import CallIds, ModelTurn, ToolNames, UserTurn, turns_of
from latchwork.gateway.exchange import OnText, ReportedError, Request

_LEAST_OUTPUT = 16  # The API refuses a lower limit.


def write(request: Request) -> Json:
    """Return a request's body for the Responses API.

    Args:
        request: The request.
    """
    model, names = request.model, ToolNames(request)
    body: Json = {"model": model.wire_name}
    if request.instructions.strip():
        body["instructions"] = request.instructions
    if request.tools:
        body["tools"] = [
            {"type": "function", **names.declaration(t), "strict": False} for t in request.tools
        ]
    turns = turns_of(request, names, CallIds(r"[!-~]{1,64}", reusable=True))
    body["input"] = [item for turn in turns for item in _items(turn)]
    if request.tools and request.menu is not None and model.narrows:
        menu = [names.to_wire(tool.name) for tool in request.tools if tool.name in request.menu]
        allowed = [{"type": "function", "name": name} for name in menu]
        choice = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
        body["tool_choice"] = choice if allowed else "none"
    if schema := enforceable_output(request):
        output = {"type": "json_schema", "name": "output", "strict": True, "schema": schema}
        body["text"] = {"format": output}
    limit = max(request.max_output, _LEAST_OUTPUT)
    return body | {"max_output_tokens": limit, "store": False, "stream": model.stream}


def _items(turn: UserTurn | ModelTurn) -> Iterator[Json]:
    if isinstance(turn, UserTurn):
        parts = [{"type": "input_text", "text": turn.text}, *map(_file, turn.files)]
        yield {"role": "user", "content": parts if turn.files else turn.text}
        return
    said = [{"role": "assistant", "content": turn.text}] if turn.text else []
    calls = [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in turn.calls
    ]
    yield from turn.native_with_calls("function_call", calls) or said + calls
    for call in turn.calls:
        yield {"type": "function_call_output", "call_id": call.id, "output": call.result}


def _file(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name or "file.pdf", "file_data": file.url}


class ResponsesReader(ReplyReader):
    """Reads a reply of the Responses API. Its native parts are the response's output items.

    Args:
        request: The request that is being answered.
        on_text: A function that is given the reply's text as it arrives.
    """

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._response: Json = {}
        self._items: list[Json] = []

    def take_body(self, body: Json) -> None:
        """Take in a whole response.

        Args:
            body: The response's body.
        """
        self._take_response(body)
        self._items = body["output"]
        self.show(self._text())

    def take_event(self, event: Json) -> None:
        """Take in one event. Deltas are only shown, and the reply is built from finished items.

        Args:
            event: The event's data.
        """
        self._generating |= bool(event.keys() & {"item", "delta"})
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.show(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._take_response(event["response"])
                self._items = self._items or event["response"].get("output") or []
            case kind if kind == "error" or event.get("error"):
                raise ReportedError(event.get("error") or event)

    def parsed(self) -> ParsedReply:
        """Return what the reply holds. Plain messages and calls need no native parts."""
        calls = [
            reading.tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            for item in self._items
            if item["type"] == "function_call"
        ]
        status = self._response.get("status")
        return ParsedReply(self._ending(), status, self._text(), calls, self._native())

    def _take_response(self, response: Json) -> None:
        self._response = response
        self.id, self.version = response.get("id"), response.get("model")
        self.tokens = reading.openai_tokens(response.get("usage"), "input_tokens", "output_tokens")
        if response.get("error") or response.get("status") == "failed":
            raise ReportedError(response.get("error") or "the response failed")
        self.complete = True

    def _ending(self) -> ReplyEnding:
        status = self._response.get("status")
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(p["type"] == "refusal" for p in self._content()):
            return "refusal"
        unfinished = status == "incomplete" or (status != "completed" and self._items)
        return "cut_off" if unfinished else "clean"

    def _content(self) -> list[Json]:
        messages = (item for item in self._items if item["type"] == "message")
        return [part for message in messages for part in message["content"]]

    def _text(self) -> str:
        return "".join(part.get("text") or part.get("refusal") or "" for part in self._content())

    def _native(self) -> list[Json]:
        items = list(self._items)
        # The API refuses reasoning that is sent back without the item that it led to.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        plain = all(i["type"] in ("message", "function_call") and not i.get("phase") for i in items)
        return [] if plain else items
