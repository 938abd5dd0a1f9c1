"""Routes about what was sent to models, and what it cost."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Path, Query

from latchwork import views
from latchwork.activities.turn import rebuilding
from latchwork.api.backend import Caller, Services
from latchwork.api.parameters import Id
from latchwork.store import usage
from latchwork.text import clean

router = APIRouter(tags=["models"])

_BY = "Any of agent, model, principal, user, stage, day and metadata.KEY. Repeat it for several."


@router.get("/usage")
async def get_usage(
    caller: Caller,
    backend: Services,
    by: Annotated[list[str] | None, Query(max_length=8, description=_BY)] = None,
    since: date | None = None,
    until: date | None = None,
) -> views.Page[views.Spending]:
    """Tokens and dollars: everyone's for an admin, else the caller's own. Days are UTC's."""
    groups = [clean(name) for given in by or () for name in given.split(",")]
    return views.Page(items=await usage.report(backend.pool, caller, groups, since, until))


@router.get("/runs/{id}/steps/{number}/request")
async def get_request(
    id: Id, number: Annotated[int, Path(ge=1, lt=2**31)], caller: Caller, backend: Services
) -> views.SentRequest:
    """The exact request that a step sent, rebuilt from stored parts and checked by its hash.
    It holds the whole thread, so it is for the run's starter or an admin."""
    return await rebuilding.sent_request(backend.pool, caller, id, number)
