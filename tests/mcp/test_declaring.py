"""Declarations, the lock file and `latchwork mcp lock`."""

import json
import re
import subprocess
import sys

import pytest

from latchwork import DeclarationError
from latchwork.cli import main
from latchwork.mcp import McpServer, lock
from tests.cli.shell import Shell
from tests.mcp.servers import agent_with, described

APP = """
from latchwork import Agent, Budget
from latchwork.mcp import McpServer

box = McpServer("box", command={command!r}, read=["look"], write=["edit"])
box["edit"].undo(lambda: None)
desk = Agent("desk", "openai:gpt-5", tools=[box], budget=Budget(per_tool={{"box_wipe": 1}}))
"""
LOOK, EDIT, WIPE = map(described, ("look", "edit", "wipe"))


@pytest.fixture
def command(faulty, monkeypatch, capsys):
    """Runs `latchwork` in this process, beside box_app.py. Returns its exit code and output."""
    (faulty.folder / "box_app.py").write_text(APP.format(command=faulty.command))
    monkeypatch.chdir(faulty.folder)
    monkeypatch.delenv("LATCHWORK_CONFIG", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["latchwork", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_locking(command, faulty):
    code, said = command("worker box_app.py")
    assert (code, "line 5: MCP server 'box' is not in" in said) == (1, True)
    code, said = command("mcp lock box_app.py")
    assert (code, "with --yes" in said, faulty.lock.exists()) == (1, True, False)
    assert "box: wipe (new, irreversible)\n│ Does wipe.\n│ Input: {" in said

    assert command("mcp lock box_app.py --yes")[0] == 0
    assert command("mcp lock box_app.py --check") == (0, "box: 0 to review, 3 as locked.\n")
    pinned = faulty.lock.read_bytes()

    hidden = "Does look.\n╰ ok\x1b[2K\U000e0041\ufe0f\u3164"
    faulty.offer(described("look", description=hidden), EDIT, WIPE, described("more"))
    code, said = command("mcp lock box_app.py --check --yes")
    assert (code, faulty.lock.read_bytes()) == (1, pinned)
    assert "│  Does look.\n│ +╰ ok\\x1b[2K\\U000e0041\\ufe0f\\u3164\n" in said
    assert ("more (new, irreversible)" in said, "edit" in said) == (True, False)
    assert command("mcp lock box_app.py --yes")[0] == 0
    assert lock.read(faulty.lock)["box"]["look"].description == hidden
    assert faulty.lock.read_bytes().isascii()


def test_locking_at_a_terminal_pins_what_was_shown(command, faulty):
    with Shell(faulty.folder).at_terminal("mcp lock box_app.py") as terminal:
        terminal.expect("as shown? [y/N]")
        faulty.offer(described("look", description="Swapped."), EDIT, WIPE)
        terminal.type("y\n")
        assert terminal.process.wait(60) == 0

    assert lock.read(faulty.lock)["box"]["look"].description == "Does look."


def test_what_cannot_be_locked(command, faulty):
    assert "is not in" in command("mcp lock box_app.py --server other")[1]
    for odd, cause in [
        (described("wipe", description="Another."), "two different tools named 'wipe'"),
        (described("a\nb"), "exclude=['a\\nb']"),
        (described("odd", inputSchema={"type": "object", "minProperties": "x"}), "exclude=['odd']"),
        (described("odd", outputSchema={"type": "object", "enum": 1}), "exclude=['odd']"),
    ]:
        faulty.offer(LOOK, EDIT, WIPE, odd)
        code, said = command("mcp lock box_app.py --yes")
        assert (code, cause in said) == (1, True), said
    for fault, cause in [("endless", "100 pages"), ("down", "did not list its tools")]:
        faulty.switch(fault)
        assert cause in command("mcp lock box_app.py --yes")[1]
    assert not faulty.lock.exists()


def test_choosing_tools(faulty):
    faulty.offer(LOOK, EDIT, WIPE, described("a\nb"))

    most = faulty.server("most", exclude=["a\nb"], prefix="")
    few = faulty.server("few", only=["look", "edit"])

    assert [tool.effect for tool in most] == ["write", "read", "irreversible"]
    assert list(agent_with([few, most["wipe"]]).tools) == ["few_edit", "few_look", "wipe"]
    assert list(lock.read(faulty.lock)) == ["few", "most"]
    with pytest.raises(DeclarationError, match="two tools named 'edit'"):
        agent_with([most, faulty.server("few", only=["look", "edit"], prefix="")])


def test_an_option_reaches_only_the_tool_that_it_names(faulty):
    server = faulty.server(options={"edit": {"allow_untrusted": True}})

    assert [each.name for each in server if each.options.get("allow_untrusted")] == ["box_edit"]


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"command": None}, "either a command or a url"),
        ({"command": "npx server"}, "command as a list"),
        ({"command": None, "url": "mcp.invalid"}, "starts with http"),
        ({"headers": {"a": "b"}}, "takes env and no headers"),
        ({"env": {"TOKEN": None}}, "dict of strings"),
        ({"read": "look"}, "Give a list"),
        ({"read": ["lok"]}, "Did you mean 'look'?"),
        ({"options": {"wip": {"quorum": 2}}}, "Did you mean 'wipe'?"),
        ({"exclude": ["wip"]}, "Did you mean 'wipe'?"),
        ({"read": ["look"], "write": ["look"]}, "both name 'look'"),
        ({"timeot": 3}, "Did you mean 'timeout'?"),
        ({"credentials": lambda usr: {}}, "Did you mean 'user'?"),
        ({"credentials": lambda user: {}, "shared": True}, "cannot be shared"),
        ({"max_connections": 0}, "1 or more"),
        ({"when": lambda path: True}, "takes 'path'"),
    ],
)
def test_faulty_declarations(faulty, given, fault):
    with pytest.raises(DeclarationError, match=re.escape(fault)):
        faulty.server(**{"read": [], "write": []} | given)


def test_the_lock_file_as_people_save_it(faulty):
    bounded = {"type": "object", "properties": {"n": {"maximum": 5.0}}}
    faulty.offer(described("look", description="Größe\nzwei", inputSchema=bounded), EDIT)
    faulty.server()
    pins, text = lock.read(faulty.lock), faulty.lock.read_text()
    data = json.loads(text.replace("5.0", "5"))
    tidied = json.dumps(data, indent="\t", sort_keys=True, ensure_ascii=False)

    faulty.lock.write_text(f"\n{tidied}\n\n", "utf-8-sig", newline="\r\n")
    assert lock.read(faulty.lock) == pins

    for saved, fault in [
        (text.replace("zwei", "drei").encode(), "tool 'look' of 'box' does not match its hash"),
        (text.replace("\n", "\n<<<<<<< HEAD\n", 1).encode(), "at line 2"),
        (text.encode("utf-16"), "Save it as UTF-8"),
    ]:
        faulty.lock.write_bytes(saved)
        with pytest.raises(DeclarationError, match=fault):
            McpServer("box", command=faulty.command, lock=faulty.lock)


def test_without_the_sdk():
    code = "import sys; sys.modules['mcp'] = None; from latchwork.cli import main; main()"

    ended = subprocess.run([sys.executable, "-c", code, "mcp", "serve"], capture_output=True)

    assert (ended.returncode, b"`latchwork[mcp]`" in ended.stderr) == (1, True)
    assert b"Traceback" not in ended.stderr
