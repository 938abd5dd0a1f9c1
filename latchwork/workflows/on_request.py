"""A run as a child of someone's own workflow, in any language and with no import of ours."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ChildWorkflowError, WorkflowAlreadyStartedError

from latchwork import names
from latchwork.machine.events import Launch
from latchwork.machine.run import RunState, RunStatus
from latchwork.store.submitting import Fetch, Submit
from latchwork.workflows.run import Setup, start_child

_POLL = timedelta(seconds=30)


@workflow.defn(name=names.AGENT_WORKFLOW, sandboxed=False)
class AgentWorkflow:
    """Takes the body of `POST /v1/runs` and a `principal`. Returns when the run has ended."""

    @workflow.run
    async def run(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {name: value for name, value in request.items() if name != "principal"}
        accepted = await _execute(Submit(str(request.get("principal", "")), body))
        launch = Launch(**accepted["launch"])
        setup = Setup(RunState(launch.ceilings), launch.model)
        # If the outbox was quicker, or the run loses its workflow, it is polled.
        with suppress(WorkflowAlreadyStartedError, ChildWorkflowError):
            cancel = workflow.ParentClosePolicy.REQUEST_CANCEL
            await (await start_child(launch, setup, cancel, accepted["task_queue"]))
        while not RunStatus((run := await _execute(Fetch(launch.run)))["status"]).ended:
            await workflow.sleep(_POLL)
        return run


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
