"""The one exception that the clients raise, and how an HTTP failure becomes it."""

import httpx2

from latchwork.text import shorten


class ApiError(Exception):
    """The API refused a request, or could not be reached.

    Args:
        status: The HTTP status, or None if there was no response.
        detail: What went wrong, in words. This is also the exception's message.
        run: If a run was refused because its thread is busy, the id of the thread's open run.
    """

    def __init__(self, status: int | None, detail: str, run: str | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.run = run


def is_temporary(error: ApiError) -> bool:
    """Return whether the same request may succeed later, as after an outage.

    Args:
        error: How the request failed.
    """
    return error.status is None or error.status in (408, 429) or error.status >= 500


def unreachable(url: httpx2.URL, error: httpx2.TransportError) -> ApiError:
    """Return the error for a request that got no response.

    Args:
        url: The API's address.
        error: What the HTTP library raised.
    """
    return ApiError(None, f"Cannot reach {url}: {error!r}")


def error_from(response: httpx2.Response) -> ApiError:
    """Return the error for a response that is a failure, or is not what the API would send.

    Args:
        response: The response, whose body has been read.
    """
    if "problem+json" in response.headers.get("content-type", ""):
        problem = response.json()
        return ApiError(response.status_code, problem["detail"], problem.get("run"))
    said = f"{response.status_code} {shorten(response.text, 200)}"
    return ApiError(response.status_code, f"{response.url} answered {said}")
