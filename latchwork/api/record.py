"""Routes for the record: forks, exports and the audit log."""

from typing import Any

from fastapi import APIRouter

from latchwork import gateway, views
from latchwork.agents.budget import Budget
from latchwork.api.backend import Caller, Services
from latchwork.api.parameters import Id
from latchwork.store import forking, queries
from latchwork.store.errors import Invalid

router = APIRouter(tags=["record"])


@router.post("/runs/{id}/fork", status_code=201)
async def fork_run(
    id: Id, caller: Caller, backend: Services, body: forking.Fork | None = None
) -> views.Run:
    """Continue from one of a run's steps, in a new run. It is a dry run unless asked otherwise."""
    forked = await forking.fork(backend.database, caller, id, body or forking.Fork(), pin_model)
    backend.dispatcher.deliver_soon(forked)
    return await queries.run(backend.pool, caller, forked)


def pin_model(name: str, region: str | None, budget: Budget) -> dict[str, Any]:
    """What the name means to this process, if it can keep to the region and the cost ceiling."""
    try:
        model = gateway.resolve(name)
        reachable = model.in_region(region)
    except gateway.ConfigError as error:
        raise Invalid(str(error)) from None
    for each in (reachable, *reachable.fallbacks):
        if budget.cost is not None and gateway.cost_of(each, gateway.Tokens(1, 1)) is None:
            raise Invalid(
                f"The price of {each.label} is unknown, so the fork's cost ceiling could not hold. "
                "Use an alias that has a `price`, or lift the ceiling in `budget`."
            )
    return model.model_dump(mode="json")
