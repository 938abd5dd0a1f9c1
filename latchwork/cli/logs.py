"""Where `worker` and `serve` log to: lines for a person at a terminal, JSON for anything else."""

import logging
import sys

from latchwork.cli.terminal import show_logs

log = logging.getLogger("latchwork.service")


def show_service_logs() -> None:
    from latchwork.telemetry import JsonFormatter

    if not sys.stderr.isatty():
        handler = logging.StreamHandler()
        handler.setFormatter(JsonFormatter())
        logging.basicConfig(handlers=[handler])
        logging.captureWarnings(True)
    show_logs()  # It adds a handler only where there is none.
    for name in ("latchwork", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.INFO)
