"""Turns an MCP server's result into a tool's result: text, with images and PDFs as attachments."""

import json
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from mcp import types
from pydantic import AfterValidator
from pydantic_core import PydanticCustomError
from referencing.exceptions import Unresolvable

from latchwork.agents.values.parameters import InvalidValue, check_against
from latchwork.attachment import Attachment
from latchwork.mcp.lock import Pin
from latchwork.text import as_text

MAX_ATTACHMENTS = 20

Scrub = Callable[[str], str]
"""Masks the credentials in a text."""


class ErrorResult(Exception):
    """A server's result says that its tool failed. MCP means that text for the model to read.

    Args:
        text: The result's text, with credentials masked.
    """

    __stored_as__ = "ServerError"  # This is its name in runs' records.
    is_for_the_model = True

    def __init__(self, text: str) -> None:
        super().__init__(" ".join(text.split()))  # Only an error's first line is shown.


@dataclass(frozen=True)
class MalformedResult:
    """A result that does not fit the tool's output schema.

    It is returned instead of raised, because the call did happen.
    """

    fault: str
    text: str


def _refuse_malformed(value: Any) -> Any:
    if isinstance(value, MalformedResult):
        raise PydanticCustomError("misfit", "{fault}", {"fault": value.fault})
    return value


McpResult = Annotated[Any, AfterValidator(_refuse_malformed)]
"""The return type of an MCP tool's function.

A `MalformedResult` fails its validation, and so is treated like any tool's invalid result.
"""


def read(result: types.CallToolResult, pin: Pin, scrub: Scrub) -> McpResult:
    """Return a result's text, a list of its text and attachments, or a `MalformedResult`.

    Args:
        result: What the server sent.
        pin: The tool's pin, whose output schema the result must fit.
        scrub: Masks credentials that the server quotes.

    Raises:
        ErrorResult: The server says that the tool failed.
    """
    lines: list[str] = []
    files: list[Attachment] = []
    for part in map(_part, result.content):
        if isinstance(part, str):
            lines.append(part)
        elif len(files) < MAX_ATTACHMENTS:
            files.append(part)
        else:
            lines.append(f"[left out: a result may have {MAX_ATTACHMENTS} attachments]")
    if result.structured_content is not None and not _repeats_content(result):
        lines.append(as_text(result.structured_content))
    text = scrub("\n".join(lines))
    if result.is_error:
        raise ErrorResult(text or "The server reported an error, and gave no reason.")
    if pin.output_schema and (fault := _schema_fault(pin.output_schema, result, scrub)):
        return MalformedResult(fault, text)
    if not files:
        return text
    return [text, *files] if text else [*files]


def _part(block: types.ContentBlock) -> str | Attachment:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            file = _file(block.data, block.mime_type)
            is_text = isinstance(file, Attachment) and file.text
            return f"[left out: {block.mime_type}: it is not an image]" if is_text else file
        case types.ResourceLink():  # A link is described, and never fetched.
            return f"[link: {block.name}, {block.uri}] {block.description or ''}".rstrip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource: {resource.uri}]\n{resource.text}"
    return _file(resource.blob, f"{resource.uri}, {resource.mime_type or 'binary'}")


def _file(encoded: str, kind: str) -> str | Attachment:
    try:
        return Attachment(b64decode(encoded))
    except ValueError as error:
        return f"[left out: {kind}: {error}]"


def _repeats_content(result: types.CallToolResult) -> bool:
    """Return whether the structured content only repeats the content blocks, as it usually does.

    SDKs wrap a plain value as `{"result": value}`, so that counts as a repeat too.
    """
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    parsed = list(map(_parsed, texts))
    blocks = [block.model_dump(by_alias=True, exclude_none=True) for block in result.content]
    forms = [*texts, *parsed, texts, parsed, blocks] if blocks else []
    data = result.structured_content
    is_wrapper = isinstance(data, dict) and len(data) == 1
    return data in forms or (is_wrapper and next(iter(data.values())) in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _schema_fault(schema: dict[str, Any], result: types.CallToolResult, scrub: Scrub) -> str | None:
    if "structured_content" not in result.model_fields_set:
        return "it has no structured content"
    try:
        check_against(schema, result.structured_content)
    except InvalidValue as fault:
        # The error quotes an excerpt of the value, and `scrub` would miss a secret that it cuts in
        # two. So the error is used only if the value holds no secret.
        whole = as_text(result.structured_content)
        return str(fault) if scrub(whole) == whole else "it does not fit its output schema"
    except Unresolvable:
        return "its output schema refers to something that it does not hold"
    return None
