"""The `latchwork` command.

A module that declares commands imports anything heavy inside them, so that `--help` is quick.
"""

import sys

from latchwork.text import clean


def main() -> None:
    from latchwork.cli.app import app
    from latchwork.cli.errors import reported

    with reported():
        app([clean(word) for word in sys.argv[1:]], prog_name="latchwork")
