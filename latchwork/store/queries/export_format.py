"""The format of an export file: its version, the fields of its rows, and how old files are read.

People commit exports as regression tests, so the format must not follow the database's schema by
accident. Only the fields that `FIELDS` names are written or read, and a test fails for any column
that is in neither `FIELDS` nor `LEFT_OUT`. When the schema changes:

- For a new column, add its name to one of the two. The version stays, and a file that lacks the
  field is read with the row class's default.
- For a renamed column, write `field=new_column` in `FIELDS`. The file keeps the old name.
- To remove a field or change its meaning, raise `VERSION` and add a step to `_UPGRADES`.

Definitions, a message's `body` and a step's `detail` are exported as the JSON that is stored, which
has to stay readable for the database's sake.
"""

from collections.abc import Callable
from typing import Any

from latchwork.store.observations import OPENING

ExportJson = dict[str, Any]

FORMAT, VERSION = "latchwork-export", 2


def _columns_by_field(words: str) -> dict[str, str]:
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in words.split()}


FIELDS = {
    "runs": _columns_by_field("""
        id agent definition task_queue tenant principal end_user thread input metadata tools budget
        dry_run region salt trace_id traceparent request_digest created_at
        extends first_message next_message undoes parent forked_from origin fork_goal
        status status_since output stop_reason stop_detail cancel_reason
        detached restored_at resumes revived_at erased_at audit_length audit_head
        turn tool_calls tokens cost seconds last_step lent child_steps child_calls
        epoch instructed fence model_failures sent_bytes sent_tokens overflowed trials
        model_versions replacements untrusted has_handles discarded shortlist memo
        toolset_call mark_is_shared
        last_note replied_through read_through briefed_turn progress_turn learnt_at seen
    """),
    "steps": _columns_by_field("""
        run number turn position kind name status message text detail seconds created_at
    """),
    "messages": _columns_by_field("run number body"),
    "calls": _columns_by_field("""
        run turn position tool effect definition signature arguments defaulted values_digest
        message status answered counted edited undone tries fence started_at overrunning
        misreported wait waits_for wake_at late_result child
        interruptions callback progress not_before timer_basis
        fingerprint resource business_key key_namespace former_keys key_version key
    """),
    "results": _columns_by_field("run message text form"),
    "approvals": _columns_by_field("""
        id run turn position tool resource arguments proposed_arguments summary facts changes
        note cause permission barred votes_needed votes status decided_by reason
        created_at remind_at not_before expires_at decided_at
        escalated_to later_permissions escalate_at
    """),
    "epochs": _columns_by_field("""
        id run model instructions tools redaction first_native first_message summary kept hidden
        withheld
    """),
    "observations": _columns_by_field("run after_step source key value"),
}
"""For each table, the fields that its rows have in a file, and the column that each one holds."""

LEFT_OUT = {
    # The salt would let a reader test guesses against the audit log, even after an erasure.
    "runs": {"audit_salt", "idempotency_key", "erased_key", "number", "last_delta"}
    | {"tracestate", "baggage", "start_at", "asleep_since"}
    | {"queued_since", "queued_seconds", "queue_counted_at"},
    "calls": {"overwritten", "shared_resource", "result_schema"},
    "approvals": {"number", "limit_usage", "attachments"},
    "observations": {"id"},
}
"""For each table, the columns that are secret or that a replay has no use for.

Every row has the `tenant` of its run, so only the run's is exported.
"""

_TABLE_OF_SECTION = {table: table for table in FIELDS} | {"children": "runs"}


def encode(data: ExportJson) -> ExportJson:
    """Return the content of an export file.

    Args:
        data: An `Export` as JSON, in which rows have their columns' names.
    """
    names = {table: {col: field for field, col in each.items()} for table, each in FIELDS.items()}
    return {"format": FORMAT, "version": VERSION} | _rename_rows(data, names)


def decode(content: ExportJson) -> ExportJson:
    """Return an `Export` as JSON, in which rows have their columns' names.

    Args:
        content: The content of an export file, of any version from 1 to `VERSION`.
    """
    for version in range(content["version"], VERSION):
        content = _UPGRADES[version](content)
    return _rename_rows(content, FIELDS)


def _rename_rows(data: ExportJson, names: dict[str, dict[str, str]]) -> ExportJson:
    """Give each row's keys their new names, and drop the keys that have none."""

    def rename(table: str, row: ExportJson) -> ExportJson:
        renamed = {new: row[old] for old, new in names[table].items() if old in row}
        # This observation holds the columns that the run's row had when the run started.
        if row.get("source") == OPENING and isinstance(row.get("value"), dict):
            renamed["value"] = rename("runs", row["value"])
        return renamed

    return _map_rows(data, rename)


def _map_rows(data: ExportJson, change: Callable[[str, ExportJson], ExportJson]) -> ExportJson:
    """Apply `change(table, row)` to every row. Damaged parts are left for validation to report."""
    return data | {
        section: [change(table, row) if isinstance(row, dict) else row for row in data[section]]
        for section, table in _TABLE_OF_SECTION.items()
        if isinstance(data.get(section), list)
    }


def _upgrade_from_1(content: ExportJson) -> ExportJson:
    """Add the fields that version 1 lacks, with the values that its runs behaved as if they had."""
    added: dict[str, ExportJson] = {
        "runs": {"instructed": False, "trials": [], "tenant": "default"},
        "calls": {"defaulted": [], "former_keys": [], "key_version": 1}
        | dict.fromkeys(("values_digest", "key", "key_namespace"))
        | dict.fromkeys(("overrunning", "misreported"), False),
        "results": {"form": None},
        "approvals": {"cause": None},
        "epochs": {"withheld": []},
    }
    return _map_rows(content, lambda table, row: added.get(table, {}) | row)


_UPGRADES = {1: _upgrade_from_1}
"""For each old version, the function that turns a file's content into the next version's."""
