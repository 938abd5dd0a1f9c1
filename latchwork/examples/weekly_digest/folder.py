"""A folder of notes, and no way out of it. It knows nothing of agents."""

import os
import re
from datetime import date
from itertools import count
from pathlib import Path

_SUFFIXES = (".md", ".markdown", ".txt")
_DIGEST = re.compile(r"digest-\d{4}-W\d\d(-\d+)?\.md")


class NoteError(Exception):
    """The message names the note and the cause."""


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def notes(self) -> list[str]:
        """Their paths within the folder, the most recently changed first."""
        found = [path for path in self.root.rglob("*") if self._is_note(path)]
        found.sort(key=lambda path: (-path.stat().st_mtime, path))
        return [path.relative_to(self.root).as_posix() for path in found]

    def read(self, name: str) -> str:
        path = self.root / name
        # One answer for outside and absent, so that nothing is learnt of what lies outside.
        if not self._is_note(path):
            raise NoteError(f"{name} is not one of the notes in this folder.")
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise NoteError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise NoteError(f"{name} cannot be read: {error.strerror}.") from None

    def next_digest(self) -> Path:
        """A name for this week's digest that nothing has yet."""
        week = f"digest-{date.today():%G-W%V}"
        names = (f"{week}.md" if number == 1 else f"{week}-{number}.md" for number in count(1))
        return next(self.root / name for name in names if not os.path.lexists(self.root / name))

    def add_digest(self, text: str) -> Path:
        path = self.next_digest()
        try:
            file = path.open("x", encoding="utf-8")  # Neither replaces a file nor follows a link.
        except OSError as error:
            raise NoteError(f"{path} cannot be created: {error.strerror}.") from None
        with file:
            file.write(text)
        return path

    def _is_note(self, path: Path) -> bool:
        """Judged by where the path really leads, once `..` and symbolic links are followed."""
        real = Path(os.path.realpath(path))
        return (
            real.is_relative_to(self.root)
            and real.suffix.lower() in _SUFFIXES
            and not any(part.startswith(".") for part in real.relative_to(self.root).parts)
            and not _DIGEST.fullmatch(real.name)
            and os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        )
