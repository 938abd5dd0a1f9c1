"""Decides which model takes the next attempt after a failure, and how long to wait before it.

The only state is the number of failures in a row. The main model gets one attempt and its
`retries`, and then each fallback does. The caller stores the number and does the waiting.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from latchwork.gateway.exchange import ModelError
from latchwork.gateway.model import Model

_MOST_DOUBLINGS = 30
_LONGEST_WAIT = 1e12  # A header can hold a number that would be infinite as a float.


def model_for(model: Model, failures: int) -> Model | None:
    """Return the model for the next attempt, or None if every model has used up its attempts.

    Args:
        model: The main model, with its fallbacks.
        failures: The number of failures in a row so far.
    """
    return _next_attempt(model, failures)[0]


def failures_after(model: Model, failures: int, error: ModelError) -> int:
    """Return the count of failures in a row, once one more attempt has failed.

    A model that its provider does not know, or that the tenant has no account for, loses
    all its retries at once.

    Args:
        model: The main model, with its fallbacks.
        failures: The count before that attempt.
        error: How it failed.
    """
    candidate, own_failures = _next_attempt(model, failures)
    if candidate and error.kind in ("unknown_model", "no_account"):
        failures += candidate.retries - own_failures
    return failures + 1


def delay_after(model: Model, failures: int, error: ModelError) -> float:
    """Return the seconds to wait before the next attempt.

    The wait doubles with each failure of one model. The provider can ask for more, up to the
    model's `max_retry_delay`.

    Args:
        model: The main model, with its fallbacks.
        failures: The number of failures in a row, including the last.
        error: The last failure.
    """
    candidate, own_failures = _next_attempt(model, failures)
    if candidate is None or own_failures == 0:
        return 0.0  # A fallback need not wait out another provider's trouble.
    backoff = candidate.retry_delay * 2.0 ** min(own_failures - 1, _MOST_DOUBLINGS)
    return min(max(backoff, error.retry_after or 0.0), candidate.max_retry_delay)


def parse_retry_after(header: str) -> float:
    """Return the seconds that an HTTP `Retry-After` header asks a client to wait.

    Args:
        header: A number of seconds, or an HTTP date. A past date or any other text gives 0.
    """
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return min(float(header), _LONGEST_WAIT)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        # HTTP's dates are in UTC, although one of its three forms does not say so.
        wait = date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)
        return max(wait.total_seconds(), 0)
    return 0


def _next_attempt(model: Model, failures: int) -> tuple[Model | None, int]:
    """Return the model for the next attempt, and how many of the failures were its own."""
    for candidate in (model, *model.fallbacks):
        if failures <= candidate.retries:
            return candidate, failures
        failures -= candidate.retries + 1
    return None, 0
