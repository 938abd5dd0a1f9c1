"""Tries each feature of a model with a few small requests, for `latchwork models check`.

The requests go through the same writers, readers and credentials as a run's. They need no database,
and nothing of them is stored.
"""

import asyncio
import json
import struct
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from latchwork.attachment import Attachment
from latchwork.gateway.accounts import Account
from latchwork.gateway.apis import render
from latchwork.gateway.apis.schemas import enforceable_output
from latchwork.gateway.catalogue import cost_of
from latchwork.gateway.exchange import ModelError, Reply, Request, Tokens
from latchwork.gateway.sending import Gateway
from latchwork.text import shorten
from latchwork.transcript import Message, ToolSpec

CheckStatus = Literal["ok", "no", "failed", "skipped"]
"""How a check ended. "no" is a feature that the model lacks, and that an agent can do without."""

_MAX_OUTPUT = 2048  # This leaves a reasoning model room to think.
_LONGEST_PAUSE = 10
# Providers cache no prefix below a size that depends on the model, and is at most 4,096 tokens.
_CACHED_WORDS = 4500
_CACHE_TRIES = 3
_GATE_CODE = "4721"


def _object_of(**properties: str) -> dict[str, Any]:
    fields = {name: {"type": kind} for name, kind in properties.items()}
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


_GATE_TOOL = ToolSpec("gate_code", "Return the code of one gate.", _object_of(gate="string"))
_CAPITAL = _object_of(city="string", letters="integer")


@dataclass(frozen=True)
class FeatureCheck:
    """The result of trying one feature of one model.

    Attributes:
        model: The model's label.
        check: The feature.
        status: How the check ended.
        detail: What was seen, which may quote the model or its provider.
    """

    model: str
    check: str
    status: CheckStatus
    detail: str


_Verdict = tuple[CheckStatus, str]


class ModelChecker:
    """Checks one model, without its fallbacks.

    Args:
        gateway: The gateway to send through.
        account: The account to use, with its model.
    """

    def __init__(self, gateway: Gateway, account: Account) -> None:
        self._gateway, self._account, self._model = gateway, account, account.model
        self._usage: list[Tokens | None] = []
        self._pieces: list[str] = []
        self._calling: list[Message] = []

    async def checks(self) -> AsyncIterator[FeatureCheck]:
        """Try each feature in turn. If the model gives no text at all, nothing more is tried."""
        # Each feature has the status that it gets if the provider refuses its request.
        features: list[tuple[str, Callable[[], Awaitable[_Verdict]], CheckStatus]] = [
            ("text", self._text, "failed"),
            ("streaming", self._streaming, "failed"),
            ("tool call", self._tool_call, "failed"),
            ("tool result", self._tool_result, "failed"),
            ("parallel calls", self._parallel_calls, "failed"),
            ("structured output", self._structured_output, "failed"),
            ("image", self._image, "no"),
            ("cache hit", self._cache_hit, "no"),
        ]
        if "embed" in self._model.name.lower():
            features = [("embedding", self._embedding, "failed")]
        for name, attempt, if_refused in features:
            try:
                status, detail = await attempt()
            except ModelError as error:
                status, detail = if_refused, str(error)
            yield FeatureCheck(self._model.label, name, status, detail)
            if not self._usage:
                return
        yield FeatureCheck(self._model.label, "usage", *self._reported_usage())
        yield FeatureCheck(self._model.label, "price", *self._price())

    async def _text(self) -> _Verdict:
        reply = await self._ask(Message("user", "Say hello in one word."))
        if reply.outcome != "answer":
            return "failed", _described(reply)
        return "ok", f"{reply.version} {_described(reply)}"

    async def _streaming(self) -> _Verdict:
        if not self._model.stream:
            return "skipped", "`stream` is off"
        question = Message("user", "Count from 1 to 40, with commas between the numbers.")
        reply = await self._ask(question)
        pieces = self._pieces
        if not pieces or "".join(pieces) != reply.message.text:
            return "failed", f"the stream did not add up to the reply, which {_described(reply)}"
        if len(pieces) == 1:
            return "no", "the text came in one piece, so a proxy may be holding streams back"
        return "ok", f"{len(pieces)} pieces"

    async def _tool_call(self) -> _Verdict:
        question = Message("user", "What is the code of the north gate? Use the tool to find out.")
        reply = await self._ask(question, tools=[_GATE_TOOL])
        if not _count_calls(reply):
            return "failed", _described(reply)
        self._calling = [question, reply.message]
        return "ok", _described(reply)

    async def _tool_result(self) -> _Verdict:
        if not self._calling:
            return "skipped", "there was no call to answer"
        results = [Message("tool", _GATE_CODE, tool=it.name) for it in self._calling[-1].calls]
        reply = await self._ask(*self._calling, *results, tools=[_GATE_TOOL])
        return "ok" if _GATE_CODE in reply.message.text else "failed", _described(reply)

    async def _parallel_calls(self) -> _Verdict:
        text = "Look up the codes of the east gate and the west gate. Make both calls at once."
        reply = await self._ask(question := Message("user", text), tools=[_GATE_TOOL])
        if _count_calls(reply) < 2:
            return "no", _described(reply)
        # Some servers make parallel calls, and then refuse a conversation that holds them.
        results = [Message("tool", _GATE_CODE, tool=it.name) for it in reply.message.calls]
        await self._ask(question, reply.message, *results, tools=[_GATE_TOOL])
        return "ok", f"{len(results)} calls in one reply, and their results were accepted"

    async def _structured_output(self) -> _Verdict:
        text = "Give the capital of France and the number of letters in its name. Reply with only "
        question = Message("user", f"{text}JSON that fits this schema: {json.dumps(_CAPITAL)}")
        is_enforced = enforceable_output(self._request(question, output_schema=_CAPITAL))
        reply = await self._ask(question, output_schema=_CAPITAL)
        match _json_in(reply.message.text):
            case {"city": str(), "letters": int()}:
                return (
                    "ok",
                    "with the schema sent for the provider to enforce"
                    if is_enforced
                    else "by instruction alone",
                )
        return "failed" if is_enforced else "no", _described(reply)

    async def _image(self) -> _Verdict:
        text, square = "What colour is this image? Answer in one word.", Attachment(_red_square())
        reply = await self._ask(Message("user", text, attachments=(square,)))
        return "ok" if "red" in reply.message.text.lower() else "no", _described(reply)

    async def _cache_hit(self) -> _Verdict:
        words = min(_CACHED_WORDS, self._model.context_window // 4)
        instructions = "Ignore this padding:" + " one two three four five" * (words // 5)
        for attempt in range(_CACHE_TRIES):
            reply = await self._ask(Message("user", "Say OK."), instructions=instructions)
            if (tokens := reply.tokens) and tokens.cached > (tokens.input // 2):
                return (
                    "ok",
                    f"{tokens.cached:,} of {tokens.input:,} tokens were read from the cache",
                )
            if attempt == 1:  # A provider may need a moment to fill its cache.
                await asyncio.sleep(self._model.retry_delay)
        return "no", f"no hit was reported for {_CACHE_TRIES} equal requests"

    async def _embedding(self) -> _Verdict:
        embeddings = await self._gateway.embed(self._model, ["a cat", "a dog"], self._account)
        self._usage.append(embeddings.tokens)
        return "ok", f"vectors of {len(embeddings.vectors[0]):,} numbers"

    def _reported_usage(self) -> _Verdict:
        counted = [tokens for tokens in self._usage if tokens and tokens.total]
        if missing := len(self._usage) - len(counted):
            return "no", f"{missing} of {len(self._usage)} replies had none, so it is estimated"
        read, written = sum(it.input for it in counted), sum(it.output for it in counted)
        return "ok", f"{read:,} tokens in and {written:,} out, in {len(counted)} requests"

    def _price(self) -> _Verdict:
        if cost_of(self._model, Tokens(1, 1)) is None:
            return (
                "failed",
                "unknown, so no cost ceiling can hold. Set `price` in the model's alias",
            )
        spent = sum(cost_of(self._model, tokens) or Decimal(0) for tokens in self._usage)
        # A thousand tokens are priced, since a million could fall into a dearer tier.
        rates = [cost_of(self._model, each) or 0 for each in (Tokens(1000, 0), Tokens(0, 1000))]
        read, written = (f"${float(rate) * 1000:g}" for rate in rates)
        return "ok", f"{read} in and {written} out per million tokens; this check cost ${spent:.4f}"

    def _request(self, *messages: Message, **fields: Any) -> Request:
        limit = min(self._model.max_output, _MAX_OUTPUT)
        fields = {"instructions": "Be brief.", "tools": ()} | fields
        return Request(self._model, messages=messages, max_output=limit, **fields)

    async def _ask(self, *messages: Message, **fields: Any) -> Reply:
        """Send a request. As in a run, it is repeated after a temporary fault, but only once."""
        request = self._request(*messages, **fields)
        try:
            return await self._send(request)
        except ModelError as error:
            if error.kind != "passing":
                raise
            await asyncio.sleep(min(error.retry_after or self._model.retry_delay, _LONGEST_PAUSE))
            return await self._send(request)

    async def _send(self, request: Request) -> Reply:
        self._pieces = []
        reply = await self._gateway.send(
            request, render(request), self._pieces.append, self._account
        )
        self._usage.append(reply.tokens)
        return reply


def _described(reply: Reply) -> str:
    if reply.outcome == "calls":
        calls = ", ".join(f"{call.name}({call.arguments})" for call in reply.message.calls)
        return f"called {shorten(calls, 80)}"
    said = f"said {shorten(reply.message.text.strip(), 60)!r}"
    return said if reply.outcome == "answer" else f"{said} ({reply.outcome}: {reply.stop_reason})"


def _json_in(text: str) -> Any:
    """Return the JSON object in a text, which may have a code fence around it, or else None."""
    with suppress(ValueError):
        return json.loads(text[text.index("{") : text.rindex("}") + 1])
    return None


def _count_calls(reply: Reply) -> int:
    """Count the well-formed calls of the gate's tool."""
    calls = (_json_in(it.arguments) for it in reply.message.calls if it.name == _GATE_TOOL.name)
    return sum("gate" in (arguments or ()) for arguments in calls)


def _red_square(side: int = 64) -> bytes:
    """Return a PNG of a red square."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * side) * side))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
