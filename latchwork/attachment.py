"""Images, PDFs and text files, as input and as tool results."""

import hashlib
import json
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import with_config

MAX_BYTES = 5 * 1024 * 1024

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "image/tiff": rb"II[*+]\x00|MM\x00[*+]",
    "application/pdf": rb".{0,1024}?%PDF-",
}
# A file with any control character other than white space, Ctrl-Z or an escape is not text.
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]{1,100}?encoding\s*=\s*["']([\w.-]+)""")


# JSON Schemas show this in place of the class's docstring. A model may read it there, so a change
# would alter existing agents' requests.
_IN_SCHEMAS = "A PNG, JPEG, GIF or WebP image, or a PDF. In JSON, `data` is base64."


@with_config(
    ser_json_bytes="base64", val_json_bytes="base64", json_schema_extra={"description": _IN_SCHEMAS}
)
@dataclass(frozen=True)
class Attachment:
    """A PNG, JPEG, GIF, WebP or TIFF image, a PDF, or text such as CSV or XML, for the model.

    Start a run with `attachments`, or return one from a tool, alone or in a list beside text.
    Text is converted to UTF-8 at once. A TIFF is stored and sent as one image for each page.

    Args:
        data: The file's content, of up to 5 MiB. In JSON it is base64.
        name: The file's name.

    Raises:
        ValueError: The content is too large, or is not in one of those formats.

    Example:
        ```python
        from latchwork import Attachment, tool

        @tool.read
        def invoice(order: str) -> Attachment:
            "Fetch an order's invoice."
            return Attachment(b"%PDF-1.7 ...", f"invoice-{order}.pdf")

        assert invoice("7").media_type == "application/pdf"
        ```
    """

    __stored_as__ = "latchwork.attachment:Attachment"

    data: bytes
    name: str = ""

    def __post_init__(self) -> None:
        if len(self.data) > MAX_BYTES:
            raise ValueError(f"{self.name or 'an attachment'} is larger than {MAX_BYTES:,} bytes")
        if self.media_type != "text/plain":
            return
        if (text := _decode(self.data)) is None or _CONTROL.search(text):
            raise ValueError(
                f"{self.name or 'an attachment'} is not a PNG, JPEG, GIF, WebP, TIFF or PDF, or "
                "text in UTF-8, UTF-16 or UTF-32. If it is text, save it as UTF-8, which Excel "
                "calls CSV UTF-8"
            )
        # The file is decoded only once, so that every later reader gets the same text.
        object.__setattr__(self, "data", re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").encode())
        if not 0 < len(self.data) <= MAX_BYTES:
            raise ValueError(f"{self.name or 'an attachment'} is empty, or too large in UTF-8")

    @classmethod
    def from_path(cls, path: Path | str) -> "Attachment":
        """Read a file, and return it as an attachment with the file's name.

        Args:
            path: The file's path.
        """
        return cls(Path(path).read_bytes(), Path(path).name)

    def __repr__(self) -> str:
        return f"[attached: {self.name or 'a file'}, {self.media_type}, sha256 {self.sha256[:8]}]"

    @cached_property
    def sha256(self) -> str:
        """The digest of `data`, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def media_type(self) -> str:
        """The media type, read from the content, since providers refuse a wrongly labelled file.

        All text is `text/plain`, so that no browser runs a script in a stranger's XML or HTML.
        """
        for media_type, signature in _SIGNATURES.items():
            if re.match(signature, self.data, re.DOTALL):
                return media_type
        return "text/plain"

    @property
    def text(self) -> str | None:
        """A text file's content, or None for an image or a PDF."""
        return self.data.decode() if self.media_type == "text/plain" else None

    @cached_property
    def base64(self) -> str:
        """`data` in base64."""
        return b64encode(self.data).decode()

    @property
    def url(self) -> str:
        """The file as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"

    @property
    def is_image(self) -> bool:
        """Whether it is an image, as opposed to a PDF or text."""
        return self.media_type.startswith("image/")


def _decode(data: bytes) -> str | None:
    """Return the text in a file, or None unless it is Unicode, or XML that names its encoding.

    No code page is guessed, since a wrong guess would silently change names and currency signs.
    """
    with suppress(UnicodeError):
        return data.decode(json.detect_encoding(data))
    if declared := _XML_ENCODING.match(data):
        with suppress(UnicodeError, LookupError):
            text = data.decode(declared[1].decode())
            # These controls come from a wrong label, as when Windows-1252's euro is called Latin-1.
            return None if re.search(r"[\x80-\x9f]", text) else text
    return None
