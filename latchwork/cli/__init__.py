"""The `latchwork` command.

A module that declares commands imports anything heavy inside them, so that `--help` is quick.
"""


def main() -> None:
    from latchwork.cli.app import app
    from latchwork.cli.errors import reported

    with reported():
        app(prog_name="latchwork")
