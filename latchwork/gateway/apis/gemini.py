"""Writes requests for Gemini's own API, `generateContent`, and reads its replies.

Gemini signs its reasoning with a *thought signature*, which must come back on the very part that
carried it. Of parallel calls only the first is signed, and a turn whose first call has no signature
is refused.
"""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic.alias_generators import to_snake

from latchwork.attachment import Attachment
from latchwork.config import ConfigError
from latchwork.gateway.apis import reading
from latchwork.gateway.apis.reading import ParsedReply, ReplyEnding, ReplyReader, concatenate, count
from latchwork.gateway.apis.schemas import Json, enforceable_output
from latchwork.gateway.apis.writing import CallIds, ModelTurn, ToolNames, UserTurn, turns_of
from latchwork.gateway.exchange import ModelError, OnText, ReportedError, Request, Tokens
from latchwork.gateway.model import Model
from latchwork.text import jsonable

_CALL, _SIGNATURE = "functionCall", "thoughtSignature"
# Google documents this value for a call that code or another model made.
_NO_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
_ENDINGS: dict[str | None, ReplyEnding] = {
    "STOP": "clean",
    "CONTINUATION": "continue",
    **dict.fromkeys(("SAFETY", "IMAGE_SAFETY", "RECITATION", "BLOCKLIST", "SPII"), "refusal"),
    **dict.fromkeys(("PROHIBITED_CONTENT", "MODEL_ARMOR", "LANGUAGE"), "refusal"),
}
# Such a reply can hold a call, which must not run. Another sample may well be right.
_FAILED_STOPS = {"MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE"}
_RESERVED_FIELDS = {"contents", "systemInstruction", "toolConfig"}
_RESERVED_IN_CONFIG = {"candidateCount", "maxOutputTokens", "responseSchema", "responseJsonSchema"}


def check_settings(model: Model) -> None:
    """Refuse settings for the fields of this API that Latchwork must control.

    Args:
        model: The model.

    Raises:
        ConfigError: It has such a setting, in either of the spellings that Google accepts.
    """
    if "generation_config" in model.settings:
        raise ConfigError(f"{model.label}: write `generation_config` as `generationConfig`.")
    config = model.settings.get("generationConfig")
    reserved = set(map(to_snake, _RESERVED_FIELDS | _RESERVED_IN_CONFIG))
    for key in (*model.settings, *(config if isinstance(config, dict) else ())):
        if to_snake(key) in reserved:
            raise ConfigError(
                f"{model.label}: remove the setting `{key}`, which Latchwork controls."
            )


def path(model: Model) -> str:
    """Return the endpoint's path, which names the model and says whether to stream.

    Args:
        model: The model.
    """
    method = "streamGenerateContent?alt=sse" if model.stream else "generateContent"
    return f"/v1beta/models/{quote(model.wire_name.removeprefix('models/'), safe='@')}:{method}"


def write(request: Request) -> Json:
    """Return a request's body for Gemini.

    Args:
        request: The request.
    """
    names = ToolNames(request)
    body: Json = {}
    if request.instructions.strip():
        body["systemInstruction"] = {"role": "user", "parts": [{"text": request.instructions}]}
    if request.tools:
        declared = [names.declaration(tool, "parametersJsonSchema") for tool in request.tools]
        body["tools"] = [{"functionDeclarations": declared}]
    turns = turns_of(request, names, CallIds(r"[A-Za-z0-9_-]{1,64}", reusable=False))
    body["contents"] = [content for turn in turns for content in _contents(turn)]
    config: Json = {"maxOutputTokens": request.max_output}
    if schema := enforceable_output(request):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": _no_const(schema)}
    return body | {"generationConfig": config}


def _contents(turn: UserTurn | ModelTurn) -> Iterator[Json]:
    if isinstance(turn, UserTurn):
        yield {"role": "user", "parts": [*map(_file, turn.files), {"text": turn.text}]}
        return
    yield {"role": "model", "parts": _model_parts(turn)}
    if results := [
        {"id": c.id, "name": c.name, "response": {"error" if c.failed else "output": c.result}}
        for c in turn.calls
    ]:
        yield {"role": "user", "parts": [{"functionResponse": result} for result in results]}


def _model_parts(turn: ModelTurn) -> list[Json]:
    calls = [
        {_CALL: {"id": c.id, "name": c.name, "args": jsonable(json.loads(c.arguments))}}
        for c in turn.calls
    ]
    if turn.native and sum(_CALL in part for part in turn.native) == len(calls):
        repaired = iter(calls)
        parts = [part | next(repaired) if _CALL in part else part for part in turn.native]
    else:
        parts = [{"text": turn.text}, *calls] if turn.text else calls
    if first_call := next((part for part in parts if _CALL in part), None):
        first_call.setdefault(_SIGNATURE, _NO_SIGNATURE)
    return parts


def _file(file: Attachment) -> Json:
    return {"inlineData": {"mimeType": file.media_type, "data": file.base64}}


def _no_const(schema: Json) -> Json:
    """Return an enforceable schema with an `enum` in place of each `const`, which Gemini lacks."""
    fitted = dict(schema)
    if "const" in fitted:
        fitted["enum"] = [fitted.pop("const")]
    if "properties" in fitted:
        fitted["properties"] = {name: _no_const(it) for name, it in fitted["properties"].items()}
    if "anyOf" in fitted:
        fitted["anyOf"] = list(map(_no_const, fitted["anyOf"]))
    if "items" in fitted:
        fitted["items"] = _no_const(fitted["items"])
    return fitted


class GeminiReader(ReplyReader):
    """Reads a reply of Gemini. Its native parts are the reply's parts, if any of them is signed.

    Args:
        request: The request that is being answered.
        on_text: A function that is given the reply's text as it arrives.
    """

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._parts: list[Json] = []
        self._text = ""
        self._prompt_feedback: Json = {}

    def take_body(self, body: Json) -> None:
        """Take in a whole response, which has the same form as a chunk of a stream.

        Args:
            body: The response's body.
        """
        self.take_event(body)

    def take_event(self, event: Json) -> None:
        """Take in one chunk. The reply is complete once a chunk finishes it or blocks the prompt.

        Args:
            event: The chunk.
        """
        if event.get("error"):
            raise ReportedError(event["error"])
        self.id = event.get("responseId") or self.id
        self.version = event.get("modelVersion") or self.version
        self.tokens = _tokens(event.get("usageMetadata")) or self.tokens
        if reason := (feedback := event.get("promptFeedback") or {}).get("blockReason"):
            self.stop_reason, self._prompt_feedback = reason, feedback
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or []:
                self._take_part(part)
            self.stop_reason = candidate.get("finishReason") or self.stop_reason
        self.complete = self.stop_reason is not None

    def parsed(self) -> ParsedReply:
        """Return what the reply holds. Its calls run only if it ended with `STOP`."""
        if feedback := self._prompt_feedback:
            # As a refusal, this would leave the content in the thread, to be blocked on every turn.
            why = f"({feedback['blockReason']}). {feedback.get('blockReasonMessage', '')}"
            raise ModelError(f"blocked the prompt {why}", "flagged", may_have_cost=self.has_output)
        if self.stop_reason == "MISSING_THOUGHT_SIGNATURE":
            raise ModelError("found a thought signature missing", "bad_thinking")
        written = [part[_CALL] for part in self._parts if _CALL in part]
        calls = [reading.tool_call(it.get("id"), it.get("name"), it.get("args")) for it in written]
        if self.stop_reason in _FAILED_STOPS:
            dropped = "".join(f", so its call of {call.name!r} was not run" for call in calls[:1])
            raise ModelError(f"ended its reply with {self.stop_reason}{dropped}")
        # Only a call's place is kept, since the writer fills in the call from the transcript.
        native = [part | {_CALL: {}} if _CALL in part else part for part in self._parts]
        kept = native if any(_SIGNATURE in part for part in native) else []
        ending = _ENDINGS.get(self.stop_reason, "cut_off")
        return ParsedReply(ending, self.stop_reason, self._text, calls, kept, prefix_bound=False)

    def _take_part(self, part: Json) -> None:
        self._generating = True
        text = "" if part.get("thought") else part.get("text") or ""
        self._text = concatenate(self._text, text)
        self.show(text)
        if _SIGNATURE in part or "text" not in part:
            self._parts.append(part)
        elif text and self._parts and self._parts[-1].keys() == {"text"}:
            self._parts[-1]["text"] = concatenate(self._parts[-1]["text"], text)
        elif text:
            self._parts.append({"text": text})


def _tokens(usage: Any) -> Tokens | None:
    if not (prompt := count(usage, "promptTokenCount")):
        return None
    thoughts = count(usage, "thoughtsTokenCount")
    return Tokens(
        input=prompt + count(usage, "toolUsePromptTokenCount"),
        output=count(usage, "candidatesTokenCount") + thoughts,
        cached=count(usage, "cachedContentTokenCount"),
        reasoning=thoughts,
    )
