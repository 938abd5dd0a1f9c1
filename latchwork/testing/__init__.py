"""Helpers for testing tools and agents.

`check_tool` and `run_tool` test one tool with no server. A `Harness` runs agents on a real Temporal
and Postgres, and gives each run as a `Trial` and each call of a toolset as a `TrialCall`.
`replay_export` and `replay_histories` check that recorded runs would still go the same way.

To get a harness as the pytest fixture `latchwork`, install the extra `testing` and put
`pytest_plugins = ["latchwork.testing.plugin"]` in conftest.py.
"""

from latchwork.testing.calls import TrialCall
from latchwork.testing.harness import Harness, Trial
from latchwork.testing.replaying import replay_export, replay_histories
from latchwork.testing.tools import Verdict, check_tool, run_tool

__all__ = [
    "Harness",
    "Trial",
    "TrialCall",
    "Verdict",
    "check_tool",
    "replay_export",
    "replay_histories",
    "run_tool",
]
