"""Replays a release's exports, and reports the verdicts as facts."""

import json
import re

from latchwork import Agent, Pipeline


def agents_of(release):
    """The agents of the release's scenario, declared with the Latchwork that is imported."""
    return [
        value
        for value in vars(release.program("app")).values()
        if isinstance(value, Agent | Pipeline)
    ]


async def verdict(replay_export, path, *agents):
    """Return "identical", or the step at which the replay differs. The details are printed."""
    try:
        await replay_export(path, *agents)
    except AssertionError as difference:
        print(difference)
        return re.search(r"differs at step \d+", str(difference))[0]
    return "identical"


def write_export(export, folder):
    """Write an export to a file in this folder, as `replay_export` takes it."""
    (path := folder / "export.json").write_text(json.dumps(export))
    return path
