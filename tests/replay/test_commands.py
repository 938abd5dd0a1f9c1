"""The real commands, against an API in this process."""

import asyncio
import json
import stat

from latchwork.agents.loading import load_agents
from latchwork.cli.hosting.api_server import serving_api
from latchwork.store.auth import keys
from tests.cli.shell import Shell, complaint


async def test_export_replay_fork_diff_and_audit(latchwork, latchwork_stack, tmp_path, monkeypatch):
    shell, app = Shell(tmp_path), tmp_path / "desk.py"
    monkeypatch.chdir(tmp_path)
    [agent] = [each for each in load_agents(str(app)) if each.name == "refunds"]
    run = await (await latchwork.run(agent, "7")).approve()
    key = await keys.create((await latchwork.backend()).pool, "operator", ["admin"])

    async with serving_api(latchwork.settings) as url:

        async def commands(*lines):
            return await asyncio.to_thread(
                shell.each, *lines, LATCHWORK_URL=url, LATCHWORK_API_KEY=key
            )

        exported, forked, verified = await commands(
            f"export {run.id} -o run.json",
            f"fork {run.id} --step 1 --message '8\x1b[2J' --detach",
            "audit verify",
        )
        fork = await latchwork.client.wait(forked.stdout.strip())
        [parted] = await commands(f"diff run.json {fork.id}")

    assert stat.S_IMODE((tmp_path / exported.stdout.strip()).stat().st_mode) == 0o600
    assert (verified.returncode, verified.stdout[:7]) == (0, "Intact.")
    assert (parted.returncode, "They part after 0 messages." in parted.stdout) == (1, True)
    assert "user: 8\\x1b[2J" in parted.stdout

    # From here on there is no API, and the first replay starts a PostgreSQL of its own.
    changed = app.read_text().replace("Refund ${amount} on", "Pay ${amount} on")
    (tmp_path / "changed.py").write_text(changed)
    same, other, absent = await asyncio.to_thread(
        shell.each,
        "replay run.json desk.py",
        f"replay run.json changed.py --json --scratch {latchwork_stack.database_url}",
        "replay absent.json",
    )
    steps = len(await run.steps())
    assert (same.returncode, same.stdout) == (0, f"{run.id} is identical: {steps} steps.\n")
    assert other.returncode == 1
    assert "Pay $420 on order 7" in json.loads(other.stdout)["difference"]["replayed"]
    assert "Cannot read absent.json" in complaint(absent)
    assert shell.ledger("7") == [420]
