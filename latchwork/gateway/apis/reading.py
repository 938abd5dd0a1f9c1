"""What the readers of all the APIs share: collecting a reply, and deciding how it ended."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal

from latchwork.decimals import has_long_number, write_json
from latchwork.gateway.apis.schemas import Json
from latchwork.gateway.apis.writing import ToolNames
from latchwork.gateway.exchange import OnText, Reply, ReplyOutcome, Request, Tokens
from latchwork.text import as_text, clean, jsonable
from latchwork.transcript import Message, Native, ToolCall

ReplyEnding = Literal["clean", "continue", "cut_off", "refusal"]

_THINK_OPENS, _THINK_CLOSES = "<think>", "</think>"


@dataclass(frozen=True)
class ParsedReply:
    """What a reader found in a reply, before the rules that all APIs share are applied."""

    ending: ReplyEnding
    stop_reason: str | None
    text: str
    calls: list[ToolCall]
    native: list[Json]
    """The parts to send back in later requests, or none if the text and the calls are enough."""
    prefix_bound: bool = True
    """Whether the native parts are valid only after the very same earlier messages."""


class ReplyReader(ABC):
    """Collects one reply, from the events of a stream or from a whole body.

    A reader does not validate what it is given, so a malformed reply can make it raise anything.
    `Gateway.send` reports that as a reply that cannot be read.

    Args:
        request: The request that is being answered.
        on_text: A function that is given the reply's text as it arrives.
    """

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        self._request = request
        self._on_text = on_text
        self.id: Any = None
        self.version: str | None = None
        self.tokens: Tokens | None = None
        self.stop_reason: str | None = None
        self.complete = False
        """Whether the provider has said that the reply is over. Until then, it is not used."""
        self._generating = False
        self._held_back = ""
        self._past_thinking = False

    @property
    def has_output(self) -> bool:
        """Whether the provider has generated or counted anything, and so may charge for it."""
        return self._generating or bool(self.tokens and self.tokens.total)

    @abstractmethod
    def take_event(self, event: Json) -> None:
        """Take in the next event of a stream.

        Args:
            event: The event's data.

        Raises:
            ReportedError: The event reports an error.
        """

    @abstractmethod
    def take_body(self, body: Json) -> None:
        """Take in a reply that was not streamed.

        Args:
            body: The response's body.

        Raises:
            ReportedError: The body reports an error.
        """

    @abstractmethod
    def parsed(self) -> ParsedReply:
        """Return what the complete reply holds.

        Raises:
            ReportedError: Its stop reason says that it failed.
        """

    def take_done(self) -> None:  # noqa: B027
        """Take in the stream's `[DONE]` line, which means something only in Chat Completions."""

    def show(self, text: str) -> None:
        """Pass text to `on_text`, without a leading `<think>` block, and never as half a character.

        Args:
            text: The next piece of the reply's text.
        """
        self._held_back = text = concatenate(self._held_back, text)
        if not self._past_thinking:
            if _THINK_OPENS.startswith(text.lstrip()) or not (text := _without_thinking(text)):
                return
            self._past_thinking = True
        whole = len(text) - _ends_in_high_surrogate(text)
        self._held_back = text[whole:]
        self._emit(text[:whole])

    def _emit(self, text: str) -> None:
        if text and self._on_text:
            self._on_text(clean(text))

    def reply(self) -> Reply:
        """Return the complete reply, and pass any text that was held back to `on_text`."""
        parsed, model = self.parsed(), self._request.model
        parsed = replace(parsed, text=_without_thinking(parsed.text))
        self._emit(_without_thinking(self._held_back))
        outcome = _outcome_of(parsed)
        # Native parts are kept only if they can be sent back. Those of an unfinished reply cannot,
        # and nor can signed thinking that would be altered when it is cleaned for storage.
        whole = outcome == "calls" or (outcome in ("answer", "continue") and not parsed.calls)
        keeps_native = whole and parsed.native and jsonable(parsed.native) == parsed.native
        native = Native(model.api, model.signer, parsed.native, parsed.prefix_bound)
        message = Message(
            role="assistant",
            text=clean(parsed.text),
            calls=self._in_own_names(parsed.calls) if outcome == "calls" else (),
            native=native if keeps_native else None,
            menu=self._request.menu,
        )
        stop_reason = as_text(parsed.stop_reason) if parsed.stop_reason else None
        version = as_text(self.version or model.name)
        reply_id = as_text(self.id) if self.id else None
        return Reply(outcome, message, stop_reason, self.tokens, version, reply_id)

    def _in_own_names(self, calls: list[ToolCall]) -> tuple[ToolCall, ...]:
        names = ToolNames(self._request)
        return tuple(ToolCall(names.from_wire(c.name), c.arguments, c.id) for c in calls)


def concatenate(text: str, piece: str) -> str:
    """Return a streamed string with its next piece, rejoining a character that was split there.

    Servers that count in UTF-16 can end a chunk between the two surrogates of an emoji.

    Args:
        text: What has arrived so far.
        piece: What comes next.
    """
    if not _ends_in_high_surrogate(text):
        return text + piece
    seam = (text[-1] + piece).encode("utf-16-le", "surrogatepass")
    return text[:-1] + seam.decode("utf-16-le", "surrogatepass")


def _ends_in_high_surrogate(text: str) -> bool:
    return "\ud800" <= text[-1:] <= "\udbff"


def _without_thinking(text: str) -> str:
    """Drop the leading block in which some models think aloud, even if it is never closed."""
    if not text.lstrip().startswith(_THINK_OPENS):
        return text
    return text.partition(_THINK_CLOSES)[2].lstrip()


def _outcome_of(parsed: ParsedReply) -> ReplyOutcome:
    if parsed.ending != "clean":
        return parsed.ending
    if parsed.calls:
        return "calls"
    return "answer" if parsed.text.strip() else "empty"


def tool_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    """Return a `ToolCall` from the fields that a server sent, any of which may be missing.

    Args:
        call_id: The call's id.
        name: The tool's name on the wire.
        arguments: The arguments, as JSON text or already parsed.
    """
    if has_long_number(arguments):
        arguments = write_json(arguments)
    arguments = "{}" if arguments in (None, "") else as_text(arguments)
    return ToolCall(as_text(name or ""), arguments, as_text(call_id or ""))


def count(usage: Any, *path: str) -> int:
    """Return the count at a path in nested objects, or 0 if it is missing or not a count.

    Args:
        usage: The outermost object.
        *path: The keys to follow.
    """
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return max(usage, 0) if isinstance(usage, int) else 0


def openai_tokens(usage: Any, input_key: str, output_key: str) -> Tokens | None:
    """Return the tokens in the usage object of either OpenAI API, or None if it has no input count.

    Args:
        usage: The object, as the server sent it.
        input_key: The API's name for the input count.
        output_key: Its name for the output count.
    """
    if not isinstance(usage, dict) or not isinstance(usage.get(input_key), int):
        return None
    # Gemini leaves its thinking out of the output count, and has it only in the total.
    uncounted = count(usage, "total_tokens") - count(usage, input_key) - count(usage, output_key)
    return Tokens(
        input=count(usage, input_key),
        output=count(usage, output_key) + max(uncounted, 0),
        cached=count(usage, f"{input_key}_details", "cached_tokens"),
        cache_write=count(usage, f"{input_key}_details", "cache_write_tokens"),
        reasoning=max(count(usage, f"{output_key}_details", "reasoning_tokens"), uncounted),
    )
