"""Reads rows as dataclasses, and writes them back through a unit of work.

A unit of work remembers each row as it was loaded. The caller changes the objects, and `flush`
writes all the differences in one statement.
"""

from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from latchwork.store.db.database import Connection, Queryable
from latchwork.store.rows import Row

R = TypeVar("R", bound=Row)


def build(kind: type[R], record: Any, prefix: str = "") -> R:
    """Make a row from a query's record.

    Args:
        kind: The row's class.
        record: A record that has all of its columns. Any others are ignored.
        prefix: What the query put before each column's name.
    """
    return kind(**{name: record[prefix + name] for name in kind.columns()})


def add_parameter(values: list[Any], value: Any) -> str:
    """Append a value to a statement's parameters, and return its placeholder, such as `$3`.

    Args:
        values: The parameters so far.
        value: The new one.
    """
    values.append(value)
    return f"${len(values)}"


async def select(db: Queryable, kind: type[R], where: str, *values: Any) -> list[R]:
    """Return the rows that match a condition. Changes to them are not saved.

    Args:
        db: The database.
        kind: The rows' class.
        where: The SQL that follows `where`, with any `order by` or `limit`.
        *values: The values of `$1`, `$2` and so on.
    """
    records = await db.fetch(f"select * from {kind.table} where {where}", *values)
    return [build(kind, record) for record in records]


async def select_one(db: Queryable, kind: type[R], where: str, *values: Any) -> R | None:
    """Return the first row that `select` finds, or None.

    Args:
        db: The database.
        kind: The row's class.
        where: The SQL that follows `where`, with any `order by` or `limit`.
        *values: The values of `$1`, `$2` and so on.
    """
    return next(iter(await select(db, kind, where, *values)), None)


class UnitOfWork:
    """A set of new and changed rows, which `flush` writes together.

    To change a list or a dict in a row, assign a new one: a change in place is not noticed. Queries
    do not see what has yet to be flushed.

    Args:
        connection: A connection that is in a transaction.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._added: list[Row] = []
        self._loaded: dict[tuple[Any, ...], tuple[Row, dict[str, Any]]] = {}

    def add(self, row: R) -> R:
        """Have a row inserted at the next flush, and return it.

        Args:
            row: The new row.
        """
        self._added.append(row)
        return row

    def track(self, row: R) -> R:
        """Have later changes to a row written at the next flush.

        Args:
            row: A row as it is in the database.

        Returns:
            The object to change. If the unit already tracks this row, it is the earlier object.
        """
        identity = (row.table, *(getattr(row, name) for name in row.primary_key))
        tracked = self._loaded.setdefault(identity, (row, dict(vars(row))))[0]
        assert isinstance(tracked, type(row))
        return tracked

    async def load(self, kind: type[R], where: str, *values: Any) -> list[R]:
        """Select rows, and track each of them.

        Args:
            kind: The rows' class.
            where: The SQL that follows `where`, with any `order by` or `limit`.
            *values: The values of `$1`, `$2` and so on.
        """
        return [self.track(row) for row in await select(self.connection, kind, where, *values)]

    def pending(self, kind: type[R]) -> list[tuple[R, dict[str, Any]]]:
        """Return the tracked and the new rows of one class, whether or not they have changed.

        Args:
            kind: The class.

        Returns:
            Each row with its columns as they were last read or written, which for a new row is
            `{}`.
        """
        loaded = [(row, before) for row, before in self._loaded.values() if isinstance(row, kind)]
        return loaded + [(row, {}) for row in self._added if isinstance(row, kind)]

    async def flush(self) -> None:
        """Write all new rows and changed columns in one statement, which costs one round trip."""
        writes: list[str] = []
        values: list[Any] = []
        parameter = partial(add_parameter, values)
        for row in self._added:
            columns = await self._storable(row, vars(row))
            parameters = ", ".join(map(parameter, columns.values()))
            writes.append(f"insert into {row.table} ({', '.join(columns)}) values ({parameters})")
        for row, before in self._loaded.values():
            if changed := {name: it for name, it in vars(row).items() if it != before[name]}:
                columns = await self._storable(row, changed)
                assignments = ", ".join(f"{name} = {parameter(it)}" for name, it in columns.items())
                key = " and ".join(f"{k} = {parameter(getattr(row, k))}" for k in row.primary_key)
                writes.append(f"update {row.table} set {assignments} where {key}")
                before.update(changed)
        self._added.clear()
        if writes:
            parts = ", ".join(f"write_{n} as ({write})" for n, write in enumerate(writes))
            await self.connection.execute(f"with {parts} select", *values)

    async def masked(self, content: Any) -> Any:
        """Return content as it may be stored. A subclass overrides this to apply redaction.

        Args:
            content: The value of a column that its row lists in `Row.content`.
        """
        return content

    async def _storable(self, row: Row, columns: dict[str, Any]) -> dict[str, Any]:
        return columns | {
            name: await self.masked(columns[name]) for name in row.content if name in columns
        }


async def insert(db: Queryable, *rows: Row) -> None:
    """Insert rows exactly as they are, without masking them or writing to the audit log.

    Args:
        db: The database.
        *rows: The rows, in an order that satisfies their foreign keys.
    """
    for table, group in groupby(rows, key=lambda row: row.table):
        columns = [vars(row) for row in group]
        parameters = ", ".join(f"${number + 1}" for number in range(len(columns[0])))
        sql = f"insert into {table} ({', '.join(columns[0])}) values ({parameters})"
        await db.executemany(sql, [[row[name] for name in columns[0]] for row in columns])
