"""A script that takes the model's place. It quotes the notes, where a model would summarise."""

import re
from textwrap import shorten

from latchwork import ScriptedMove, Transcript, use
from latchwork.examples.scripting import Attempted, outcomes

_READS_PER_TURN = 10
_FRONT_MATTER = re.compile(r"\A--- *\n.*?\n--- *\n", re.DOTALL)
_OPEN_ITEM = re.compile(r"^[ \t]*(?:[-*+] \[ \]|(?:[-*+] )?TODO\b:?)[ \t]*(\S.*)", re.MULTILINE)
_NOT_PROSE = re.compile(r"^[ \t]*(?:#+ |[-*+] \[.\]|(?:[-*+] )?TODO\b).*", re.MULTILINE)


def write_up(transcript: Transcript) -> ScriptedMove:
    """Choose the next move: list the notes, read them, write the digest, and then report.

    Args:
        transcript: The conversation so far.

    Returns:
        Tool calls to make, or the text of the answer.
    """
    if transcript.purpose == "aside":  # The user wrote while the run waits for approval.
        return "The digest is drafted, and waits for approval."
    if not (listings := outcomes(transcript, "list_notes")):
        steps = ["List the notes", "Read each one", "Write the digest"]
        return [use("plan", steps=steps), use("list_notes")]
    if listings[-1].failed:
        return use("give_up", reason=f"I could not list the notes. {listings[-1].reason}")
    listing = listings[-1].data

    reads = {read.arguments["path"]: read for read in outcomes(transcript, "read_note")}
    if unread := [path for path in listing["notes"] if path not in reads]:
        return [use("read_note", path=path) for path in unread[:_READS_PER_TURN]]
    notes = {path: read.text for path, read in sorted(reads.items()) if not read.failed}
    gaps = [read.reason for read in reads.values() if read.failed]
    if older := listing["older_notes_left_out"]:
        gaps.append(f"Only the newest {len(reads)} of {len(reads) + older} notes were read.")
    if not notes:
        return use("give_up", reason=" ".join(["I found no notes that I could read.", *gaps]))

    if not (writes := outcomes(transcript, "write_digest")):
        return use("write_digest", text=_compose(notes, gaps))
    write = writes[-1]
    report = " ".join([_report(write, len(notes)), *gaps])
    return use("give_up", reason=report) if write.failed and "reject" not in write.text else report


def _compose(notes: dict[str, str], gaps: list[str]) -> str:
    sections = {
        "What happened": [f"{_opening(text)} ({path})" for path, text in notes.items()],
        "Still open": [
            f"{' '.join(item.split())} ({path})"
            for path, text in notes.items()
            for item in _OPEN_ITEM.findall(text)
        ],
        "Left out": gaps,
    }
    parts = [
        f"## {title}\n" + "".join(f"- {item}\n" for item in items)
        for title, items in sections.items()
        if items
    ]
    return "\n".join(["# Weekly digest\n", *parts])


def _opening(note: str) -> str:
    """Return the start of a note's first paragraph of prose."""
    prose = _NOT_PROSE.sub("", _FRONT_MATTER.sub("", note)).strip()
    return shorten(re.split(r"\n\s*\n", prose)[0], 200, placeholder=" …") or "No prose to quote."


def _report(write: Attempted, count: int) -> str:
    notes = "1 note" if count == 1 else f"{count} notes"
    if write.failed:
        return f"I read {notes} and drafted the digest, but could not save it. {write.reason}"
    return f"I read {notes} and wrote the digest to {write.data['written']}."
