"""A program that reads a TIFF from its input, and prints its pages as a JSON list, in base64.

If it cannot, it prints the reason as a JSON string. A small TIFF can fill the memory or keep a
decoder busy, so `tiff.py` runs this in a process of its own, under limits. It imports nothing of
Latchwork's, to start quickly.
"""

import json
import resource
import sys
import time
from base64 import b64encode
from contextlib import suppress
from io import BytesIO

from PIL import Image, ImageSequence

MAX_PAGES = 20
LONGEST_SIDE = 2000
"""Pages are scaled down to this many pixels, since providers refuse or shrink larger ones."""
CPU_SECONDS = 20
MEMORY_BYTES = 1024 * 1024 * 1024


def _pages(data: bytes) -> list[str] | str:
    tiff = Image.open(BytesIO(data), formats=["TIFF"])
    if (count := getattr(tiff, "n_frames", 1)) > MAX_PAGES:
        return f"it has {count} pages, and the most is {MAX_PAGES}. Send a PDF instead"
    return [b64encode(_encoded(page)).decode() for page in ImageSequence.Iterator(tiff)]


def _encoded(page: Image.Image) -> bytes:
    """Return a page as a PNG if it is black and white, and otherwise as a JPEG."""
    is_bilevel = page.mode == "1"
    across, down = (float(each) for each in page.info.get("dpi", (1, 1)))
    if page.mode.startswith(("I", "F")):  # Converting these to 8 bits would clip, and not scale.
        page = page.convert("F")
        brightest = max(page.getextrema()[1], 1)
        page = page.point(lambda level: level * (255 / brightest))  # type: ignore[operator]
    if page.has_transparency_data:
        page = Image.alpha_composite(Image.new("RGBA", page.size, "white"), page.convert("RGBA"))
    page = page.convert("L" if page.mode in ("1", "L", "F") else "RGB")
    # A fax has fewer dots down the page than across it, and would look squashed.
    height = page.height * (across / down if across > 0 and down > 0 else 1)
    scale = min(1, LONGEST_SIDE / max(page.width, height))
    page = page.resize((max(1, round(page.width * scale)), max(1, round(height * scale))))
    written = BytesIO()
    page.save(written, "PNG" if is_bilevel else "JPEG", quality=85)
    return written.getvalue()


def _main() -> None:
    seconds = int(time.process_time()) + CPU_SECONDS
    for limit, most in ((resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, MEMORY_BYTES)):
        with suppress(ValueError, OSError):  # A lower limit is in force, or macOS refuses this one.
            resource.setrlimit(limit, (most, most))
    pages: list[str] | str = "it is damaged, or has too many pixels"
    with suppress(Exception):
        pages = _pages(sys.stdin.buffer.read())
    print(json.dumps(pages))


if __name__ == "__main__":
    _main()
