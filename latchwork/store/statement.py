"""Many writes as one statement, which happen only if one row, the anchor, can be updated."""

from collections.abc import Sequence
from typing import Any

from latchwork.store.rows import Row


class Statement:
    def __init__(self, anchor: Row | None) -> None:
        self.values: list[Any] = []
        self._anchor = anchor
        self._anchor_settings = ""
        self._writes: list[str] = []

    def insert(self, row: Row, columns: dict[str, Any]) -> None:
        names, marks = ", ".join(columns), ", ".join(map(self.mark, columns.values()))
        self._writes.append(f"insert into {row.table} ({names}) select {marks} from anchor")

    def update(self, row: Row, changed: dict[str, Any]) -> None:
        settings = ", ".join(f"{name} = {self.mark(value)}" for name, value in changed.items())
        if row is self._anchor:
            self._anchor_settings = settings
        else:
            self._writes.append(
                f"update {row.table} set {settings} from anchor where {self._key(row)}"
            )

    def mark(self, value: Any) -> str:
        self.values.append(value)
        return f"${len(self.values)}"

    def sql(self, only_if: Sequence[str] = (), returning: str = "true") -> str:
        """Both arguments are expressions on the anchor. Call it once, and then read `values`."""
        anchor = "select true"
        if row := self._anchor:
            settings = self._anchor_settings or "{0} = {0}".format(*row.primary_key)
            where = " and ".join([self._key(row), *only_if])
            anchor = f"update {row.table} set {settings} where {where} returning {returning}"
        writes = "".join(f", write_{n} as ({write})" for n, write in enumerate(self._writes))
        return f"with anchor as ({anchor}){writes} select * from anchor"

    def _key(self, row: Row) -> str:
        return " and ".join(f"{name} = {self.mark(getattr(row, name))}" for name in row.primary_key)
