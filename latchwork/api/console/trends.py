"""The page that charts spending and incidents by day."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response

from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes.parameters import KeyCursor
from latchwork.store.db import clock
from latchwork.store.queries import audiences, console_queries, listings, usage

router = APIRouter()

INCIDENTS_PER_PAGE = 25


@dataclass(frozen=True)
class Chart:
    """A bar chart with one bar for each day."""

    bars: dict[date, float]
    top: float
    """The top of the scale: a round number that no bar exceeds, and whose half is round too."""

    @classmethod
    def of(cls, days: Sequence[date], values: Mapping[date, float], min_top: float) -> "Chart":
        """Build a chart.

        Args:
            days: The days to show.
            values: The value of each day. A day that is missing has 0.
            min_top: The lowest top of the scale, so that an empty chart still has one.
        """
        highest = max([min_top, *values.values()])
        unit = 10 ** math.floor(math.log10(highest))
        top = next(unit * times for times in (1, 2, 4, 6, 8, 10) if unit * times >= highest)
        return cls({day: values.get(day, 0) for day in days}, top)

    @property
    def total(self) -> float:
        """The sum of all the bars."""
        return sum(self.bars.values())


@router.get("/trends")
async def show_trends(
    visit: CurrentVisit, days: Annotated[int, Query(ge=2, le=366)] = 30, cursor: KeyCursor = None
) -> Response:
    """Show the spending and the incidents of the last `days` days."""
    pool, viewer = visit.pool, visit.viewer
    today = (await clock.now(pool)).date()
    period = [today - timedelta(days=ago) for ago in reversed(range(days))]
    spend, by_agent = None, []
    if viewer.can("run"):
        by_day = await usage.report(pool, viewer, ["day"], period[0])
        costs = {date.fromisoformat(str(row.group["day"])): float(row.known_cost) for row in by_day}
        spend = Chart.of(period, costs, min_top=0.02)
        by_agent = await usage.report(pool, viewer, ["agent"], period[0])
    incidents = await audiences.incidents_by_day(pool, viewer, period[0])
    since = datetime.combine(period[0], time(), UTC)
    page = await listings.incidents(pool, viewer, cursor, INCIDENTS_PER_PAGE, since)
    return await visit.page(
        "trends.html",
        days=days,
        spend=spend,
        by_agent=sorted(by_agent, key=lambda row: -row.known_cost),
        incidents=Chart.of(period, incidents, min_top=2),
        page=page,
        cursor=cursor,
        labels=await console_queries.labels(pool, viewer, [each.run for each in page.items]),
    )
