"""A request that the mock received, in a form that is the same for all the APIs."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Heard:
    """One message. Each of its calls is (id, name, arguments as text)."""

    role: str
    text: str = ""
    calls: list = field(default_factory=list)


@dataclass(eq=False)
class Received:
    api: str
    raw: bytes = field(repr=False)
    headers: dict = field(repr=False)
    path: str = ""
    """The request's path, with its query."""
    route: str = ""
    """For a request to Gemini or a cloud, its key in `clouds.ROUTES`."""
    named: str | None = None
    """The model's name, if the path has it."""
    refusal: str | None = None
    """Why it got a 400 that the test did not ask for."""
    answered: bool = False
    issued_ids: list = field(default_factory=list, repr=False)

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.raw).hexdigest()

    @property
    def model(self):
        return self.named or self.body["model"]

    @property
    def streams(self):
        return self.body.get("stream") or "stream" in self.path.rpartition("/")[2].lower()

    @property
    def declarations(self):
        tools = self.body.get("tools", [])
        if self.api == "gemini":
            return [each for tool in tools for each in tool["functionDeclarations"]]
        return [tool.get("function", tool) for tool in tools]

    @property
    def items(self):
        """The conversation in the API's own form, without the instructions."""
        if self.api == "chat":
            return [item for item in self.body["messages"] if item["role"] != "system"]
        return self.body[{"responses": "input", "gemini": "contents"}.get(self.api, "messages")]

    @property
    def instructions(self):
        if self.api == "chat":
            return "".join(m["content"] for m in self.body["messages"] if m["role"] == "system")
        if self.api == "gemini":
            return _text(self.body.get("systemInstruction", {}).get("parts"))
        return _text(self.body.get("instructions") or self.body.get("system"))

    @property
    def tools(self):
        """The names of the declared tools."""
        return [tool["name"] for tool in self.declarations]

    @property
    def menu(self):
        """The declared tools that are on offer this turn."""
        choice = self.body.get("tool_choice")
        if choice == "none":
            return []
        if isinstance(choice, dict) and choice["type"] == "allowed_tools":
            return [tool["name"] for tool in choice["tools"]]
        changes = [b for item in self.items if item.get("role") == "system" for b in blocks(item)]
        latest = {change["tool"]["name"]: change["type"] for change in changes}
        return [name for name in self.tools if latest.get(name) != "tool_removal"]

    @cached_property
    def messages(self):
        """`Heard` messages with the roles user, assistant and tool."""
        heard = []
        for item in self.items:
            for message in _HEAR[self.api](item):
                # Responses sends the text and the calls of one turn as separate items.
                if heard and message.role == heard[-1].role == "assistant":
                    heard[-1].text += message.text
                    heard[-1].calls += message.calls
                else:
                    heard.append(message)
        return heard

    @property
    def results(self):
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def turn(self):
        """How many turns the model has had: 0 in a conversation's first request."""
        return sum(message.role == "assistant" for message in self.messages)

    def prefixes(self):
        """A hash of all that comes before each item, and last, one of the whole conversation."""
        tools = [_unmarked(tool) for tool in self.body.get("tools", [])]
        running = hashlib.sha256(json.dumps([self.model, self.instructions, tools]).encode())
        hashes = [running.hexdigest()]
        for item in self.items:
            if isinstance(item.get("content"), list):
                item = item | {"content": [_unmarked(block) for block in item["content"]]}
            running.update(json.dumps(item).encode())
            hashes.append(running.hexdigest())
        return hashes


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block):
    return {key: value for key, value in block.items() if key != "cache_control"}


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _hear_chat(item):
    calls = [
        (call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in item.get("tool_calls", [])
    ]
    return [Heard(item["role"], _text(item.get("content")), calls)]


def _hear_responses(item):
    match item.get("type", "message"):
        case "message":
            return [Heard(item["role"], _text(item["content"]))]
        case "function_call":
            return [Heard("assistant", calls=[(item["call_id"], item["name"], item["arguments"])])]
        case "function_call_output":
            return [Heard("tool", _text(item["output"]))]
    return []


def _hear_messages(item):
    content = blocks(item)
    heard = [Heard("tool", _text(b["content"])) for b in content if b["type"] == "tool_result"]
    calls = [
        (b["id"], b["name"], json.dumps(b["input"])) for b in content if b["type"] == "tool_use"
    ]
    if calls or _text(content):
        heard.append(Heard(item["role"], _text(content), calls))
    return heard


def _hear_gemini(item):
    results = [part["functionResponse"] for part in item["parts"] if "functionResponse" in part]
    if results:
        return [Heard("tool", *result["response"].values()) for result in results]
    written = [part["functionCall"] for part in item["parts"] if "functionCall" in part]
    calls = [(call.get("id"), call["name"], json.dumps(call["args"])) for call in written]
    said = [part for part in item["parts"] if not part.get("thought")]
    return [Heard("assistant" if item["role"] == "model" else "user", _text(said), calls)]


_HEAR = {
    "chat": _hear_chat,
    "responses": _hear_responses,
    "messages": _hear_messages,
    "gemini": _hear_gemini,
}
