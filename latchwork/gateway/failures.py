"""Whether a failed attempt is worth another, and what to tell a person about it."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from latchwork.gateway.exchange import ErrorKind, ModelError, Rejection
from latchwork.gateway.reading import ReportedError
from latchwork.text import as_text

# Providers' error types and codes. They outrank the status: a spend cap is a 429 too.
_KINDS: dict[ErrorKind, set[str]] = {
    "denied": {
        *("authentication_error", "permission_error", "invalid_api_key", "billing_error"),
        *("insufficient_quota", "credit_balance_exhausted", "organization_usage_limit_exceeded"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
        *("enforced_spend_limit_reached", "contract_spend_limit_reached"),
    },
    "too_long": {"context_length_exceeded", "exceed_context_size_error", "request_too_large"},
    "flagged": {"invalid_prompt", "content_filter", "content_policy_violation"},
    "bad_thinking": {"invalid_encrypted_content"},
    # `tool_use_failed` is a model's malformed call, which a second sample may get right.
    "passing": {"overloaded_error", "rate_limit_error", "rate_limit_exceeded", "tool_use_failed"},
}
_PERMANENT_WORDS = {"invalid_request_error", "not_found_error"}
_STATUSES: dict[int | None, ErrorKind] = {
    401: "denied",
    402: "denied",
    403: "denied",
    408: "passing",
    409: "passing",
    413: "too_long",
    429: "passing",
}
# Where there is no code for these, only the wording tells.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|maximum (context|prompt|model) length|input token count.*exceeds"
    r"|exceed.{0,40}context (window|size|length|limit)|context (window|size|length).{0,20}exceed",
    re.IGNORECASE,
)
_UNPAID = re.compile(r"credit balance|api key not valid|API usage limits", re.IGNORECASE)
_FLAGGED = re.compile(r"(content( filtering| management)?|usage) polic", re.IGNORECASE)
_BAD_THINKING = re.compile(r"signature.{1,6}in.{1,3}thinking|encrypted content", re.IGNORECASE)
_ABOUT_A_FILE = re.compile(r"image|pdf", re.IGNORECASE)


def failure_from(error: Exception, *, has_files: bool = False) -> ModelError:
    """Say what went wrong, in words that follow the model's label. They may still hold the key.

    Args:
        error: What sending the request raised.
        has_files: The request had attachments.
    """
    if isinstance(error, ModelError):
        return error
    if isinstance(error, ReportedError):
        kind, message = _classify(error.error, None, has_files)
        return ModelError(f"failed while replying: {message}", kind)
    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        kind, message = _classify(getattr(error, "body", None), response.status_code, has_files)
        return ModelError(
            f"answered HTTP {response.status_code}: {message or response.reason_phrase}",
            kind,
            retry_after=_retry_after(response.headers),
            may_have_cost=False,
        )
    if failure := _of_connection(error):
        return failure
    return ModelError(f"sent a reply that cannot be read ({type(error).__name__}: {error})")


def _of_connection(error: BaseException | None) -> ModelError | None:
    """By aiohttp's own error, as the SDKs report a dropped connection as one never made."""
    import aiohttp  # It is slow to import, and comes with the first SDK.

    match error:
        case None:
            return None
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return ModelError(f"could not be reached: {error}", may_have_cost=False)
        case TimeoutError():
            return ModelError("went silent for longer than its `idle_timeout`")
        case aiohttp.ClientError():
            return ModelError(f"dropped the connection: {str(error) or type(error).__name__}")
    return _of_connection(error.__cause__)


def _classify(error: Any, status: int | None, has_files: bool) -> tuple[ErrorKind, str]:
    fields = _fields_of(error)
    message = as_text(fields.get("message") or fields.get("detail") or error or "")
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    codes = [fields.get(key) for key in ("type", "code", "status_code")]
    words = {code for code in (*codes, details.get("error_code")) if isinstance(code, str)}
    status = status or next((code for code in codes if isinstance(code, int)), None)
    kind = _kind(words, status, message)
    if kind is None:
        kind = _rejection(words, status, message, has_files) or _by_status(words, status)
    return kind, message


def _kind(words: set[str], status: int | None, message: str) -> ErrorKind | None:
    for kind, known in _KINDS.items():
        if words & known:
            return kind
    if status in _STATUSES:
        return _STATUSES[status]
    if _TOO_LONG.search(message):
        return "too_long"
    return "denied" if _UNPAID.search(message) else None


def _rejection(
    words: set[str], status: int | None, message: str, has_files: bool
) -> Rejection | None:
    if _FLAGGED.search(message):
        return "flagged"
    if _BAD_THINKING.search(message):
        return "bad_thinking"
    # Servers word this in too many ways to list, so any invalid request with a file is suspect.
    # Some report a file as a 404, a 500 or an error in the stream, and those must mention one.
    invalid = status in (400, 415, 422) or (status is None and "invalid_request_error" in words)
    mentioned = _ABOUT_A_FILE.search(" ".join([message, *words]))
    return "bad_file" if has_files and (invalid or mentioned) else None


def _by_status(words: set[str], status: int | None) -> ErrorKind:
    rejected = bool(words & _PERMANENT_WORDS) if status is None else 300 <= status < 500
    return "permanent" if rejected else "passing"


def _fields_of(error: Any) -> dict[str, Any]:
    match error:
        case [first, *_]:
            return _fields_of(first)
        case {"error": inner} if inner:
            return _fields_of(inner)
        case dict():
            return error
    return {"message": error}


def _retry_after(headers: httpx2.Headers) -> float | None:
    value = headers.get("retry-after", "")
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (value, 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", text):
            return float(text) * unit
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None
