"""The commands of a post-mortem: finding runs, a resource's timeline, and times to the second."""

import asyncio
import re

from latchwork.cli.hosting.api_server import serving_api
from latchwork.store.auth import keys
from tests.support.plans import plan
from tests.support.shop import Shop, refund

TO_THE_SECOND = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


async def test_a_post_mortem(latchwork, shell):
    agent = Shop().agent
    other = await latchwork.run(agent, plan())
    run = await latchwork.run(agent, plan(refund(420)), user="Ada", metadata={"ticket": "a=7"})
    await run.reject("No \x1b[2J 👩\u200d🚒")
    key = await keys.create((await latchwork.backend()).pool, "operator", ["admin"])
    local = run.created_at.astimezone().replace(tzinfo=None)
    lines = (
        "runs --user-contains AD --metadata ticket=a=7 --metadata ticket --resource order:A "
        f"--text 'ada example' --since '{local}'",
        f"runs --until '{local}'",
        "runs --since yesterday",
        "timeline order:A",
        f"show {run.id}",
        f"audit show {run.id}",
    )

    async with serving_api(latchwork.settings) as url:
        found, earlier, slip, timeline, shown, audit = await asyncio.to_thread(
            shell.each, *lines, LATCHWORK_URL=url, LATCHWORK_API_KEY=key
        )

    assert re.findall(r"run_\w+", found.stdout + earlier.stdout) == [run.id, other.id]
    assert "write a time such as" in slip.stderr
    events = re.findall(rf"{TO_THE_SECOND}  {run.id}  (\S+)", timeline.stdout)
    assert events == ["call.proposed", "approval.pending", "approval.rejected", "call.refused"]
    assert re.search(r"rejected +tester .*: No \\x1b\[2J 👩\u200d🚒", timeline.stdout)
    assert len(re.findall(f"at {TO_THE_SECOND}", shown.stdout)) == len(await run.steps())
    assert len(re.findall(TO_THE_SECOND, audit.stdout)) == len(await latchwork.client.audit(run.id))
