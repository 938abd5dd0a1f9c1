"""The request, the reply and the errors of a model call, in one form for all APIs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from latchwork.gateway.model import Model
from latchwork.transcript import Message, ToolSpec

OnText = Callable[[str], None]
"""A function that is given each piece of a reply's text as it arrives."""
ReplyOutcome = Literal["answer", "calls", "continue", "cut_off", "refusal", "empty"]
"""How a reply ended. "continue" means that the provider paused, and wants the reply sent back."""
RejectedContent = Literal["bad_file", "flagged", "bad_thinking"]
"""The kinds of error that blame a part of the conversation. `ModelError` describes each."""
ErrorKind = (
    Literal[
        "passing", "permanent", "denied", "too_long", "unknown_model", "interrupted", "no_account"
    ]
    | RejectedContent
)


@dataclass(frozen=True)
class Request:
    """Everything that a model is sent in one call."""

    model: Model
    instructions: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    max_output: int
    """The most tokens that the reply may have."""
    menu: tuple[str, ...] | None = None
    """The names of the tools on offer this turn, or None for all. It is sent only if
    `Model.narrows` is true."""
    output_schema: dict[str, Any] | None = None
    """The answer's JSON Schema. It is sent only where the provider can enforce it, so the caller
    must still validate the answer."""


@dataclass(frozen=True)
class Tokens:
    """The tokens that one call used, as the provider counted them."""

    input: int
    """All input tokens, including `cached` and `cache_write`."""
    output: int
    """All output tokens, including `reasoning`."""
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        """The input and output tokens together."""
        return self.input + self.output


@dataclass(frozen=True)
class Reply:
    """A model's complete reply to one request."""

    outcome: ReplyOutcome
    message: Message
    """The reply for the transcript. It holds calls only when the outcome is "calls"."""
    stop_reason: str | None
    """Why the reply ended, in the provider's own word."""
    tokens: Tokens | None
    version: str
    """The name of the model that answered, as the provider gave it."""
    id: str | None = None
    """The provider's id for this reply, by which its logs and its support can find it."""


class ModelError(Exception):
    """An attempt gave no reply.

    Its `kind` says what can be done about that:

    - "passing": The trouble is temporary, so another attempt may work.
    - "permanent": This request will never work.
    - "denied": A person must fix a key, a bill or an account.
    - "too_long": The request does not fit the context window, or can never fit a rate limit.
    - "unknown_model": The provider has retired the model, or never had it.
    - "no_account": The run's tenant has its own credentials, and none of them is for this model.

    Three more kinds are permanent too, but blame content that the request could do without:

    - "bad_file": The provider cannot use an attachment.
    - "flagged": A content filter objects to something.
    - "bad_thinking": The provider cannot verify the model's earlier reasoning.

    Args:
        message: What went wrong, for a person to read.
        kind: One of the kinds above.
        retry_after: How many seconds the provider asked us to wait.
        tokens: The usage that the provider reported before the failure.
        stop_reason: The provider's own word, if it finished a reply that cannot be used. `tokens`
            is then all that the attempt used.
        may_have_cost: False if it is certain that the provider will not charge for the attempt.
    """

    __stored_as__ = "ModelError"

    def __init__(
        self,
        message: str,
        kind: ErrorKind = "passing",
        *,
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        stop_reason: str | None = None,
        may_have_cost: bool = True,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.tokens = tokens
        self.stop_reason = stop_reason
        self.may_have_cost = may_have_cost


class ReportedError(Exception):
    """The provider reported an error inside a reply whose HTTP status was 200.

    Its one argument is the error as the provider sent it. The gateway turns it into a `ModelError`.
    """
