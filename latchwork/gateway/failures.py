"""Turns whatever a failed attempt raised into a `ModelError`, whose kind says what to do next.

Providers describe the same fault in different ways. The evidence is weighed in this order: the
error's type or code, then the HTTP status, and last the wording of the message.
"""

import re
from typing import Any

import httpx2

from latchwork.gateway.exchange import ErrorKind, ModelError, RejectedContent, ReportedError
from latchwork.gateway.retries import parse_retry_after
from latchwork.text import as_text

# These are providers' error types and codes, in order of precedence. They outrank the HTTP status,
# which is ambiguous: both a rate limit and a spending cap come as a 429.
_KINDS: dict[ErrorKind, set[str]] = {
    # These safety systems judge the whole task. Trying again, even with parts of the conversation
    # withheld, would be a search for a way around them.
    "permanent": {"misalignment_policy_violation", "bio_policy", "cyber_policy"},
    "unknown_model": {
        *("model_not_found", "model_decommissioned", "invalid_model", "DeploymentNotFound"),
    },
    "denied": {
        *("authentication_error", "permission_error", "invalid_api_key", "billing_error"),
        *("insufficient_quota", "credit_balance_exhausted", "organization_usage_limit_exceeded"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
        *("enforced_spend_limit_reached", "contract_spend_limit_reached"),
        *("organization_on_hold", "cmek_key_disabled", "cmek_key_network_blocked"),
        *("data_residency_mismatch", "inference_geo_required"),
        *("UNAUTHENTICATED", "PERMISSION_DENIED", "FAILED_PRECONDITION"),
    },
    "too_long": {"context_length_exceeded", "exceed_context_size_error", "request_too_large"},
    "flagged": {
        *("invalid_prompt", "content_filter"),
        *("content_policy_violation", "image_content_policy_violation"),
    },
    "bad_thinking": {"invalid_encrypted_content"},
    # `tool_use_failed` is a model's malformed call, which a second sample may get right.
    "passing": {"overloaded_error", "rate_limit_error", "rate_limit_exceeded", "tool_use_failed"},
}
_MESSAGE_KEYS = ("message", "Message", "detail")
_DENIED_STATUSES = (401, 402, 403)
# Bedrock answers 424 when the model itself fails, and Google 499 when it abandons a request.
_PASSING_STATUSES = (408, 409, 424, 429, 499)
# An error inside a stream has no status. One whose type or code matches this counts as a 400, and
# any other as a 500, so that both forms of an error are classified by the same rules.
_CLIENT_ERROR = re.compile(r"invalid|unsupported|not_found|image|validationException")
# A code that is not listed above but names a policy is never retried either.
_POLICY = re.compile(r"polic|moderation|safety")

# These patterns recognise an error by its message, for servers that give no code.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|maximum (context|prompt|model) length|input token count.*exceeds"
    r"|input token count is .* only supports"
    r"|exceed.{0,40}context (window|size|length|limit)|context (window|size|length).{0,20}exceed",
    re.IGNORECASE,
)
_UNKNOWN_MODEL = re.compile(
    r"^model: \S+$|(no such|unknown|invalid|not a valid) model\b|no endpoints found for"
    r"|model identifier is invalid|reached the end of its life"
    r"|\bmodels?[ /](\S+ )?((is|was|does|has been) )?"
    r"(not found|not exist|decommissioned|deprecated|retired|no longer)",
    re.IGNORECASE,
)
_UNPAID = re.compile(r"credit balance|api key (not valid|expired)|API usage limits", re.IGNORECASE)
_FLAGGED = re.compile(r"(content( filtering| management)?|usage) polic", re.IGNORECASE)
_BAD_THINKING = re.compile(
    r"signature.{1,6}in.{1,3}thinking|encrypted content|thought.signature", re.IGNORECASE
)
_ABOUT_A_FILE = re.compile(r"image|pdf", re.IGNORECASE)
_NOT_ALTERNATING = re.compile(r"roles? must alternate|unexpected role", re.IGNORECASE)

# A message names its wait as in "try again in 1m2.5s" or "retry after 20 seconds".
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|s|m|h)"
_NAMED_WAIT = re.compile(rf"(?:try again|retry) (?:in|after) (?:{_DURATION})+", re.IGNORECASE)
_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


def failure_from(
    error: Exception, *, has_files: bool = False, has_output: bool = False
) -> ModelError:
    """Classify an error, and describe it in words that can follow the model's label.

    The description may still hold the API key, which the caller must hide.

    Args:
        error: What sending the request raised.
        has_files: The request had attachments.
        has_output: The model had begun to generate. An error that the provider reports before that
            costs nothing, whether it comes as a status or inside a stream.
    """
    if isinstance(error, ModelError):
        return error
    if isinstance(error, ReportedError):
        kind, message = _classify(error.args[0], None, has_files)
        problem, wait = f"failed while replying: {message}", _wait_named_in(message)
        return ModelError(problem, kind, retry_after=wait, may_have_cost=has_output)
    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        kind, message = _classify(getattr(error, "body", None), response.status_code, has_files)
        problem = f"answered HTTP {response.status_code}: {message or response.reason_phrase}"
        wait = _retry_after(response.headers) or _wait_named_in(message)
        return ModelError(problem, kind, retry_after=wait, may_have_cost=False)
    if failure := _connection_failure(error):
        return failure
    return ModelError(f"sent a reply that cannot be read ({type(error).__name__}: {error})")


def _connection_failure(error: BaseException | None) -> ModelError | None:
    """Describe the network fault among an error's causes, if there is one.

    This looks for aiohttp's own error, because the SDKs do not tell a dropped connection from one
    that was never made. Only the first can have cost money.
    """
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
    return _connection_failure(error.__cause__)


def _classify(error: Any, status: int | None, has_files: bool) -> tuple[ErrorKind, str]:
    """Return the kind and the message of an error's body. An error in a stream has no `status`."""
    fields = _fields_of(error)
    message = as_text(next(filter(None, map(fields.get, _MESSAGE_KEYS)), error or ""))
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    codes = [fields.get(key) for key in ("type", "code", "status", "status_code", "error_code")]
    words = [str(code) for code in (*codes, details.get("error_code")) if code]
    status = status or _implied_status(words)
    kind = _kind(words, status, message) or _rejected_content(words, status, message, has_files)
    if _NOT_ALTERNATING.search(message):
        message = f'{message.rstrip(".")}. Set `dialect = "alternating"` in the model\'s alias.'
    return kind or ("permanent" if 300 <= status < 500 else "passing"), message


def _implied_status(words: list[str]) -> int:
    if number := next((word for word in words if re.fullmatch(r"[45]\d\d", word)), None):
        return int(number)
    return 400 if any(map(_CLIENT_ERROR.search, words)) else 500


def _kind(words: list[str], status: int, message: str) -> ErrorKind | None:
    # This comes as a rate limit, but the request alone exceeds the limit, so no wait can help.
    if message.lower().startswith("request too large"):
        return "too_long"
    for kind, known in _KINDS.items():
        if known.intersection(words):
            return kind
    if any(map(_POLICY.search, words)):
        return "flagged" if _FLAGGED.search(message) else "permanent"
    if status in _DENIED_STATUSES:
        return "denied"
    if status in _PASSING_STATUSES:
        return "passing"
    if status == 413 or _TOO_LONG.search(message):
        return "too_long"
    if _UNKNOWN_MODEL.search(message):
        return "unknown_model"
    return "denied" if _UNPAID.search(message) else None


def _rejected_content(
    words: list[str], status: int, message: str, has_files: bool
) -> RejectedContent | None:
    if _FLAGGED.search(message):
        return "flagged"
    if _BAD_THINKING.search(message):
        return "bad_thinking"
    # Servers reject a file in too many ways to list, so any invalid request that has a file is
    # blamed on the file. With another status, such as 404 or 500, the error must mention one.
    suspect = status in (400, 415, 422) or _ABOUT_A_FILE.search(" ".join([message, *words]))
    return "bad_file" if has_files and suspect else None


def _fields_of(error: Any) -> dict[str, Any]:
    """Return the object that describes an error, from inside any lists and "error" keys."""
    match error:
        case [first, *_]:
            return _fields_of(first)
        case {"error": inner} if inner:
            return _fields_of(inner)
        case dict():
            return error
    return {"message": error}


def _retry_after(headers: httpx2.Headers) -> float:
    if re.fullmatch(r"\d{1,12}(\.\d+)?", milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) * 0.001
    return parse_retry_after(headers.get("retry-after", ""))


def _wait_named_in(message: str) -> float | None:
    if not (named := _NAMED_WAIT.search(message)):
        return None
    parts = re.findall(_DURATION, named[0].lower())
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
