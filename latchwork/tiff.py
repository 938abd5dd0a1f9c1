"""Turns a TIFF into one image for each page, since no provider accepts TIFF.

This is done once, when the file arrives, and only the pages are stored. `tiff_reader.py` does the
decoding, in a child process.
"""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from latchwork.attachment import Attachment

_READER = Path(__file__).with_name("tiff_reader.py")


async def with_tiffs_as_pages(files: Iterable[Attachment]) -> list[Attachment]:
    """Return files in the same order, with each TIFF replaced by its pages.

    Args:
        files: Attachments of any kind.

    Raises:
        ValueError: A TIFF is damaged, or has too many pages or pixels.
    """
    converted = []
    for file in files:
        converted += await _convert(file) if file.media_type == "image/tiff" else [file]
    return converted


async def _convert(tiff: Attachment) -> list[Attachment]:
    reader = await asyncio.create_subprocess_exec(
        sys.executable, "-P", _READER, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        printed, _ = await reader.communicate(tiff.data)
    finally:
        with suppress(ProcessLookupError):
            reader.kill()
        status = await reader.wait()
    if status > 0:
        raise RuntimeError(f"{_READER} exited with status {status}. Is Pillow installed?")
    name = tiff.name or "a TIFF"
    # A negative status means that a limit killed the reader.
    pages = "it is too costly to read" if status else json.loads(printed)
    if isinstance(pages, str):
        raise ValueError(f"{name} cannot be attached: {pages}")
    return [
        Attachment(b64decode(page), f"{name}, page {number} of {len(pages)}")
        for number, page in enumerate(pages, 1)
    ]
