"""Turns what a program saw into facts, and compares those with a release's."""

import json

from tests.release.differences import ABSENT, DIFFERENCES

# The manual does not describe what is inside these fields, apart from the paths in `_DOCUMENTED`.
_OPAQUE = {"detail", "parameters", "input", "body", "digests", "declarations"}
_DOCUMENTED = {"guard", "withheld", "unchanged_prefix"}
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


def assert_kept(release, section, observed, differences=DIFFERENCES):
    """Fail unless each subject in `observed` still has all the facts that the release recorded.

    Facts that the release did not record are additions, and are ignored. Where a difference is
    declared, only its new value passes.
    """
    __tracebackhide__ = True
    recorded, broken = release.facts(section), []
    declared = {(d.subject, d.fact): d.now for d in differences if d.release == str(release)}
    for subject, facts in json.loads(json.dumps(observed)).items():
        for fact, was in recorded.get(subject, {}).items():
            now = facts.get(fact, ABSENT)
            if now != declared.get((subject, fact), was):
                entry = f"{str(release)!r}, {subject!r}, {fact!r}, was={was!r}, now={now!r}"
                broken.append(f'Difference({entry}, changelog="...")')
    assert not broken, (
        "These facts are neither as recorded nor as declared. Mend the code or, if the change is "
        "deliberate, put them in tests/release/differences.py:\n" + "\n".join(broken)
    )


def assert_all_kept(release, section, observed):
    """Compare a whole section, so that a subject which was not observed at all fails too."""
    __tracebackhide__ = True
    assert_kept(release, section, {subject: {} for subject in release.facts(section)} | observed)


def shape(value):
    """The JSON types in a value by their paths, such as `{".items[].id": "string"}`."""
    found = {}

    def visit(node, path):
        kind = "null" if node is None else _TYPES.get(type(node), "object")
        found.setdefault(path or ".", set()).add(kind)
        if isinstance(node, list):
            for item in node:
                visit(item, f"{path}[]")
        elif isinstance(node, dict):
            opaque = path.rpartition(".")[2] in _OPAQUE
            for name, item in node.items():
                if not opaque or name in _DOCUMENTED:
                    visit(item, f"{path}.{name}")

    visit(value, "")
    return {path: " or ".join(sorted(kinds)) for path, kinds in found.items()}


def fields(value):
    """Only the names of an object's fields, for an answer whose values depend on timing."""
    return {f".{name}": "present" for name in value}
