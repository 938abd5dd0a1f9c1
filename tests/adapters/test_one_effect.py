"""A resumed agent pays once through an adapter. Beside that is what each framework does alone."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.adapters.driver import FRAMEWORKS, PAY, driver
from tests.api.streams.wire import key_of
from tests.toolsets.bank import Bank

ROOT = Path(__file__).parents[2]
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
alone_and_gated = pytest.mark.parametrize(
    ("how", "payments"), [("alone", 2), ("gated", 1)], ids=["alone", "gated"]
)


def paid_alone(folder):
    return (folder / "paid").read_text().split() if (folder / "paid").exists() else []


async def approve_all(client):
    for approval in await client.approvals():
        await client.approve(approval.id)


@each_framework
@alone_and_gated
async def test_resuming_one_saved_state_twice(framework, how, payments, latchwork, tmp_path):
    await latchwork.serve((bank := Bank()).toolset)
    app = driver(framework, tmp_path, latchwork.client if how == "gated" else None)
    app.from_the_pause = True

    assert await app.start(PAY) is None
    assert bank.paid + paid_alone(tmp_path) == []
    await approve_all(latchwork.client)
    [first], [second] = await app.resume(), await app.resume()

    assert ("Paid 420." in first, second) == (True, first)
    assert len(bank.paid + paid_alone(tmp_path)) == payments
    assert await latchwork.client.approvals() == []


async def test_langgraph_alone_does_not_resume_a_thread_that_has_moved_on(tmp_path):
    app = driver("langgraph", tmp_path, None)

    await app.start(PAY), await app.resume(), await app.resume()

    assert paid_alone(tmp_path) == ["420"]


@each_framework
@alone_and_gated
async def test_resuming_in_another_process_after_a_kill(
    framework, how, payments, latchwork, api, tmp_path
):
    await latchwork.serve((bank := Bank()).toolset)
    variables = {"LATCHWORK_URL": str(api.http.base_url), "LATCHWORK_API_KEY": key_of(api)}

    async def process(*words):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.adapters.driver", framework, tmp_path, *words, how),
            cwd=ROOT,
            env=os.environ | variables,
            stdout=asyncio.subprocess.PIPE,
        )
        return (await child.communicate())[0], child.returncode

    assert await driver(framework, tmp_path, api if how == "gated" else None).start(PAY) is None
    await approve_all(api)
    assert await process("dies") == (b"", -signal.SIGKILL)
    assert len(bank.paid + paid_alone(tmp_path)) == 1
    told, status = await process()

    assert (status, "Paid 420." in json.loads(told)[0]) == (0, True)
    assert len(bank.paid + paid_alone(tmp_path)) == payments
    assert await api.approvals() == []
