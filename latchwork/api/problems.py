"""Turns exceptions into error responses, in the "problem details" format of RFC 9457."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from latchwork.agents.errors import MissingExtra
from latchwork.agents.values.parameters import InvalidValue
from latchwork.store.db.connections import CANNOT_WRITE
from latchwork.store.db.database import UNREACHABLE
from latchwork.store.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    StoreError,
    ThreadBusy,
    Unavailable,
)
from latchwork.text import as_text, clean

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type[Exception], int] = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    ThreadBusy: 409,
    Invalid: 422,
    Unavailable: 503,
    MissingExtra: 503,
}
"""The HTTP status of each error whose message is written for the caller."""
HANDLED = (*STATUSES, HTTPException, RequestValidationError, StoreError, *UNREACHABLE, Exception)
"""The errors to install a handler for.

`Exception` alone would not do: Starlette raises an error again after that handler, for the server
to log, and FastAPI has handlers of its own for two of the others.
"""
log = logging.getLogger(__name__)


class Problem(BaseModel):
    """An error response. `detail` says what is wrong, in a sentence for a person."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    run: str | None = Field(None, description="If a thread is busy, the id of its open run.")


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": text,
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for statuses, text in {
        "4XX": "The request was turned down. `detail` says why.",
        "429": "Too many requests. Nothing was done. Try again after `Retry-After` seconds.",
        "503": "Something that the API needs does not answer. Try again.",
    }.items()
}
"""The error responses that the OpenAPI document lists for every route under `/v1`."""


async def respond(_: Request, error: Exception) -> JSONResponse:
    """Return the response for an error that a REST route raised.

    Args:
        error: The error.
    """
    problem, headers = describe(error)
    return JSONResponse(problem.model_dump(exclude_none=True), problem.status, headers, MEDIA_TYPE)


def describe(error: Exception) -> tuple[Problem, Mapping[str, str]]:
    """Return what a caller is told about an error, and the headers that go with it.

    Args:
        error: Any error. The text of an unexpected one is not revealed.
    """
    headers: Mapping[str, str] = {}
    if status := STATUSES.get(type(error)):
        detail = str(error)
    elif isinstance(error, HTTPException):
        status, detail, headers = error.status_code, as_text(error.detail), error.headers or {}
    elif isinstance(error, RequestValidationError) and isinstance(error.body, bytes):
        status, detail = 422, "Send the body as JSON, with `Content-Type: application/json`."
    elif isinstance(error, RequestValidationError):
        status, detail = 422, str(InvalidValue((it["loc"], it["msg"]) for it in error.errors()))
    elif isinstance(error, (StoreError, *UNREACHABLE)):
        log.warning("The database cannot be used: %r", error)
        state = "cannot write for now" if isinstance(error, CANNOT_WRITE) else "is unreachable"
        status, detail, headers = 503, f"The database {state}. Try again.", {"Retry-After": "1"}
    else:
        status, detail = 500, "The server failed. Its log has the cause."
    run = error.run if isinstance(error, ThreadBusy) else None
    title = HTTPStatus(status).phrase
    return Problem(title=title, status=status, detail=clean(detail), run=run), headers
