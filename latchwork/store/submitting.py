"""What the workflow that serves other workflows asks of a worker."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Submit:
    __stored_as__ = "Submit"

    principal: str
    request: dict[str, Any]
    """The body of `POST /v1/runs`."""


@dataclass(frozen=True)
class Fetch:
    __stored_as__ = "Fetch"

    run: str
