"""The commands for toolsets, as real processes."""

import asyncio
import json

from tests.api.streams.wire import key_of
from tests.cli.shell import Shell, complaint


async def test_making_listing_and_cancelling_calls(latchwork, api, bank, tmp_path):
    await latchwork.serve(bank.toolset)
    variables = {"LATCHWORK_URL": str(api.http.base_url), "LATCHWORK_API_KEY": key_of(api)}

    async def commands(*lines):
        return await asyncio.to_thread(Shell(tmp_path).each, *lines, **variables)

    listed, paid, waiting, wrong = await commands(
        "toolsets",
        """calls make bank pay '{"amount": 5}'""",
        """calls make bank pay '{"amount": 420}' --thread t --context 'Ann\x1b[2J asked.'""",
        "calls make bnak pay",
    )
    [call] = [each async for each in api.calls(thread="t")]
    [cancelled] = await commands(f"calls cancel {call.id}")
    shown, calls = await commands(f"calls show {call.id} --json", "calls list --toolset bank")

    assert "invoice [read]" in listed.stdout
    assert (paid.returncode, paid.stdout) == (0, "Paid 5.\n")
    assert (waiting.returncode, waiting.stdout, "\x1b[2J" in waiting.stderr) == (3, "", False)
    assert "The caller's own words, unverified" in waiting.stderr
    assert "'bank'" in complaint(wrong)
    assert cancelled.stdout == f"{call.id} cancelled\n"
    assert (shown.returncode, json.loads(shown.stdout)["status"]) == (6, "cancelled")
    assert calls.stdout.count("call_") == 2
