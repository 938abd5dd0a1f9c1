"""Helpers for testing tools and agents. The pytest fixtures are in `latchwork.testing.plugin`."""

from latchwork.testing.exports import replay_export
from latchwork.testing.harness import Harness, Trial
from latchwork.testing.histories import replay_histories
from latchwork.testing.tools import Verdict, check_tool, run_tool

__all__ = [
    "Harness",
    "Trial",
    "Verdict",
    "check_tool",
    "replay_export",
    "replay_histories",
    "run_tool",
]
