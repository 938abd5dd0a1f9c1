"""The exceptions of users' code and declarations, and the checks of durations and extras.

An extra is a group of libraries that only an opt-in feature needs, and that a plain install leaves
out. A feature calls `require_extra` where it is switched on, which is a declaration, an import or
the start of a process. So a missing library is reported before any run depends on it. To add an
extra, list its packages in pyproject.toml and its modules in `EXTRAS`.
"""

from datetime import timedelta
from importlib.util import find_spec

Duration = float | timedelta
"""A number of seconds, or a timedelta."""


class Refused(Exception):
    """Raise this from a tool or a hook to say that nothing happened, and why.

    The model reads the message, and the run goes on. Of an ordinary exception the model is told
    only the type, and a mutation that raises one counts as possibly having taken effect.
    """

    is_for_the_model = True
    __stored_as__ = "Refused"


class Retry(Exception):
    """Raise this from a tool to say that nothing happened, and that it should be tried again.

    The call is checked again before each try. After 5 tries in all, it fails.

    Args:
        message: What went wrong. The model may read it.
        after: How long to wait before the next try, in seconds or as a timedelta, up to the agent's
            `lifetime`. If it is over an hour, the run is `waiting` meanwhile.
    """

    is_for_the_model = True
    __stored_as__ = "Retry"

    def __init__(self, message: str = "", *, after: Duration = 1) -> None:
        super().__init__(message)
        self.after = max(0.0, after.total_seconds() if isinstance(after, timedelta) else after)


class WrongAnswer(TypeError):
    """A hook or a script returned something that it may not.

    A model may read the message, so the message must never quote the value.
    """

    is_for_the_model = True
    __stored_as__ = "WrongAnswer"


class DeclarationError(ValueError):
    """A tool or an agent cannot work as it is declared. The message says what to change."""


def to_seconds(duration: Duration, what: str) -> float:
    """Return a declared duration in seconds.

    Args:
        duration: The user's value.
        what: Names it in the error, as the start of a sentence.

    Raises:
        DeclarationError: It is not a duration, is not positive, or is absurdly long.
    """
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not 0 < seconds < 1e9:
        raise DeclarationError(
            f"{what} is {duration!r}. Give a positive number of seconds, or a timedelta."
        )
    return seconds


EXTRAS = {
    "azure": ("azure", "azure.identity"),
    "bedrock": ("botocore",),
    "embeddings": ("huggingface_hub", "onnxruntime", "tokenizers"),
    "evals": ("yaml",),
    "langgraph": ("langchain_core", "langgraph"),
    "mcp": ("mcp",),
    "oidc": ("authlib", "jwt", "cryptography"),
    "openai-agents": ("agents",),
    "otel": ("opentelemetry.sdk",),
    "pydantic-ai": ("pydantic_ai",),
    "redaction": ("email_validator", "phonenumbers", "stdnum"),
    "slack": ("slack_sdk",),
    "testing": ("pytest", "pytest_asyncio"),
    "vertex": ("google.auth", "requests"),
}
"""The modules that each extra installs, by the extra's name in pyproject.toml."""


class MissingExtra(DeclarationError):
    """A feature is switched on, and its libraries are not installed."""


def require_extra(extra: str, feature: str) -> None:
    """Check that an extra is installed, without paying for the import of its libraries.

    Args:
        extra: A key of `EXTRAS`.
        feature: What needs it, as the start of a sentence.

    Raises:
        MissingExtra: It is not installed. The message names it and says how to install it.
    """
    if not all(map(find_spec, EXTRAS[extra])):
        raise MissingExtra(
            f"{feature} needs the extra `latchwork[{extra}]`. "
            f'In a clone of Latchwork, run: pip install ".[{extra}]"'
        )
