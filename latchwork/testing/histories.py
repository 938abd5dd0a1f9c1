"""Replaying recorded workflow histories under the installed release."""

from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from latchwork.workflows.connection import CONVERTER
from latchwork.workflows.run import RunWorkflow


async def replay_histories(*paths: Path | str) -> None:
    """Raise if any history would take another course today. It needs no server.

    Each file is Temporal's JSON, from `Trial.save_history` or `temporal workflow show -o json`.
    """
    if not paths:
        raise ValueError("There are no histories to replay.")
    replayer = Replayer(workflows=[RunWorkflow], data_converter=CONVERTER)
    for path in map(Path, paths):
        try:
            await replayer.replay_workflow(
                WorkflowHistory.from_json(path.stem, path.read_text("utf-8-sig"))
            )
        except Exception as error:
            error.add_note(f"While replaying {path}")
            raise
