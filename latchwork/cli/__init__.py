"""The `latchwork` command.

Most commands are thin clients of the REST API. A few work on the database directly, and a few
start servers and workers. APP, in their arguments, is the Python file or module that declares a
user's agents.

Start with `app`, which lists every command.

| module | job |
|---|---|
| `commands/` | Declares the commands. Their docstrings are the text of `--help`. |
| `render/` | Shows runs and approvals, and asks the person at the terminal to decide. |
| `hosting/` | Loads APP, and runs the API, workers and the local stack. |
| `demo/` | Runs `latchwork demo`. |
| `connections` | Finds the API or the database that a command should use. |
| `options` | Declares and parses the options that commands share. |
| `terminal` | Prints safely, whoever wrote the text. |
| `errors`, `stopping` | Turn expected errors and signals into a clean exit. |

Every command's module is imported on every start, even for `--help`. So anything that loads
Temporal, FastAPI, asyncpg or a provider's SDK is imported inside the function that needs it.
"""

import gc
import io
import sys

from latchwork.text import clean

# With the default threshold, the garbage collector spends a third of the start-up time scanning
# newly imported objects. This is set on import so that child workers, which skip `main`, get it.
gc.set_threshold(50_000)


def main() -> None:
    """Run the command that the process's arguments name."""
    from latchwork.cli.app import command_line
    from latchwork.cli.errors import reported

    # Escape the characters that the locale cannot encode, as stderr does, instead of failing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with reported():
        command_line()([clean(word) for word in sys.argv[1:]], prog_name="latchwork")
