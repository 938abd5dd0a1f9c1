"""A model's text while it is generated. It is wiped when its step, which has all of it, comes."""

from typing import Self

from rich.console import Console
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from latchwork.cli.terminal import err, plain

_MARGIN = 13  # Under a step's text.
_KEPT_CHARACTERS = 8000


class Draft:
    """Only a terminal can take text back, so a pipe gets the steps alone."""

    def __init__(self, console: Console = err) -> None:
        self._console = console
        self._text = ""
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.wipe()

    def add(self, text: str) -> None:
        console = self._console
        if not console.is_interactive:
            return
        self._text = (self._text + text)[-_KEPT_CHARACTERS:]
        if self._live is None:
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        # What scrolled off the screen could not be wiped, so only the end is shown.
        width, height = max(console.width - _MARGIN, 10), max(console.height - 2, 1)
        lines = plain(self._text.replace("\r\n", "\n")).wrap(console, width, overflow="fold")
        shown = Padding(Text("\n").join(lines[-height:]), (0, 0, 0, _MARGIN), expand=False)
        self._live.update(shown, refresh=True)

    def wipe(self) -> None:
        if self._live:
            self._live.stop()
        self._text, self._live = "", None
