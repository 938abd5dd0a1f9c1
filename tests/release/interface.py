"""Lists what Latchwork declares: its commands' options, its routes' fields and its settings.

This is quick, and reaches options and fields that no tour uses. The tours show that they work.
"""

import io
import os
import re
import sys
from contextlib import redirect_stdout, suppress
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

from pydantic import ValidationError

import latchwork

_ROOT = Path(latchwork.__file__).parents[1]
_OPTIONS = re.compile(r"^│[ *]+((?:--?[a-z][\w-]*[ ,]+)+)", re.MULTILINE)
_COMMANDS = re.compile(r"^│ ([a-z][\w-]*) ", re.MULTILINE)
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def commands(words=("latchwork",)):
    """The options of a command and of all those under it, as `--help` shows them."""
    shown = _help(words)
    options = re.findall(r"[\w-]+", " ".join(_OPTIONS.findall(shown)))
    found = {f"command {' '.join(words)}": dict.fromkeys(options, "offered")}
    if "COMMAND [ARGS]" in shown:
        for name in _COMMANDS.findall(shown):
            found |= commands((*words, name))
    return found


def routes():
    """Each route's parameters, body and answers, as the API's own description gives them."""
    document = latchwork.create_app(latchwork.Settings()).openapi()
    return {
        f"route {method.upper()} {path}": _route(operation, document["components"]["schemas"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def settings(variables):
    """Whether each of these variables is read, and its default if it is one of the `Settings`."""
    files = [*(_ROOT / "latchwork").rglob("*.py"), _ROOT / "docker-compose.yml"]
    mentioned = set(re.findall(r"LATCHWORK_[A-Z_]+", "".join(path.read_text() for path in files)))
    defaults, found = _settings_with({}), {}
    for variable in variables:
        field = _field_set_by(variable, defaults)
        facts = {"is read": bool(field) or variable in mentioned}
        if field:
            facts["default"] = defaults[field]
        found[f"setting {variable}"] = facts
    return found


def _help(words):
    [script] = entry_points(group="console_scripts", name="latchwork")
    with (
        patch.object(sys, "argv", [*words, "--help"]),
        patch.dict(os.environ, COLUMNS="200"),
        redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output,
        suppress(SystemExit),
    ):
        script.load()()
    output.seek(0)
    return _COLOURS.sub("", output.read())


def _route(operation, schemas):
    """A request may come to accept more, so each type that it takes is a fact of its own."""
    facts = {}
    inputs = [
        (f"{each['in']} {each['name']}", each["schema"], each["required"])
        for each in operation.get("parameters", ())
    ]
    if body := operation.get("requestBody"):
        inputs.append(("body", body["content"]["application/json"]["schema"], body.get("required")))
    for name, schema, required in inputs:
        for path, kind, optional in _walk(schema, schemas, name, not required):
            facts[f"takes {path}: {kind}"] = True
            facts |= {f"may omit {path}": True} if optional else {}
    for status, response in operation["responses"].items():
        facts[f"answers {status}"] = True
        # Every error has the same shape, so one status stands for all.
        if status.startswith("2") or status == "4XX":
            for content in response.get("content", {}).values():
                for path, kind, _ in _walk(content.get("schema", {}), schemas, status, False):
                    facts[f"gives {path}: {kind}"] = True
    return facts


def _walk(schema, schemas, path, optional, within=()):
    """Yield each path in a schema, with a type or value that it can have and if it is optional."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in within:
            yield from _walk(schemas[name], schemas, path, optional, (*within, name))
        return
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        for form in forms:
            yield from _walk(form, schemas, path, optional, within)
        return
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    for kind in map(repr, values) if values else [schema.get("type", "any")]:
        if kind != "null":
            yield path, kind, optional
    # The AG-UI protocol's own package decides the shapes of its messages.
    if "threadId" in (properties := schema.get("properties", {})):
        return
    for name, inner in properties.items():
        absent = name not in schema.get("required", ())
        yield from _walk(inner, schemas, f"{path}.{name}", absent, within)
    contents = {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    for mark in (mark for mark, inner in contents.items() if inner and inner is not True):
        yield from _walk(contents[mark], schemas, path + mark, False, within)


def _settings_with(variables):
    with patch.dict(os.environ, {"HOME": "/HOME"} | variables, clear=True):
        return latchwork.Settings().model_dump(mode="json")


def _field_set_by(variable, defaults):
    for sample in ("77", "false"):
        with suppress(ValidationError):
            for field, value in _settings_with({variable: sample}).items():
                if value != defaults[field]:
                    return field
    return None
