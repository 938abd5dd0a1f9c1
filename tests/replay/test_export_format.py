"""An export's format is its own, and changes only when someone changes it on purpose."""

import json
from dataclasses import fields

import pytest

from latchwork.replay.files import ReplayError, parse_export
from latchwork.store.queries import export_format
from latchwork.store.queries.export_format import FIELDS, LEFT_OUT, decode, encode
from latchwork.store.replay_db import open_replay_db
from tests.release.releases import RELEASES

DROPPED_BY_VERSION_2 = {"workers", "instructed_by", "audit_salt", "idempotency_key"}
SECTIONS = [*FIELDS, "children"]


@pytest.fixture(scope="module")
def version_1():
    [first] = [release for release in RELEASES if str(release) == "3467fb7"]
    return first.read("exports.json.xz")


@pytest.fixture
def old(version_1):
    return next(content for content in version_1.values() if content["calls"])


def opened(content):
    return parse_export(json.dumps(content), "run.json")


def written(export):
    return encode(export.model_dump(mode="json"))


async def test_every_column_is_exported_or_left_out(latchwork_workbench):
    sql = """select column_name from information_schema.columns
             where table_schema = 'latchwork' and table_name = $1"""
    async with open_replay_db(latchwork_workbench, "default") as database:
        for table, exported in FIELDS.items():
            columns = [column for (column,) in await database.pool.fetch(sql, table)]
            listed = [*exported.values(), *LEFT_OUT.get(table, ())]
            advice = f"List each column of {table} once in {export_format.__file__}."
            assert {*listed, "tenant"} == set(columns), advice


def test_every_exported_column_is_in_its_row_class(version_1):
    exports = [opened(content) for content in version_1.values()]
    for table, exported in FIELDS.items():
        row = next(row for export in exports for row in getattr(export, table))
        assert {each.name for each in fields(row)} - LEFT_OUT.get(table, set()) == {
            *exported.values()
        }


def test_every_export_of_version_1_opens_whole(version_1):
    for name, old in version_1.items():
        new = written(opened(old))
        assert (old["version"], new["version"], new.keys()) == (1, 2, old.keys())
        for key in ("format", "run", "permissions", "definitions"):
            assert new[key] == old[key], name
        for section in SECTIONS:
            for was, now in zip(old[section], new[section], strict=True):
                kept = was.keys() - DROPPED_BY_VERSION_2
                assert {key: now[key] for key in kept} == {key: was[key] for key in kept}, name
                assert not now.keys() & DROPPED_BY_VERSION_2
        assert opened(new) == opened(old)


def test_the_upgrade_states_what_version_1_left_unsaid(old):
    call = decode(old)["calls"][0]
    assert "key_version" not in old["calls"][0]
    assert (call["key_version"], call["former_keys"], call["misreported"]) == (1, [], False)


def test_a_renamed_column_keeps_its_name_in_the_file(old, monkeypatch):
    monkeypatch.setitem(
        FIELDS, "runs", FIELDS["runs"] | export_format._columns_by_field("next_message=length")
    )
    rows = decode(old)
    [opening] = [row["value"] for row in rows["observations"] if row["source"] == "opening"]
    assert "length" in opening
    assert rows["runs"][0]["length"] == old["runs"][0]["next_message"]
    again = encode({key: rows[key] for key in SECTIONS})
    assert again["runs"][0]["next_message"] == old["runs"][0]["next_message"]
    assert again["observations"] == old["observations"]


def test_secrets_are_not_written(old):
    export = opened(old)
    export.row.audit_salt = export.row.idempotency_key = "not for the file"
    assert "not for the file" not in json.dumps(written(export))


def test_a_field_from_a_later_release_is_ignored(old):
    new = written(opened(old))
    new["runs"][0]["added_later"] = new["added_later"] = 1
    assert opened(new) == opened(old)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 3, "runs": {}}, "version 3, .* up to 2. Upgrade Latchwork"),
        *(({"version": bad}, "no valid `version`") for bad in (None, 0, "2", 1.5, True)),
        *(({"calls": bad}, "is damaged: calls") for bad in (None, "text", [7], [{}])),
    ],
)
def test_a_file_that_cannot_be_read_says_why(old, change, complaint):
    with pytest.raises(ReplayError, match=complaint):
        opened(old | change)
