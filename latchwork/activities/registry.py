"""The table of activities, and the wrapper through which Temporal calls each of them.

To add an activity, give its command a `__stored_as__` name and add a line to `WORK`.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from latchwork import names
from latchwork.activities import decide, edit_check, poll, reply, run_call, start_run
from latchwork.activities.runtime import consistency
from latchwork.activities.runtime.attempt import Attempt, Superseded, WorkerFull, WrongWorker
from latchwork.activities.runtime.worker_state import Runtime
from latchwork.machine.commands import (
    Check,
    Close,
    Decide,
    Poll,
    ReplyWhileWaiting,
    Start,
    Withdraw,
)
from latchwork.store.db import tenancy
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.runs.starting import Fetch, Submit
from latchwork.store.schedules.firings import Fire

log = logging.getLogger(__name__)

Work = Callable[[Attempt, Any], Awaitable[Any]]

WORK: dict[type, Work] = {
    Decide: decide.decide,
    ReplyWhileWaiting: reply.reply,
    Check: run_call.run_call,
    Start: run_call.run_call,
    Poll: poll.poll,
    Close: poll.close,
    Withdraw: poll.withdraw,
    Fire: start_run.delete_leftover_schedule,
    Submit: start_run.submit,
    Fetch: start_run.fetch,
    CheckEdit: edit_check.check_edit,
}


def activities_of(runtime: Runtime) -> list[Callable[..., Any]]:
    """Return every activity, in the form that Temporal's worker takes.

    Args:
        runtime: The state that the activities share.
    """
    return [_activity(runtime, kind, work) for kind, work in WORK.items()]


def _activity(runtime: Runtime, kind: type, work: Work) -> Callable[..., Any]:
    async def carry_out(command: Any) -> Any:
        try:
            attempt = Attempt(runtime)
            with tenancy.within(await runtime.tenant_of(attempt.run_id)):
                return await consistency.diagnosed(work, attempt, command)
        except consistency.Mismatch:
            raise
        except Exception as error:
            if not isinstance(error, Superseded):
                ids = {"run_id": activity.info().workflow_id}
                log.warning("An activity failed.", exc_info=True, extra=ids)
            elsewhere = isinstance(error, WrongWorker | WorkerFull)
            failure = names.NOT_HERE_ERROR if elsewhere else names.stored_name(type(error))
        # An error's message can quote content, which must stay out of Temporal's history. So this
        # is raised outside the `except` block, where the original is not attached as its context.
        benign = ApplicationErrorCategory.BENIGN
        raise ApplicationError("See the worker's log.", type=failure, category=benign)

    carry_out.__annotations__["command"] = kind  # Temporal decodes the payload into this type.
    return activity.defn(name=names.stored_name(kind))(carry_out)
