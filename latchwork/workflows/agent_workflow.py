"""Two workflows that are started in order to get an answer from a worker.

An application's own workflow, in any language, starts `AgentWorkflow` as its child to run an agent.
The API starts `EditWorkflow`, because it cannot run the tools' code itself.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ChildWorkflowError, WorkflowAlreadyStartedError

from latchwork import names
from latchwork.machine.events import Launch
from latchwork.machine.run import RunState, RunStatus
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.runs.starting import Fetch, Submit
from latchwork.workflows.run import Setup, start_child

_FETCH_EVERY = timedelta(seconds=30)


@workflow.defn(name=names.AGENT_WORKFLOW, sandboxed=False)
class AgentWorkflow:
    """Starts a run on behalf of another workflow, and returns when the run has ended."""

    @workflow.run
    async def run(self, request: dict[str, Any]) -> dict[str, Any]:
        """Start the run, and return its `id`, `status`, `output`, `stop` and `usage`.

        Args:
            request: The body of `POST /v1/runs`, and the name of the `principal` to act as.

        Raises:
            ApplicationError: The request is invalid, or the principal may not be used.
        """
        body = {name: value for name, value in request.items() if name != "principal"}
        accepted = await _execute(Submit(str(request.get("principal", "")), body))
        launch = Launch(**accepted["launch"])
        setup = Setup(RunState(launch.ceilings), launch.model)
        # The outbox may have started the run's workflow first, or that workflow may be lost. The
        # loop below then waits by reading the run's row.
        with suppress(WorkflowAlreadyStartedError, ChildWorkflowError):
            cancel = workflow.ParentClosePolicy.REQUEST_CANCEL
            await (await start_child(launch, setup, cancel, accepted["task_queue"]))
        while not RunStatus((run := await _execute(Fetch(launch.run)))["status"]).ended:
            await workflow.sleep(_FETCH_EVERY)
        return run


@workflow.defn(name=names.EDIT_WORKFLOW, sandboxed=False)
class EditWorkflow:
    """Has a worker check the arguments that an approver has edited, or a callback's data."""

    @workflow.run
    async def run(self, command: CheckEdit) -> None:
        """Run the check, which stores its verdict on the edit's row.

        Args:
            command: The edit to check.
        """
        await workflow.execute_activity(
            names.stored_name(CheckEdit),
            command,
            start_to_close_timeout=timedelta(seconds=15),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2)),
        )


async def _execute(command: Submit | Fetch) -> dict[str, Any]:
    answer: dict[str, Any] = await workflow.execute_activity(
        names.stored_name(type(command)),
        command,
        start_to_close_timeout=timedelta(seconds=30),
        retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
    )
    if "refused" in answer:
        raise ApplicationError(answer["refused"], type=names.REFUSED_ERROR, non_retryable=True)
    return answer
