"""`latchwork demo`, as a subprocess."""

import asyncio
import re
import signal

import pytest

from tests.cli.shell import Shell, complaint
from tests.provider import Fail, MockProvider


@pytest.fixture
def shell(tmp_path):
    """The demo's own home, and so all its processes, are in the shell's folder."""
    shell = Shell(tmp_path)
    shell.variables["TMPDIR"] = str(tmp_path)
    yield shell
    assert shell.processes() == []
    assert list(tmp_path.glob("latchwork-*")) == []
    assert not shell.home.exists()


def test_it_plays_every_scene_unattended(shell, notes):
    result = shell("demo --notes notes")
    assert (result.returncode, result.stderr) == (0, "")
    opening, *scenes, ledger = re.split(r"^.* ─+$", result.stdout, flags=re.MULTILINE)
    small, large, injected, statement, twice, killed, forbidden, invented, stuck, digest = scenes

    assert "a script takes its place" in opening
    assert "decides the approvals itself" in opening
    assert small.count("INV-7 is paid, confirmation BANK-0001") == 2
    story = ["Escalated to controller", "by globex/demo", "clock there", "callback.", "is paid"]
    assert sorted(story, key=large.index) == story
    assert "XX-9999 (on file: US-1111)" in " ".join(injected.replace("│", " ").split())
    assert [line.split() for line in statement.splitlines() if "INV-" in line] == [
        ["acme", "INV-7", "$240.00", "ach", "US-1111", "settled"],
        ["globex", "INV-7", "$18,400.00", "ach", "US-2222", "settled"],
    ]
    assert "(exit status 137). The approval is pending." in killed
    assert killed.index("A new worker") < killed.index("approved by demo")
    assert "no order 20116 on this account" in forbidden
    assert "Gift cards are never refunded" in forbidden
    assert "no tool named 'track_parcel'" in invented
    assert "Order 20119 is in transit" in invented
    assert stuck.index("Warning") < stuck.index("Reason: stuck")
    assert digest.index("could not save it") < digest.index("wrote the digest")
    [written] = notes.glob("digest-*")
    assert "The kiln was mended" in written.read_text()

    payments = re.findall(r"^(RF-\w+) +(\d+) +(\S+)", ledger, flags=re.MULTILINE)
    assert [payment[1:] for payment in payments] == [("20114", "$38.00"), ("20115", "$420.00")]
    assert twice.count(f"confirmation {payments[0][0]}") == 2


def test_it_asks_at_a_terminal_and_ctrl_c_leaves_nothing(shell):
    with shell.at_terminal("demo") as terminal:
        assert "Pay Ironbark Lathes" in terminal.answer("[r]eject", "a")
        assert "XX-9999" in terminal.answer("[r]eject", "l")
        assert "Refund $420.00" in terminal.answer("[r]eject", "r")
        terminal.answer("Reason", "It works")
        terminal.expect("write_digest: [a]pprove")
        assert shell.processes()
        terminal.process.send_signal(signal.SIGINT)
        status, printed = terminal.finish()
        assert (status, "Traceback" in terminal.screen) == (130, False)
    assert "rejected by you reason: It works" in printed


async def test_a_real_model_is_used_and_its_failure_ends_the_demo(shell):
    async with MockProvider() as provider:
        provider.queue("Words of a model.", Fail(401, "That key was withdrawn."))
        result = await asyncio.to_thread(
            shell, "demo --model openai:gpt-6.2-sol", **provider.environment
        )
    assert "The examples use the model openai:gpt-6.2-sol." in result.stdout
    assert "Words of a model." in result.stdout
    assert result.returncode == 1
    assert "That key was withdrawn." in result.stderr


def test_slips_are_named_before_anything_starts(shell):
    model, notes = shell.each("demo --model gpt-6.2-sol", "demo --notes nowhere")
    assert "gpt-6.2-sol" in complaint(model)
    assert notes.returncode == 2
    assert "nowhere" in notes.stderr
