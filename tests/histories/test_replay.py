"""Today's workflow must take the course that the recorded ones took."""

import re

import pytest
from temporalio.workflow import NondeterminismError

from latchwork.testing import replay_histories
from latchwork.workflows.run import RunWorkflow
from tests.histories.record import FOLDER, SCENARIOS

HISTORIES = sorted(FOLDER.glob("*.json"))


def test_every_scenario_is_recorded():
    assert {path.name.split(".")[0] for path in HISTORIES} == {s.__name__ for s in SCENARIOS}
    assert "WORKFLOW_EXECUTION_CONTINUED_AS_NEW" in (FOLDER / "continued_as_new.json").read_text()
    assert "TIMER_FIRED" in (FOLDER / "expired.json").read_text()


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.stem)
async def test_it_replays_and_names_no_machine(path):
    await replay_histories(path)

    assert not re.search(r"\d@|\.py\b", path.read_text())


async def test_a_changed_workflow_is_caught(monkeypatch):
    monkeypatch.setattr(RunWorkflow, "_is_short", lambda *_: False)

    with pytest.raises(NondeterminismError, match=r"approved\.json"):
        await replay_histories(FOLDER / "approved.json")


async def test_a_history_saved_on_windows_reads_the_same(tmp_path):
    saved = tmp_path / "approved.json"
    saved.write_text((FOLDER / "approved.json").read_text(), "utf-8-sig", newline="\r\n")
    await replay_histories(saved)

    with pytest.raises(ValueError, match="no histories"):
        await replay_histories(*tmp_path.glob("*.missing"))
