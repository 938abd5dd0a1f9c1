"""The facts that have changed on purpose since a release. A fixture is never edited to match.

A failing test prints the entry that would declare what it found. Add that to `DIFFERENCES`, with
words from the line of CHANGELOG.md that tells users about the change.
"""

from dataclasses import dataclass

ABSENT = "<absent>"
"""This is the value of a fact that can no longer be observed, such as a field that was removed."""


@dataclass(frozen=True)
class Difference:
    """One fact whose value must be `now` today, although the release's fixture says `was`."""

    release: str
    subject: str
    fact: str
    was: object
    now: object
    changelog: str
    """CHANGELOG.md must contain these words. Line breaks do not count."""


DIFFERENCES = [
    Difference(
        "3467fb7",
        "use an erased run",
        "repeat: calls",
        was={"1.0": "by_str succeeded key"},
        now={"1.0": "by_str refused key"},
        changelog="So does the key of a user who was erased.",
    ),
    Difference(
        "3467fb7",
        "use an erased run",
        "idempotency key",
        was=[200, "run_c3280948de43be556f87"],
        now=[409, None],
        changelog="If the first release erased the run, any body gets 409.",
    ),
    Difference(
        "3467fb7",
        "python in mcp.md",
        "asks",
        was=["Commit: Add notes"],
        now=['git_add(repo_path=".", files=["notes.txt"])'],
        changelog="plain writes need a person too",
    ),
    Difference(
        "3467fb7",
        "python in mcp.md",
        "staged",
        was=["notes.txt"],
        now=[],
        changelog="plain writes need a person too",
    ),
    Difference(
        "3467fb7",
        "latchwork undo $run --json",
        ".budget.steps",
        was="number",
        now="null",
        changelog="An undo has no ceiling on `steps`",
    ),
    *(
        Difference(
            "3467fb7",
            f"route GET {path}",
            "takes query cursor: integer",
            was=True,
            now=ABSENT,
            changelog="the cursor is now opaque text",
        )
        for path in ("/v1/threads/{name}/messages", "/v1/incidents")
    ),
]
