"""Whole runs against the protocol's own reference servers."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from latchwork import Agent, Attachment, use
from tests.mcp.servers import agent_with, locked
from tests.provider import Use


@pytest.fixture(scope="session")
def filesystem_server(pytestconfig):
    """Installed once for each version of its lock file, in pytest's cache."""
    if not (shutil.which("node") and shutil.which("npm")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The reference filesystem server needs Node.js and npm.")
    pinned = Path(__file__).with_name("filesystem")
    version = hashlib.sha256((pinned / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = pytestconfig.cache.mkdir(f"filesystem-{version}")
    if not (folder / "installed").exists():
        shutil.copytree(pinned, folder, dirs_exist_ok=True)
        install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=folder, check=True)
        (folder / "installed").touch()
    return folder / "node_modules/.bin/mcp-server-filesystem"


async def test_git(latchwork, tmp_path):
    def git(*words):
        return subprocess.check_output(["git", "-C", repo, *words], text=True)

    (folder := tmp_path / "repo").mkdir()
    repo = str(folder)
    git("init", "-q")
    (folder / "notes.txt").write_text("Hello.\n")
    server = locked(
        "git",
        command=[sys.executable, "-m", "mcp_server_git", "--repository", repo],
        prefix="",
        read=["git_status", "git_show"],
        write=["git_add"],
        timeout=90,
        lock=tmp_path / "mcp.lock.json",
    )
    agent = agent_with(
        [server],
        use("git_status", repo_path=repo),
        use("git_add", repo_path=repo, files=["notes.txt"]),
        use("git_commit", repo_path=repo, message="Add notes"),
        use("git_show", repo_path=repo, revision="nonsense"),
    )

    run = await latchwork.run(agent, "Commit the notes.")

    assert [approval.tool for approval in await run.approvals()] == ["git_commit"]
    assert (git("status", "--short"), git("rev-list", "--all")) == ("A  notes.txt\n", "")
    await run.approve()
    status, _, _, shown = await run.results()
    assert (run.status, git("log", "--format=%s")) == ("succeeded", "Add notes\n")
    assert "notes.txt" in status
    assert shown.startswith("git_show was executed but failed")
    assert "nonsense" in shown
    assert server["git_log"].effect == "irreversible"  # It calls itself read-only.


async def test_filesystem(latchwork, provider, filesystem_server, tmp_path):
    (root := tmp_path.resolve() / "files").mkdir()
    photo = Attachment(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    (root / "photo.png").write_bytes(photo.data)
    (tmp_path / "outside.txt").write_text("Not to be read.")
    files = locked(
        "files",
        command=[filesystem_server, root],
        read=["read_text_file", "read_media_file"],
        lock=tmp_path / "mcp.lock.json",
    )
    note = {"path": str(root / "note.txt")}
    provider.queue(
        Use("files_write_file", note | {"content": "Grüße\n"}),
        [
            Use("files_read_text_file", note),
            Use("files_read_media_file", {"path": str(root / "photo.png")}),
            Use("files_read_text_file", {"path": str(tmp_path / "outside.txt")}),
        ],
        "Done.",
    )

    run = await latchwork.run(Agent("desk", provider.alias("messages"), tools=[files]), "Go.")

    assert (run.status, (root / "note.txt").exists()) == ("waiting", False)
    await run.approve()
    _, text, image, outside = await run.results()
    assert (run.output, text, image) == ("Done.", "Grüße\n", repr(photo))
    assert "Access denied" in outside
    assert provider.requests[-1].raw.decode().count(photo.base64) == 1
