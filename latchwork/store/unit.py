"""A unit of work: rows are changed as plain objects, and written together at the end."""

from typing import Any, TypeVar

from latchwork.store.database import Connection, Queryable
from latchwork.store.rows import Row
from latchwork.store.statement import Statement

R = TypeVar("R", bound=Row)


def build(kind: type[R], record: Any, prefix: str = "") -> R:
    return kind(**{name: record[prefix + name] for name in kind.__annotations__})


async def select(db: Queryable, kind: type[R], where: str, *values: Any) -> list[R]:
    records = await db.fetch(f"select * from {kind.table} where {where}", *values)
    return [build(kind, record) for record in records]


class Unit:
    """To change a list or a dict in a row, assign a new one. Queries do not see unwritten rows."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.anchor: Row | None = None
        """A loaded row that gets a new version whenever anything is written."""
        self._added: list[Row] = []
        self._loaded: dict[tuple[Any, ...], tuple[Row, dict[str, Any]]] = {}

    def add(self, row: R) -> R:
        self._added.append(row)
        return row

    def track(self, row: R) -> R:
        """The one object that stands for this row in this unit."""
        identity = (row.table, *(getattr(row, name) for name in row.primary_key))
        tracked = self._loaded.setdefault(identity, (row, dict(vars(row))))[0]
        assert isinstance(tracked, type(row))
        return tracked

    async def load(self, kind: type[R], where: str, *values: Any) -> list[R]:
        return [self.track(row) for row in await select(self.connection, kind, where, *values)]

    def pending(self, kind: type[R]) -> list[tuple[R, dict[str, Any]]]:
        """The rows in hand, each with its columns as last written. A new row has none."""
        loaded = [(row, before) for row, before in self._loaded.values() if isinstance(row, kind)]
        return loaded + [(row, {}) for row in self._added if isinstance(row, kind)]

    async def flush(self) -> None:
        """Write everything in one statement, which costs one round trip."""
        statement = Statement(self.anchor)
        for row in self._added:
            statement.insert(row, await self._storable(row, vars(row)))
        for row, before in self._loaded.values():
            changed = {name: value for name, value in vars(row).items() if value != before[name]}
            if changed:
                statement.update(row, await self._storable(row, changed))
                before.update(changed)
        self._added.clear()
        await self._execute(statement)

    async def masked(self, content: Any) -> Any:
        """The one way by which users' and models' words reach a table."""
        return content

    async def _execute(self, statement: Statement) -> None:
        if statement.values:
            await self.connection.execute(statement.sql(), *statement.values)

    async def _storable(self, row: Row, columns: dict[str, Any]) -> dict[str, Any]:
        return columns | {
            name: await self.masked(columns[name]) for name in row.content if name in columns
        }
