"""Runs the Python and TOML examples of a release's manual, inside this process."""

import inspect
import os
import shutil
import sys
import tomllib
from pathlib import Path
from types import ModuleType

from latchwork import Agent, Pipeline, Worker, create_app
from tests.release.installation import WEBHOOK_SECRET


def subjects(release):
    """One subject for each page's Python blocks, and one for each page's TOML blocks."""
    return [
        f"{language} in {page}"
        for page, blocks in release.read("manual.json").items()
        for language in ("python", "toml")
        if language in blocks
    ]


async def observe(release, subject, latchwork, folder, patch):
    """Run one subject's blocks in `folder`, with the `latchwork` fixture and a MonkeyPatch."""
    language, _, page = subject.partition(" in ")
    blocks = release.read("manual.json")[page][language]
    patch.chdir(folder)
    patch.delenv("LATCHWORK_CONFIG", raising=False)
    patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if language == "toml":
        return _observe_toml(blocks, latchwork, patch)
    shutil.copy(release.scenario / "git.lock.json", "mcp.lock.json")
    module = ModuleType("example")
    patch.setitem(sys.modules, "example", module)
    patch.setenv("LATCHWORK_DATABASE_URL", latchwork.settings.database_url)
    patch.setenv("TEMPORAL_ADDRESS", latchwork.settings.temporal_address)
    patch.setenv("LATCHWORK_TASK_QUEUE", latchwork.settings.task_queue)
    for block in blocks:
        exec(compile(block, page, "exec"), vars(module))

    agents = {v.name: v for v in vars(module).values() if isinstance(v, Agent | Pipeline)}
    Worker(agents.values())
    facts = {"agents": sorted(agents)}
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            facts[name] = await _passes(test, {"latchwork": latchwork, "tmp_path": folder})
    _grant_workflows(latchwork, patch)
    # An example that only declares something is put to use by the scenario.
    if use := release.program("examples").USES.get(page):
        facts |= await use(module, latchwork, patch)
    return facts


def _grant_workflows(latchwork, patch):
    """Take the changelog's upgrade step for the key that a `LatchworkAgent` workflow acts as."""
    client_for = latchwork.client_for
    patch.setattr(latchwork, "client_for", lambda *key: client_for(*key, "latchwork:workflows"))


async def _passes(test, fixtures):
    try:
        await test(*(fixtures[name] for name in inspect.signature(test).parameters))
    except AssertionError as error:
        while error.__traceback__.tb_next:
            error.__traceback__ = error.__traceback__.tb_next
        return f"fails at line {error.__traceback__.tb_lineno} of its block"
    return "passes"


def _observe_toml(blocks, latchwork, patch):
    """A worker and an API read the file when they are made, and refuse a key that is unknown."""
    Path("latchwork.toml").write_text(text := "\n".join(blocks))
    patch.setenv("BILLING_WEBHOOK_SECRET", WEBHOOK_SECRET)
    patch.setenv("SLACK_WEBHOOK_URL", "http://127.0.0.1:9/slack")
    settings = latchwork.settings.model_copy(update={"webhooks": True})
    agents = [Agent(alias, alias) for alias in tomllib.loads(text).get("models", ())]
    try:
        Worker(agents or [Agent("desk", "openai:gpt-5")], settings)
        create_app(settings)
    except ValueError as error:
        return {"the file": f"is refused: {str(error).rpartition('latchwork.toml: ')[2]}"}
    return {"the file": "is accepted"}
