"""The `latchwork` command.

A module that declares commands imports anything heavy inside them, so that `--help` is quick.
"""

import gc
import io
import sys

from latchwork.text import clean

# By default, a third of a start goes on scanning what was just imported. Workers come here too.
gc.set_threshold(50_000)


def main() -> None:
    from latchwork.cli.app import app
    from latchwork.cli.errors import reported

    if isinstance(sys.stdout, io.TextIOWrapper):  # As stderr already does, in a narrow locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    with reported():
        app([clean(word) for word in sys.argv[1:]], prog_name="latchwork")
