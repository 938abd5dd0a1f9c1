"""ARCHITECTURE.md names real files, and its recipes for a guard and a wait work."""

import re
from pathlib import Path
from textwrap import dedent

from latchwork import tool, use
from latchwork.activities import guards
from latchwork.activities.call import waiting
from latchwork.machine.waits import Wait
from tests.support.plans import follower, plan, until_ended

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "latchwork"
PAGE = (ROOT / "ARCHITECTURE.md").read_text()


@tool.write
def note(text: str) -> str:
    """Save a note."""
    return "saved"


def test_every_path_exists_and_every_package_is_listed():
    paths = set(re.findall(r"`([\w/]+(?:/|\.py|\.md))`", PAGE))
    known = {
        str(path) + "/" * path.is_dir()
        for folder in (SOURCE, ROOT / "tests", ROOT / "docs", ROOT / "bench")
        for path in (folder, *folder.rglob("*"))
    }
    packages = {f"{path.parent.name}/" for path in SOURCE.glob("*/__init__.py")}

    assert {path for path in paths if not any(it.endswith(f"/{path}") for it in known)} == set()
    assert packages - paths == set()


def test_every_name_exists():
    code = (
        path.read_text() for folder in (SOURCE, ROOT / "tests") for path in folder.rglob("*.py")
    )
    named = set(re.findall(r"`(?:\w+\.)*(\w+)(?:\(\))?`", PAGE))

    assert named - set(re.findall(r"\w+", "\n".join(code))) == set()


async def test_the_recipe_for_a_guard(latchwork, monkeypatch):
    [source], defined = re.findall(r"```python\n(.*?) *```", PAGE, re.DOTALL), {}
    exec(dedent(source), defined)
    added = (defined["require_short_arguments"], *guards.CALL_GUARDS)
    monkeypatch.setattr(guards, "CALL_GUARDS", added)

    turns = plan(use("note", text="x" * 50_001), use("note", text="short"))
    steps = await (await latchwork.run(follower(note), turns)).steps("tool")

    outcomes = [(step.status, step.detail.get("guard")) for step in steps]
    assert outcomes == [("refused", "too_long"), ("succeeded", None)]


async def test_the_recipe_for_a_wait(latchwork, monkeypatch):
    """A blocked call with a `wake_at` is woken by the clock alone."""

    async def hold_once(candidate):
        if not held:
            held.append(candidate.tx.now)
            await waiting.hold(candidate.tx, candidate.call, "later", Wait.PAUSE, "Not yet", 0.5)

    held = []
    monkeypatch.setattr(guards, "CALL_GUARDS", (hold_once, *guards.CALL_GUARDS))
    run = await latchwork.start(follower(note), plan(use("note", text="hi")))
    await until_ended(latchwork, run)

    [step] = await run.steps("tool")
    assert step.status == "succeeded"
    assert (step.created_at - held[0]).total_seconds() >= 0.5
