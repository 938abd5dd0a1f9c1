"""The parameters that several routes share, and the route class that parses bodies exactly."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Path, Query, Request, Response
from fastapi.routing import APIRoute

from latchwork.decimals import read_json
from latchwork.store.queries.search import RunSearch

_TEXT = r"^[^\x00-\x1f]+$"
_CURSOR = "The `next` of the previous page."

Id = Annotated[str, Path(max_length=200, pattern=_TEXT)]
Filter = Annotated[str | None, Query(max_length=200, pattern=_TEXT)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description=_CURSOR)]
KeyCursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,17}-[!-~]{1,200}$", description=_CURSOR)]
"""The cursor of a list that is sorted by two values, such as a time and an id."""
PageSize = Annotated[int, Query(ge=1, le=1000, description="The most items on one page.")]
StepNumber = Annotated[int, Path(ge=1, lt=2**31)]


class RunQuery(RunSearch):
    """A search for runs, and the page that is wanted."""

    cursor: Cursor = None
    limit: PageSize = 50


class ExactRoute(APIRoute):
    """A route that parses its JSON body without rounding numbers to floats.

    A field of type `ExactJson`, such as a tool's edited arguments, then keeps every digit.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return FastAPI's handler, wrapped so that it parses the body without losing digits."""
        handle = super().get_route_handler()

        async def handle_exactly(request: Request) -> Response:
            return await handle(_ExactRequest(request.scope, request.receive))

        return handle_exactly


class _ExactRequest(Request):
    async def json(self) -> Any:
        return read_json(await self.body())
