"""Images and PDFs, as input and as tool results."""

import hashlib
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import ConfigDict, with_config

MAX_BYTES = 5 * 1024 * 1024

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb".{0,1024}?%PDF-",
}


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True)
class Attachment:
    """A PNG, JPEG, GIF or WebP image, or a PDF. In JSON, `data` is base64."""

    __stored_as__ = "latchwork.attachment:Attachment"

    data: bytes
    name: str = ""

    def __post_init__(self) -> None:
        if len(self.data) > MAX_BYTES:
            raise ValueError(f"{self.name or 'an attachment'} is larger than {MAX_BYTES:,} bytes")
        if not self.media_type:
            raise ValueError(f"{self.name or 'an attachment'} is not a PNG, JPEG, GIF, WebP or PDF")

    @classmethod
    def from_path(cls, path: Path | str) -> "Attachment":
        return cls(Path(path).read_bytes(), Path(path).name)

    def __repr__(self) -> str:
        return f"[attached: {self.name or 'a file'}, {self.media_type}, sha256 {self.sha256[:8]}]"

    @cached_property
    def sha256(self) -> str:
        """The digest of `data`, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def media_type(self) -> str:
        """By its content, since providers refuse a file whose declared type is wrong."""
        matching = (
            kind for kind, start in _SIGNATURES.items() if re.match(start, self.data, re.DOTALL)
        )
        return next(matching, "")

    @cached_property
    def base64(self) -> str:
        return b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")
