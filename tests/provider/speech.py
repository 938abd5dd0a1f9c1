"""A `Say` in each API's words: the whole body, and the same reply as a stream of events.

Each voice returns (body, events, closing events). The closing events are those that say why
the reply stopped, so a stream is cut by leaving them out.
"""

import json
import struct
import zlib
from base64 import b64encode
from uuid import uuid4

from tests.provider.seals import seal


def speak(request, say):
    prefix = "toolu" if request.api == "messages" else "call"
    calls = [(_new_id(prefix) if use.id is None else use.id, use) for use in say.calls]
    request.issued_ids = [call_id for call_id, use in calls if use.id is None]
    tokens = say.input_tokens
    if tokens is None:
        tokens = max(len(request.raw) // 4, say.cached_tokens)
    voices = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
    body, events, closing = voices[request.api](request, say, calls, tokens)
    frames = _aws_frames if request.route == "bedrock-invoke" else _frames
    return json.dumps(body).encode(), frames(events), frames(closing)


def stream_type(request):
    is_binary = request.route == "bedrock-invoke"
    return "application/vnd.amazon.eventstream" if is_binary else "text/event-stream"


def error_body(request, status, message, code):
    if request.route == "bedrock-invoke":
        return {"message": message}
    if request.api == "gemini":
        statuses = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        word = code or statuses.get(status, "INVALID_ARGUMENT" if status < 500 else "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": word}}
    if request.api != "messages":
        kind = "invalid_request_error" if status < 429 else "server_error"
        return {"error": {"message": message, "type": kind, "code": code}}
    kinds = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
    kind = kinds.get(status, "invalid_request_error" if status < 500 else "api_error")
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def error_events(request, status, message, code):
    """The same error, reported inside a stream that has not produced anything."""
    if request.route == "bedrock-invoke":
        kinds = {400: "validationException", 429: "throttlingException"}
        kind = code or kinds.get(status, "modelStreamErrorException")
        headers = {":message-type": "exception", ":exception-type": kind}
        return [_aws_frame(headers, {"message": message})]
    if request.api != "responses":
        return _frames([error_body(request, status, message, code)])
    error = {"code": code or "server_error", "message": message}
    failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
    return _frames([{"type": "response.created", "response": {"status": "in_progress"}}, failed])


def _frames(events):
    frames = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        frames.append(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n")
    return [frame.encode() for frame in frames]


def _aws_frames(events):
    headers = {":message-type": "event", ":event-type": "chunk"}
    wrapped = ({"bytes": b64encode(json.dumps(event).encode()).decode()} for event in events)
    return [_aws_frame(headers, payload) for payload in wrapped]


def _aws_frame(headers, payload):
    """One message of AWS's event stream: two lengths and a checksum, headers, and a checksum."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _new_id(prefix):
    return f"{prefix}_{uuid4().hex[:24]}"


def _halves(text):
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def _chat(request, say, calls, tokens):
    text_field = "refusal" if say.stop == "refusal" and say.text else "content"
    message = {"role": "assistant", "content": None, text_field: say.text or None}
    deltas = [{"role": "assistant"}]
    is_gemini = request.model.startswith("gemini-3")
    if say.thinking and request.model.startswith("anthropic/"):
        block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        signed = {"signature": seal(request.prefixes()[-1], say.thinking)}
        message["reasoning_details"] = [block | {"text": say.thinking} | signed]
        fragments = [*({"text": half} for half in _halves(say.thinking)), signed]
        deltas += [{"reasoning_details": [block | fragment]} for fragment in fragments]
    elif say.thinking and not is_gemini:
        message["reasoning_content"] = say.thinking
        deltas += [{"reasoning_content": half} for half in _halves(say.thinking)]
    deltas += [{text_field: half} for half in _halves(say.text)]
    for index, (call_id, use) in enumerate(calls):
        call = {"id": call_id, "type": "function", "function": {"name": use.name, "arguments": ""}}
        if is_gemini and index == 0:
            call["extra_content"] = {"google": {"thought_signature": seal(request.model, use.name)}}
        whole = call | {"function": {"name": use.name, "arguments": use.written}}
        message.setdefault("tool_calls", []).append(whole)
        fragments = [call, *({"function": {"arguments": half}} for half in _halves(use.written))]
        deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]

    reasons = {"done": "tool_calls" if calls else "stop", "cut_off": "length"}
    reason = (reasons | {"refusal": "stop" if say.text else "content_filter"})[say.stop]
    usage = {
        "prompt_tokens": tokens,
        "completion_tokens": say.output_tokens,
        "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
    }
    head = {"id": _new_id("chatcmpl"), "model": say.version or request.model}
    choice = {"index": 0, "finish_reason": reason}
    wants_usage = request.body.get("stream_options", {}).get("include_usage")
    wants_usage = wants_usage or request.model.startswith("mistral-")
    return (
        head | {"choices": [choice | {"message": message}], "usage": usage},
        [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas],
        [
            head | {"choices": [choice | {"delta": {}}]},
            *([head | {"choices": [], "usage": usage}] if wants_usage else []),
            "[DONE]",
        ],
    )


def _responses(request, say, calls, tokens):
    items, events = [], []

    def add(item, delta_type="", text=""):
        index = {"output_index": len(items)}
        begun = {"type": item["type"], "id": item["id"]}
        events.append({"type": "response.output_item.added", "item": begun, **index})
        for half in _halves(text):
            events.append({"type": f"response.{delta_type}.delta", "delta": half, **index})
        events.append({"type": "response.output_item.done", "item": item, **index})
        items.append(item)

    if say.thinking is not None:
        item_id, summary = _new_id("rs"), [{"type": "summary_text", "text": say.thinking}]
        sealed = seal(request.route + request.model, item_id, summary)
        if request.route and "include" not in request.body:
            sealed = None
        add({"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": sealed})
    if say.text or say.stop == "refusal":
        part = {"type": "output_text", "text": say.text, "annotations": []}
        if say.stop == "refusal":
            part = {"type": "refusal", "refusal": say.text}
        message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [part]}
        add(message, part["type"], say.text)
    for call_id, use in calls:
        call = {"type": "function_call", "id": _new_id("fc"), "call_id": call_id, "name": use.name}
        add(call | {"arguments": use.written}, "function_call_arguments", use.written)

    status = {"done": "completed", "refusal": "completed", "cut_off": "incomplete"}[say.stop]
    body = {
        "id": _new_id("resp"),
        "model": say.version or request.model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": items,
        "usage": {
            "input_tokens": tokens,
            "output_tokens": say.output_tokens,
            "input_tokens_details": {"cached_tokens": say.cached_tokens},
        },
    }
    begun = body | {"status": "in_progress", "output": [], "usage": None}
    created = {"type": "response.created", "response": begun}
    return body, [created, *events], [{"type": f"response.{status}", "response": body}]


def _messages(request, say, calls, tokens):
    content, events = [], []

    def add(block, blank, deltas):
        index = {"index": len(content)}
        events.append({"type": "content_block_start", "content_block": block | blank, **index})
        events.extend({"type": "content_block_delta", "delta": delta, **index} for delta in deltas)
        events.append({"type": "content_block_stop", **index})
        content.append(block)

    if say.thinking is not None:
        signature = seal(request.prefixes()[-1], say.thinking)
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(say.thinking)]
        add(
            {"type": "thinking", "thinking": say.thinking, "signature": signature},
            {"thinking": "", "signature": ""},
            [*deltas, {"type": "signature_delta", "signature": signature}],
        )
    if say.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(say.text)]
        add({"type": "text", "text": say.text}, {"text": ""}, deltas)
    for call_id, use in calls:
        deltas = [{"type": "input_json_delta", "partial_json": h} for h in _halves(use.written)]
        block = {"type": "tool_use", "id": call_id, "name": use.name, "input": _input_of(use)}
        add(block, {"input": {}}, deltas)

    reasons = {"done": "tool_use" if calls else "end_turn", "cut_off": "max_tokens"}
    stop = {"stop_reason": reasons.get(say.stop, say.stop)}
    usage = {
        "input_tokens": tokens - say.cached_tokens,
        "cache_read_input_tokens": say.cached_tokens,
        "output_tokens": 1,
    }
    head = {"id": _new_id("msg"), "role": "assistant", "model": say.version or request.model}
    output = {"output_tokens": say.output_tokens}
    start = {"type": "message_start", "message": head | {"content": [], "usage": usage}}
    return (
        head | stop | {"type": "message", "content": content, "usage": usage | output},
        [start, {"type": "ping"}, *events],
        [{"type": "message_delta", "delta": stop, "usage": output}, {"type": "message_stop"}],
    )


def _gemini(request, say, calls, tokens):
    def signed(part, content):
        return part | {"thoughtSignature": seal(request.route, request.model, content)}

    parts = [{"text": say.thinking, "thought": True}] if say.thinking else []
    parts += [{"text": half} for half in _halves(say.text)]
    for place, (_, use) in enumerate(calls):
        given = {} if use.id is None else {"id": use.id}
        part = {"functionCall": given | {"name": use.name, "args": _input_of(use)}}
        parts.append(part if place else signed(part, use.name))
    last = signed({"text": ""}, "") if say.thinking is not None and not calls else {"text": ""}
    request.issued_ids = []

    reasons = {"done": "STOP", "cut_off": "MAX_TOKENS", "refusal": "SAFETY"}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": say.output_tokens}
    usage |= {"cachedContentTokenCount": say.cached_tokens} if say.cached_tokens else {}
    head = {"responseId": _new_id("gemini"), "modelVersion": say.version or request.model}

    def chunk(parts, usage, **candidate):
        content = {"content": {"role": "model", "parts": parts}}
        return head | {"candidates": [content | candidate], "usageMetadata": usage}

    stop = {"finishReason": reasons.get(say.stop, say.stop)}
    return (
        chunk([*parts, last], usage, **stop),
        [chunk([part], {"promptTokenCount": tokens}) for part in parts],
        [chunk([last], usage, **stop)],
    )


def _input_of(use):
    try:
        return json.loads(use.written or "{}")
    except ValueError:
        return use.written
