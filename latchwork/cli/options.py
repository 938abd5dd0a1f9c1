"""The arguments and options that several commands share, and the parsing of their values."""

import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from latchwork.agents.budget import Budget
from latchwork.cli.errors import CommandError
from latchwork.client import Client
from latchwork.decimals import read_json
from latchwork.text import suggest

App = Annotated[
    str, typer.Argument(metavar="APP", help="The Python file or module that declares your agents.")
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT", help="Text, or JSON if the agent's input is typed. `-` reads stdin."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's id, and do not wait.")]
Untrusted = Annotated[
    bool,
    typer.Option(
        "--untrusted",
        help="Mark the text as a stranger's, so that changes in its thread need a person.",
    ),
]
User = Annotated[str | None, typer.Option(help="The end user on whose behalf the agent acts.")]
Tools = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Offer the model only these tools.")
]
BudgetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--budget",
        metavar="NAME=VALUE",
        help="Limit the run's steps, tool_calls, tokens, cost, seconds or per_tool.TOOL. "
        "The value `none` removes a limit. Repeatable.",
    ),
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port. 0 picks a free one.")]
LimitOption = Annotated[int, typer.Option(min=1, help="List at most this many.")]


def _parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time. Without a zone it is local, like the times that commands print."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter("write a time such as 2026-03-01 or '2026-03-01 14:30'.") from None


Since = Annotated[
    datetime | None,
    typer.Option(
        parser=_parse_time,
        metavar="TIME",
        help="Only from this time on, such as `2026-03-01 14:30`. Without a zone it is local.",
    ),
]
Until = Annotated[
    datetime | None, typer.Option(parser=_parse_time, metavar="TIME", help="Only before this time.")
]


def split_commas(lists: Iterable[str] | None) -> list[str]:
    """Return the values of an option that can be repeated, separated by commas, or both.

    Args:
        lists: What was given for each use of the option, or None if it was not used.
    """
    return [word.strip() for each in lists or () for word in each.split(",") if word.strip()]


def parse_pairs(given: Iterable[str], option: str) -> dict[str, str]:
    """Parse NAME=VALUE pairs.

    Args:
        given: The pairs.
        option: The option's name, for the error message.

    Raises:
        CommandError: A pair has no name or no `=`.
    """
    found = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise CommandError(f"{option} takes NAME=VALUE, not {pair!r}.")
        found[name] = value
    return found


def parse_budget(given: list[str] | None) -> Budget | None:
    """Parse `--budget`, and return None if it was not used.

    Args:
        given: What was given for each use of the option.

    Raises:
        CommandError: A ceiling is unknown, or its value is not valid.
    """
    if not given:
        return None
    stated: dict[str, Any] = {}
    for name, value in parse_pairs(split_commas(given), "--budget").items():
        ceiling, _, tool = name.partition(".")
        if ceiling not in Budget.model_fields or bool(tool) != (ceiling == "per_tool"):
            known = [f"{each}.TOOL" if each == "per_tool" else each for each in Budget.model_fields]
            raise CommandError(f"--budget has no ceiling {name!r}. {suggest(name, known)}")
        if tool:
            stated.setdefault(ceiling, {})[tool] = value
        else:
            stated[ceiling] = None if value.lower() in ("none", "null") else value
    try:
        return Budget(**stated)
    except ValidationError as error:
        fault = error.errors()[0]
        raise CommandError(
            f"--budget {'.'.join(map(str, fault['loc']))}: {fault['msg']}."
        ) from None


def read_text(given: str) -> str:
    """Return an argument's text, reading standard input if the argument is `-`.

    Args:
        given: The argument.

    Raises:
        CommandError: Standard input is not UTF-8.
    """
    if given != "-":
        return given
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError("Standard input is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").removesuffix("\n")


def parse_object(text: str, option: str) -> dict[str, Any]:
    """Parse a JSON object.

    Args:
        text: The JSON.
        option: The option's name, for the error message.

    Raises:
        CommandError: The text is not a JSON object.
    """
    if not isinstance(value := _parse_json(text, option), dict):
        raise CommandError(f'{option} must be a JSON object, such as {{"name": "value"}}.')
    return value


def parse_input(text: str, schema: dict[str, Any], agent: str) -> Any:
    """Parse INPUT as text or as JSON, whichever the agent takes. If it takes both, JSON wins.

    Args:
        text: The INPUT argument.
        schema: The JSON Schema of the agent's input.
        agent: The agent's name, for the error message.

    Raises:
        CommandError: The agent needs JSON, and the text is not JSON.
    """
    if schema.get("type") == "string":
        return text
    try:
        return _parse_json(text, f"Agent {agent!r} takes {describe_schema(schema)}, so INPUT")
    except CommandError:
        if any(choice.get("type") == "string" for choice in schema.get("anyOf", ())):
            return text
        raise


async def input_for(client: Client, agent: str, text: str) -> Any:
    """Parse INPUT for an agent whose schema the API has.

    Args:
        client: The API's client.
        agent: The agent's name. If it is unknown, the text is returned as it is, because the API
            gives the better error when the run is started.
        text: The INPUT argument.
    """
    schemas = {each.name: each.input for each in await client.agents()}
    return parse_input(text, schemas[agent], agent) if agent in schemas else text


def describe_schema(schema: dict[str, Any]) -> str:
    """Describe an agent's input in a few words, such as `text` or `{order, amount}`.

    Args:
        schema: The JSON Schema of the input.
    """
    if fields := schema.get("properties"):
        return f"{{{', '.join(fields)}}}"
    return "text" if schema.get("type") == "string" else str(schema.get("type", "JSON"))


def _parse_json(text: str, what: str) -> Any:
    try:
        return read_json(text)
    except ValueError as error:
        raise CommandError(f"{what} must be JSON: {error}.") from None
