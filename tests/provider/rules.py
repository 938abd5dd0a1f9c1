"""What real providers refuse. It shares no code with the gateway, which it is there to check."""

import json
import re
from base64 import b64decode, b64encode

from tests.provider.files import fault_of
from tests.provider.received import blocks
from tests.provider.seals import seal

TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
# OpenAI's errors for a bad file. Neither says which file was bad.
OPENAI_ON_FILES = {
    "image": "The image data you provided does not represent a valid image.",
    "application": "The file you uploaded is badly formatted or corrupted.",
}
ANTHROPIC_ON_FILES = {"image": "Could not process image", "application": "Could not process PDF"}
GEMINI_ON_FILES = {
    "image": "Unable to process input image.",
    "application": "The document has no pages.",
}
GEMINI_FIELDS = {
    *("contents", "systemInstruction", "tools", "toolConfig", "generationConfig"),
    *("safetySettings", "cachedContent", "labels", "modelArmorConfig"),
}
GEMINI_DUMMY_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


class RefusedError(Exception):
    pass


def refusal_of(request):
    """Return why a provider would answer this request with a 400, or None if it would not."""
    try:
        json.dumps(request.body, allow_nan=False, ensure_ascii=False).encode()
        require(request.model and request.items, "a model and a message are required")
        require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
        for name in request.tools:
            check_name(name)
        for tool in request.declarations:
            key = {"messages": "input_schema", "gemini": "parametersJsonSchema"}.get(request.api)
            if request.api == "gemini" and key not in tool:  # Google accepts both spellings.
                key = "parameters_json_schema"
            schema = tool[key or "parameters"]
            require(schema.get("type") == "object", "a tool's schema must be of type object")
            combined = schema.keys() & {"oneOf", "anyOf", "allOf"}
            require(not combined, "a tool's schema may not combine schemas at the top level")
        checks = {"chat": check_chat, "responses": check_responses, "messages": check_messages}
        (checks | {"gemini": check_generate_content})[request.api](request)
        if check_cloud := CLOUD_RULES.get(request.route):
            check_cloud(request)
    except RefusedError as refused:
        return str(refused)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        return f"malformed request: {error!r}"
    return None


def require(condition, complaint):
    if not condition:
        raise RefusedError(complaint)


def check_name(name):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"illegal tool name {name!r}")


def check_text(text):
    """Check a message's content, which is text or, in OpenAI's APIs, a list of parts."""
    for part in text if isinstance(text, list) else [{"text": text}]:
        if "text" in part:
            require(part["text"].strip(), "text must not be blank")
        else:
            url = part.get("image_url") or part.get("file", part)["file_data"]
            url = url["url"] if part["type"] == "image_url" else url
            require(re.match(r"data:[a-z]+/[a-z]+;base64,[A-Za-z0-9+/=]+$", url), "not a data URL")
            media_type, data = url.removeprefix("data:").split(";base64,")
            check_file(media_type, data, OPENAI_ON_FILES)


def check_file(media_type, data, complaints):
    if fault_of(media_type, b64decode(data)):
        raise RefusedError(complaints[media_type.partition("/")[0]])


def check_openai_call(call_id, function, waiting, longest_id):
    require(0 < len(call_id) <= longest_id, f"illegal call id {call_id!r}")
    require(call_id not in waiting, f"duplicate call id {call_id!r}")
    check_name(function["name"])
    require(isinstance(json.loads(function["arguments"]), dict), "arguments must be an object")
    waiting.add(call_id)


def check_result(call_id, waiting):
    require(call_id in waiting, f"the result for {call_id!r} answers no call")
    waiting.remove(call_id)


def check_answered(waiting):
    require(not waiting, f"calls without results: {sorted(waiting)}")


def check_strict_schema(schema):
    require(not {"minimum", "maximum", "minLength", "maxLength"} & set(schema), "bounds in schema")
    properties = schema.get("properties", {})
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        require(set(schema.get("required", [])) == set(properties), "all must be required")
    items = [schema["items"]] if "items" in schema else []
    for part in (*properties.values(), *schema.get("anyOf", []), *items):
        check_strict_schema(part)


def check_chat(request):
    body, waiting = request.body, set()
    require(body.get("tools") != [] and len(request.tools) <= 128, "give 1 to 128 tools")
    require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    if "response_format" in body:
        check_strict_schema(body["response_format"]["json_schema"]["schema"])
    for message in body["messages"]:
        if message["role"] == "tool":
            check_result(message["tool_call_id"], waiting)
        else:
            check_answered(waiting)
        require(message.get("tool_calls") != [], "tool_calls must not be empty")
        for call in message.get("tool_calls", []):
            check_openai_call(call["id"], call["function"], waiting, longest_id=40)
        if not message.get("tool_calls"):
            check_text(message["content"])
    check_answered(waiting)
    for prefix, check in COMPATIBLE_SERVERS.items():
        if request.model.startswith(prefix):
            check(request)


def check_alternation(request):
    """Require user and assistant messages to alternate, ignoring tool calls and results."""
    roles = [m["role"] for m in request.items if m["role"] != "tool" and "tool_calls" not in m]
    expected = [("user", "assistant")[place % 2] for place in range(len(roles))]
    require(roles == expected, "Conversation roles must alternate user/assistant")


def check_mistral(request):
    require("stream_options" not in request.body, "stream_options: Extra inputs are not permitted")
    check_alternation(request)
    for message in request.items:
        for call in message.get("tool_calls", []):
            require(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), "a call id has nine characters")


def check_gemini(request):
    for call in (message["tool_calls"][0] for message in request.items if "tool_calls" in message):
        signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        valid = (seal(request.model, call["function"]["name"]), "skip_thought_signature_validator")
        require(signature in valid, "Function call is missing a thought_signature")


def check_deepseek(request):
    for message in request.items:
        kept = message["role"] != "assistant" or message.get("reasoning_content")
        require(kept, "reasoning_content must be passed back")


def check_claude_on_openrouter(request):
    for message, before in zip(request.items, request.prefixes(), strict=False):
        for block in message.get("reasoning_details", []):
            valid = block.get("signature") == seal(before, block.get("text"))
            require(valid, "invalid signature in thinking block")


COMPATIBLE_SERVERS = {
    "gemma": check_alternation,
    "mistral-": check_mistral,
    "gemini-3": check_gemini,
    "deepseek-": check_deepseek,
    "anthropic/": check_claude_on_openrouter,
}


def check_responses(request):
    body, waiting = request.body, set()
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    require(set(request.menu) <= set(request.tools), "an allowed tool is not declared")
    if "format" in body.get("text", {}):
        check_strict_schema(body["text"]["format"]["schema"])
    for item, following in zip(request.items, [*request.items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "function_call":
                check_openai_call(item["call_id"], item, waiting, longest_id=64)
            case "function_call_output":
                check_result(item["call_id"], waiting)
            case "reasoning":
                sealed = seal(request.route + request.model, item["id"], item["summary"])
                require(item.get("encrypted_content") == sealed, "reasoning cannot be verified")
                require("id" in following, "reasoning came without the item that follows it")
            case "message" if item["role"] == "user":
                check_answered(waiting)
                check_text(item["content"])
    check_answered(waiting)


def check_messages(request):
    body, messages = request.body, request.items
    require(body["max_tokens"] >= 1, "max_tokens must be at least 1")
    require(messages[0]["role"] == "user", "the first message must be the user's")
    if messages[-1]["role"] == "assistant":
        paused = blocks(messages[-1])[-1]["type"] == "server_tool_use"
        require(paused, "assistant prefill is not supported")
    system = blocks({"content": body.get("system", [])})
    content = [block for message in messages for block in blocks(message)]
    marked = sum("cache_control" in part for part in (*body.get("tools", []), *system, *content))
    require(marked <= 4, "at most 4 blocks may have cache_control")
    for block in (*system, *content):
        if block["type"] == "text":
            check_text(block["text"])
        elif block["type"] in ("image", "document"):
            check_file(block["source"]["media_type"], block["source"]["data"], ANTHROPIC_ON_FILES)
    if "format" in body.get("output_config", {}):
        check_strict_schema(schema := body["output_config"]["format"]["schema"])
        unions = re.findall(r'"anyOf": \[|"type": \[', json.dumps(schema))
        require(len(unions) <= 16, "too many parameters with union types")
    if "budget_tokens" in body.get("thinking", {}):
        fits = 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
        require(fits, "budget_tokens must be at least 1024, and less than max_tokens")
    check_tool_uses(messages)
    check_thinking(request)
    check_tool_changes(request)


def check_tool_uses(messages):
    used, waiting = set(), set()
    for message in messages:
        require(blocks(message), "content must not be empty")
        for block in blocks(message):
            if block["type"] == "tool_result":
                require(message["role"] == "user", "results belong in a user message")
                require(block["content"] or not block.get("is_error"), "an error needs content")
                check_result(block["tool_use_id"], waiting)
            else:
                check_answered(waiting)
        check_answered(waiting)
        for block in blocks(message):
            if block["type"] == "tool_use":
                require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "illegal tool_use id")
                require(block["id"] not in used, "tool_use ids must be unique")
                require(isinstance(block["input"], dict), "input must be an object")
                check_name(block["name"])
                used.add(block["id"])
                waiting.add(block["id"])
    check_answered(waiting)


def check_thinking(request):
    for message, before in zip(request.items, request.prefixes(), strict=False):
        for block in blocks(message):
            if block["type"] == "thinking":
                valid = block["signature"] == seal(before, block["thinking"])
                require(valid, "invalid signature in thinking block")


def check_tool_changes(request):
    for previous, message in zip(request.items, request.items[1:], strict=False):
        if message["role"] == "system":
            opted_in = TOOL_CHANGES_BETA in request.headers.get("anthropic-beta", "")
            if request.route == "bedrock-invoke":
                opted_in = TOOL_CHANGES_BETA in request.body.get("anthropic_beta", [])
            require(opted_in, "tool changes need their beta header")
            require(previous["role"] == "user", "a system message must follow a user message")
            names = {block["tool"]["name"] for block in blocks(message)}
            require(names <= set(request.tools), "a changed tool is not declared")


def check_generate_content(request):
    body, contents = request.body, request.items
    require(body.keys() <= GEMINI_FIELDS, f"Unknown name in {sorted(body)}: Cannot find field.")
    for name in request.tools:
        require(re.match(r"[A-Za-z_]", name), "A name must start with a letter or an underscore")
    config = body.get("generationConfig", {})
    if schema := config.get("responseJsonSchema"):
        require(config.get("responseMimeType") == "application/json", "a schema needs JSON")
        lacking = re.search(r'"(const|pattern|allOf|minLength|maxLength)":', json.dumps(schema))
        require(not lacking, "the schema has a keyword that is not supported")
        early = re.match(r"gemini-[12]\b", request.model)
        require(not (early and request.tools), "Function calling with JSON output is unsupported")
    require(contents[0]["role"] == contents[-1]["role"] == "user", "begin and end with a user turn")
    for before, content in zip([{"parts": []}, *contents], contents, strict=False):
        require(
            content["role"] in ("user", "model") and content["parts"], "parts must not be empty"
        )
        asked, answered = parts_of(before, "functionCall"), parts_of(content, "functionResponse")
        same = [(it.get("id"), it["name"]) for it in asked] == [
            (it.get("id"), it["name"]) for it in answered
        ]
        require(same, "the function response parts must match the function call parts")
        require(all(isinstance(it["response"], dict) for it in answered), "a response is an object")
        if parts_of(content, "functionCall"):
            require(before.get("role") == "user", "a function call turn must follow a user turn")
        check_gemini_parts(request, content["parts"])


def parts_of(content, kind):
    return [part[kind] for part in content["parts"] if kind in part]


def check_gemini_parts(request, parts):
    calls = [part for part in parts if "functionCall" in part]
    if calls and not re.match(r"gemini-[12]\b", request.model):
        require("thoughtSignature" in calls[0], "Function call is missing a thought_signature")
    for part in parts:
        if call := part.get("functionCall"):
            check_name(call["name"])
            require(isinstance(call["args"], dict), "args must be an object")
        elif file := part.get("inlineData"):
            check_file(file["mimeType"], file["data"], GEMINI_ON_FILES)
        elif "functionResponse" not in part:
            require(part["text"] or "thoughtSignature" in part, "a part must have data")
        if "thoughtSignature" in part:
            signed = seal(request.route, request.model, call["name"] if call else part["text"])
            valid = part["thoughtSignature"] in (signed, GEMINI_DUMMY_SIGNATURE)
            require(valid, "Corrupted thought signature.")


def forbid(request, *fields):
    for field in fields:
        require(field not in request.body, f"{field}: Extra inputs are not permitted")


def check_bedrock_invoke(request):
    forbid(request, "model", "stream", "cache_control")
    require("anthropic_version" in request.body, "anthropic_version: Field required")
    on_mantle = re.fullmatch(r"anthropic\.[\w-]+(?<!-v\d)", request.model)
    require(not on_mantle, "Invocation with on-demand throughput isn't supported")


def check_bedrock_mantle(request):
    forbid(request, "anthropic_version")
    require(request.model.startswith("anthropic."), "The provided model identifier is invalid.")
    require("format" not in request.body.get("output_config", {}), "output_config.format: Extra")
    require(not any("strict" in tool for tool in request.declarations), "tools.strict: Extra")


def check_vertex_messages(request):
    forbid(request, "model", "cache_control")
    require("anthropic_version" in request.body, "anthropic_version: Field required")
    streams = request.path.endswith(":streamRawPredict")
    require(streams == bool(request.body.get("stream")), "stream does not match the method")


def check_foundry(request):
    forbid(request, "anthropic_version")
    require(all(it["role"] != "system" for it in request.items), "Unexpected role 'system'")


def check_azure_responses(request):
    asks = "reasoning.encrypted_content" in request.body.get("include", ())
    require(not (asks and "gpt-4" in request.model), "Encrypted content is not supported")


CLOUD_RULES = {
    "bedrock-invoke": check_bedrock_invoke,
    "bedrock-mantle": check_bedrock_mantle,
    "vertex-messages": check_vertex_messages,
    "azure-messages": check_foundry,
    "azure-responses": check_azure_responses,
}
