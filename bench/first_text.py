"""The `first_text` scenario: how long a reply's first text takes from the provider to a client."""

import re
import statistics
import time
from typing import Any

from bench import agents
from bench.comparison import Job, verify
from bench.rig import Deployment, InvalidMeasurement, Rig, deploy

REPLY_SECONDS = 0.5


async def first_text(rig: Rig, replies: int) -> dict[str, Any]:
    """Follow one run's stream over REST, and time the first text of each of its replies.

    Args:
        rig: The shared servers.
        replies: How many replies to time.
    """
    async with deploy(rig) as deployment:
        await _delays_ms(rig, deployment, 2)  # This warms the processes up.
        delays = await _delays_ms(rig, deployment, replies)
    median, worst = statistics.median(delays), max(delays)
    print(f"first_text: {median:.0f} ms at the median, and {worst:.0f} ms at worst")
    return {"replies": replies, "median_ms": median, "worst_ms": worst, "ms": delays}


async def _delays_ms(rig: Rig, deployment: Deployment, replies: int) -> list[float]:
    turns, delays = replies - 1, []
    goal = f"turns={turns} takes={REPLY_SECONDS}"
    run = await deployment.client.start("plain", goal, budget=agents.ceilings(turns))
    async for event in deployment.client.stream(run.id, view="user"):
        if event.type == "text" and (sent := re.match(r"sent=([\d.]+) ", event.text)):
            delays.append(1000 * (time.time() - float(sent[1])))
    verify("latchwork", Job(turns, 1), await rig.take_requests(), rig.take_lookups())
    if len(delays) != replies:
        raise InvalidMeasurement(f"Only {len(delays)} of {replies} replies were streamed.")
    return delays
