"""Whether a browser sent a request from one of this site's own pages."""

from fastapi import Request


def is_same_origin(request: Request) -> bool | None:
    """No page can forge these headers. None if there are none, as from a program."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers leave that one out over plain HTTP.
    origin = headers.get("origin")
    return None if origin is None else origin.partition("://")[2] == headers.get("host")
