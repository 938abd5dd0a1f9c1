"""One latchwork.toml for all the mocks that are open in this process."""

import json
import os
import shutil
import tempfile
from pathlib import Path

VARIABLE = "LATCHWORK_CONFIG"


class AliasFile:
    """Exists, and is named by LATCHWORK_CONFIG, for as long as it holds a table."""

    def __init__(self):
        self._tables = {}
        self._path = None
        self._displaced = None

    def add(self, owner, table):
        if not self._tables:
            self._path = Path(tempfile.mkdtemp(prefix="latchwork-mock-")) / "latchwork.toml"
        if os.environ.get(VARIABLE) != str(self._path):
            self._displaced = os.environ.get(VARIABLE)
            os.environ[VARIABLE] = str(self._path)
        self._tables.setdefault(owner, []).append(table)
        self._write()

    def remove(self, owner):
        if self._tables.pop(owner, None) is None:
            return
        if self._tables:
            self._write()
            return
        shutil.rmtree(self._path.parent)
        if os.environ.get(VARIABLE) == str(self._path):
            del os.environ[VARIABLE]
            os.environ.update({VARIABLE: self._displaced} if self._displaced else {})

    def _write(self):
        # Replaced in one step, as a worker in another process may be reading it.
        draft = self._path.with_suffix(".draft")
        draft.write_text("\n".join(table for tables in self._tables.values() for table in tables))
        draft.replace(self._path)


ALIASES = AliasFile()


def toml_table(name, fields):
    lines = [f"{key} = {_toml(value)}\n" for key, value in fields.items() if value is not None]
    return "".join([f"[models.{name}]\n", *lines])


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)
