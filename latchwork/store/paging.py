"""Cuts a query's records into the API's pages, and reads and writes their cursors."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from latchwork import views

T = TypeVar("T")
EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def cursor_of(moment: datetime, id: str) -> str:
    """Return the cursor that follows an item, in a list that is ordered by time and then by id.

    Args:
        moment: The item's time.
        id: Its id.
    """
    return f"{(moment - EPOCH) // _MICROSECOND}-{id}"


def key_of(cursor: str | None) -> tuple[datetime | None, str | None]:
    """Return the time and the id from which `cursor_of` made a cursor.

    Args:
        cursor: The cursor, or None for the first page, which gives (None, None).
    """
    if cursor is None:
        return None, None
    microseconds, id = split_cursor(cursor)
    return EPOCH + microseconds * _MICROSECOND, id


def page_of(
    records: Sequence[Any],
    limit: int,
    view: Callable[[Any], T],
    cursor: Callable[[Any], str] = lambda record: str(record["number"]),
) -> views.Page[T]:
    """Make a page from the records that a query found.

    Args:
        records: Up to `limit` + 1 records. The extra one shows that there is a next page.
        limit: The size of a page.
        view: Turns a record into an item.
        cursor: Returns the cursor that follows a record.
    """
    after = cursor(records[limit - 1]) if len(records) > limit else None
    return views.Page(items=[view(record) for record in records[:limit]], next=after)


def split_cursor(cursor: str) -> tuple[int, str]:
    """Return the number and the text of a cursor that has both.

    Args:
        cursor: The cursor.
    """
    number, _, rest = cursor.partition("-")
    return int(number), rest
