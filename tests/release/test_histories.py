"""Today's workflows must take the course that a release's workflows took."""

import json

import pytest
import temporalio.worker
from temporalio.client import WorkflowHistory
from temporalio.workflow import NondeterminismError

from latchwork import Agent, Scripted
from latchwork.testing import replay_histories
from tests.release.releases import FIXTURES, RELEASES

# These were written by `run.save_history`, as a user's own would be. No script records them again.
SAVED = sorted(FIXTURES.glob("*/histories/*.json"))
APPROVED = FIXTURES / "3467fb7/histories/approved.json"


@pytest.fixture
async def replayer(latchwork, monkeypatch):
    """Replays with the workflows that a real worker registers, whichever modules they are in."""
    registered, initialise = {}, temporalio.worker.Worker.__init__

    def note(worker, client, **options):
        registered.update(workflows=options["workflows"], data_converter=client.data_converter)
        initialise(worker, client, **options)

    monkeypatch.setattr(temporalio.worker.Worker, "__init__", note)
    await latchwork.serve(Agent("idle", Scripted([])))
    return temporalio.worker.Replayer(**registered)


@pytest.mark.parametrize("release", RELEASES, ids=str)
async def test_every_workflow_replays(release, replayer):
    histories = release.read("histories.json.xz")
    results = {}

    async with replayer.workflow_replay_iterator(_parsed(histories)) as replays:
        for name in histories:
            results[name] = (await anext(replays)).replay_failure

    assert results == dict.fromkeys(histories)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
async def test_a_saved_history_replays(path):
    await replay_histories(path)


async def test_a_history_that_took_another_course_is_caught(tmp_path):
    (other := tmp_path / "other.json").write_text(
        APPROVED.read_text().replace('"Decide"', '"Guess"')
    )

    with pytest.raises(NondeterminismError, match=r"other\.json"):
        await replay_histories(other)


async def test_a_history_saved_on_windows_reads_the_same(tmp_path):
    saved = tmp_path / "approved.json"
    saved.write_text(APPROVED.read_text(), "utf-8-sig", newline="\r\n")
    await replay_histories(saved)

    with pytest.raises(ValueError, match="no histories"):
        await replay_histories(*tmp_path.glob("*.missing"))


async def _parsed(histories):
    for history in histories.values():
        yield WorkflowHistory.from_json(history["id"], json.dumps({"events": history["events"]}))
