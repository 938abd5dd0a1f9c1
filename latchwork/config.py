"""Reading the tables of latchwork.toml. A fault names the key and the nearest right one."""

import os
import tomllib
from difflib import get_close_matches
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, TomlConfigSettingsSource

from latchwork.text import suggest

TABLES = ("models", "caps", "webhooks", "oidc")


class ConfigError(ValueError):
    """Something cannot be used as it is configured. The message says how to mend it."""


class _TomlSource(TomlConfigSettingsSource):
    def _read_file(self, file_path: Path | Traversable) -> dict[str, Any]:
        # Windows editors write a byte-order mark, which tomllib takes for a syntax error.
        return tomllib.loads(file_path.read_text(encoding="utf-8-sig"))


def config_path() -> Path:
    if not (named := os.environ.get("LATCHWORK_CONFIG")):
        return Path("latchwork.toml").absolute()
    if not (path := Path(named).expanduser()).is_file():
        raise ConfigError(f"LATCHWORK_CONFIG names {path}, which is not a file.")
    return path


def read_table(name: str, shape: Any, default: Any) -> Any:
    """One top-level table, validated as `shape`."""
    path, adapter = config_path(), TypeAdapter(shape)
    try:
        tables = _TomlSource(BaseSettings, path).toml_data
        # A misspelt table would switch a limit off in silence. Any other is the application's.
        for key in tables.keys() - {*TABLES}:
            if get_close_matches(key.lower(), TABLES):
                raise ConfigError(f"{path}: {key} is not a known table. {suggest(key, TABLES)}")
        return adapter.validate_python(tables.get(name, default))
    except ValidationError as error:
        problem = " ".join(_explain(name, fault, adapter.json_schema()) for fault in error.errors())
    except UnicodeDecodeError:
        problem = "this is not UTF-8 text. Save it as UTF-8."
    except (tomllib.TOMLDecodeError, OSError) as error:
        problem = str(error)
    raise ConfigError(f"{path}: {problem}")


def _explain(table: str, error: ErrorDetails, schema: dict[str, Any]) -> str:
    """One problem, without the value, which may be a key that was pasted in the wrong place."""
    *parents, key = map(str, (table, *error["loc"]))
    where = ".".join([*parents, key])
    match error["type"]:
        case "extra_forbidden":
            return (
                f"{where} is not a known key. {suggest(key, sorted(_keys_at(schema, parents[1:])))}"
            )
        case "missing":
            return f"{where} is missing."
        case "model_type" | "dict_type":
            return f"{where} must be a table."
        case "tuple_type" | "list_type":
            return f"{where} must be a list, in square brackets."
    return f"{where}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."


def _keys_at(root: dict[str, Any], path: list[str]) -> list[str]:
    def resolved(node: Any) -> Any:
        node = node.get("anyOf", [node])[0]
        return root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node

    node = resolved(root)
    for part in path:
        inner = node.get("additionalProperties") or node.get("items", {})
        node = resolved(node.get("properties", {}).get(part, inner))
    return list(node.get("properties", ()))
