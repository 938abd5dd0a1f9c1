"""The times that a cron expression names.

A fixed time of day comes exactly once a day: at the end of the gap if daylight saving skips it, and
the first time round if it is repeated. An expression whose minute or hour starts with `*` follows
the real time instead, so an hourly one fires every hour. Both rules are Debian cron's.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from latchwork.store.errors import Invalid

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"


def times_after(cron: str, time_zone: str, after: datetime) -> Iterator[datetime]:
    """Yield an expression's times in order, in UTC.

    Args:
        cron: Five fields, or a shorthand such as `@daily`.
        time_zone: The IANA name of the zone in which it is read.
        after: Only later times are yielded.

    Raises:
        Invalid: The expression or the zone cannot be used.
    """
    *rest, month, weekday = _SHORTHANDS.get(cron, cron).split()
    line = " ".join([*rest, _abbreviated(month, _MONTHS, 3), _abbreviated(weekday, _WEEKDAYS, 2)])
    try:
        times = CronSim(line, after.astimezone(ZoneInfo(time_zone)))
    except CronSimError as error:
        raise Invalid(f"The time `{cron}` never comes. {error}.") from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"There is no time zone {time_zone}.") from None
    times.day_and = True  # A day and a weekday must both match, unlike in Unix cron.
    for time in times:
        # During a repeated hour, the library can name a time of its first round, which has passed.
        if (in_utc := time.astimezone(UTC)) > after:
            yield (after := in_utc)


def _abbreviated(field: str, names: str, shortest: int) -> str:
    """Turn names such as `MONDAY` and `Mo` into the three letters that the library knows."""

    def three_letters(word: re.Match[str]) -> str:
        matches = (name[:3] for name in names.split() if name.startswith(word[0].lower()))
        return next(matches, word[0])

    return re.sub(f"[A-Za-z]{{{shortest},}}", three_letters, field)
