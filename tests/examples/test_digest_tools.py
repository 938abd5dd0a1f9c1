"""The digest's tools, with no server."""

import os
from pathlib import Path

import pytest

from latchwork import Call, Refused
from latchwork.examples.weekly_digest.agent import (
    DigestRequest,
    list_notes,
    read_note,
    write_digest,
)
from latchwork.testing import check_tool, run_tool


@pytest.fixture
def call(notes):
    return Call(input=DigestRequest(folder=str(notes)))


async def listed(call):
    return (await run_tool(list_notes, {}, call))["notes"]


async def test_only_notes_are_listed_newest_first(notes, call):
    (notes / ".trash").mkdir()
    (notes / "folder.md").mkdir()
    os.mkfifo(notes / "pipe.txt")
    for name in (".trash/old.md", "._monday.md", "photo.png", "Café plans.TXT"):
        (notes / name).write_text("Text")
    for day, name in enumerate(["monday.md", "Café plans.TXT", "calls/bank.txt"]):
        os.utime(notes / name, (0, day * 86400))
    assert await listed(call) == ["calls/bank.txt", "Café plans.TXT", "monday.md"]


async def test_nothing_outside_the_folder_is_listed_or_read(notes, call):
    private = notes.parent / "private.md"
    (notes.parent / "notes-old").mkdir()
    (notes.parent / "notes-old" / "a.md").write_text("Text")
    (notes / "link.md").symlink_to(private)
    (notes / "up").symlink_to(notes.parent)
    (notes / "loop.md").symlink_to("loop.md")
    (notes / "dangling.md").symlink_to("nowhere.md")

    assert sorted(await listed(call)) == ["calls/bank.txt", "monday.md"]
    outside = ["../private.md", "calls/../../private.md", str(private), "../notes-old/a.md"]
    linked = ["link.md", "up/private.md", "loop.md", "loop.md/../link.md", "dangling.md"]
    for path in [*outside, *linked, "../absent.md", "", "x" * 5000 + ".md"]:
        with pytest.raises(Refused, match="is not one of the notes"):
            await run_tool(read_note, {"path": path}, call)


async def test_links_that_stay_inside_are_followed(notes, monkeypatch):
    (notes / "latest.md").symlink_to("calls/bank.txt")
    (notes.parent / "shortcut").symlink_to(notes)
    monkeypatch.setenv("HOME", str(notes.parent))
    call = Call(input=DigestRequest(folder="~/shortcut"))
    assert await run_tool(read_note, {"path": "latest.md"}, call) == "The loan was agreed.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_a_note_reads_the_same_however_it_was_saved(notes, call, encoding, newline):
    (notes / "a.md").write_text("# Café\n\nOpen.\n", encoding, newline=newline)
    assert await run_tool(read_note, {"path": "a.md"}, call) == "# Café\n\nOpen.\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
async def test_another_encoding_is_named_and_not_guessed(notes, call, encoding):
    (notes / "a.md").write_text("Café", encoding)
    with pytest.raises(Refused, match=r"a\.md is not UTF-8"):
        await run_tool(read_note, {"path": "a.md"}, call)


async def test_a_digest_needs_approval_replaces_nothing_and_is_no_note(notes, call):
    verdict = await check_tool(write_digest, {"text": "One"}, call)
    assert verdict.outcome == "needs_approval"
    planted = notes / verdict.facts["file"]
    planted.symlink_to(notes.parent / "escaped.md")

    written = [await run_tool(write_digest, {"text": text}, call) for text in ("One", "Two")]
    paths = [Path(each["written"]) for each in written]
    assert [(path.parent, path.read_text()) for path in paths] == [(notes, "One"), (notes, "Two")]
    assert not planted.exists()
    assert sorted(await listed(call)) == ["calls/bank.txt", "monday.md"]
