"""The examples use only what a user can import."""

import ast
from pathlib import Path

import latchwork
from latchwork import examples


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "latchwork.RELATIVE" if node.level else node.module
            yield from (f"{module}.{each.name}" for each in node.names)


def test_the_examples_import_only_public_names():
    public = {f"latchwork.{name}" for name in latchwork.__all__}
    ours = {
        name
        for path in Path(examples.__file__).parent.rglob("*.py")
        for name in imported_names(path)
        if name.startswith("latchwork") and not name.startswith("latchwork.examples.")
    }

    assert "latchwork.Pending" in ours
    assert ours - public == set()
