"""The names that open runs and exports hold. Add to these tables, and never change an entry."""

from dataclasses import fields
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import AsyncMock
from uuid import UUID

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from latchwork import Attachment, Document, Pending, Refused, Retry, feedback, names
from latchwork.activities import registry
from latchwork.activities.call.execution import TimedOut
from latchwork.activities.runtime import consistency
from latchwork.activities.runtime.attempt import Stopped, WrongWorker
from latchwork.activities.runtime.loaded_run import HookFailed
from latchwork.agents.errors import WrongAnswer
from latchwork.agents.hooks.recorder import tag
from latchwork.agents.hooks.user_code import Interrupted
from latchwork.agents.strategies import PlanStep
from latchwork.agents.values.parameters import InvalidValue
from latchwork.gateway import ModelError
from latchwork.machine import commands, events
from latchwork.machine.call import CallState, CallStatus, Effect, WorkState
from latchwork.machine.run import Halt, Phase, RunState, RunStatus
from latchwork.machine.stops import StopReason
from latchwork.mcp.connection import ConnectionFailed
from latchwork.mcp.results import ErrorResult
from latchwork.replay.values import untag
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.runs.starting import Fetch, Submit
from latchwork.store.schedules.firings import Fire
from latchwork.transcript import Message, Native, ToolCall
from latchwork.workflows import run
from latchwork.workflows.agent_workflow import AgentWorkflow, EditWorkflow
from latchwork.workflows.schedules import FiringWorkflow

ACTIVITIES = {
    commands.Decide: "Decide",
    commands.ReplyWhileWaiting: "Reply",
    commands.Check: "Check",
    commands.Start: "Start",
    commands.Poll: "Look",
    commands.Close: "Close",
    commands.Withdraw: "Withdraw",
    Fire: "Fire",
    Submit: "Submit",
    Fetch: "Fetch",
    CheckEdit: "CheckEdit",
}
PAYLOAD_FIELDS = {
    commands.Decide: "turn",
    commands.Check: "turn position",
    commands.Start: "turn position",
    commands.Poll: "turn positions resumes park halt cancelling delayed",
    Fire: "schedule due_at",
    Submit: "principal request",
    Fetch: "run",
    CheckEdit: "edit is_result",
    events.Decided: "calls ending retry_in stop delayed",
    events.Launch: "run agent model ceilings",
    events.CallMoved: "position status resource retry_in stop child",
    events.PollResult: "calls cancelled asked resumes ceilings parked alarm_in",
    events.Closed: "ending",
    run.Setup: "state model heartbeat_seconds history_events parent decides_locally",
    RunState: "ceilings used version phase decider calls halt cancelling resumes looking woken "
    "ending delayed",
    CallState: "tool effect status resource brief occupation counted",
    Halt: "reason ceiling",
}
PAYLOAD_VALUES = {
    Effect: "read write irreversible",
    CallStatus: "proposed awaiting cleared blocked started succeeded failed refused unknown "
    "unconfirmed pending",
    WorkState: "idle busy sleeping",
    Phase: "deciding acting waiting halted closing ended",
    RunStatus: "running waiting halted succeeded failed cancelled",
    StopReason: "budget unknown_outcome unauthorized provider_unavailable provider_denied "
    "spend_cap stuck context model_changed fault unserved workflow_lost restored cancelled "
    "abandoned invalid_input model_error refusal empty cut_off gave_up invalid_output not_done "
    "stage_failed plan_failed not_undone suspended",
}
ERRORS = {
    Refused: "Refused",
    Retry: "Retry",
    WrongAnswer: "WrongAnswer",
    TimedOut: "TimedOut",
    InvalidValue: "InvalidValue",
    Stopped: "Stopped",
    HookFailed: "HookFailed",
    Interrupted: "Interrupted",
    ModelError: "ModelError",
    ErrorResult: "ServerError",
    ConnectionFailed: "McpConnectionFailed",
}
VALUES = {
    "latchwork.agents.context:Document": Document("text"),
    "latchwork.agents.strategies:PlanStep": PlanStep(id="a", tool="pay", arguments={}),
    "latchwork.attachment:Attachment": Attachment(b"GIF89a...", "parcel.gif"),
    "latchwork.transcript:Message": Message("user"),
    "latchwork.transcript:Native": Native("chat", "model", []),
    "latchwork.transcript:ToolCall": ToolCall("pay", "{}"),
    "Pending": Pending("settled", 60),
}


@pytest.fixture(autouse=True)
def every_class_renamed():
    kinds = (*ACTIVITIES, *ERRORS, WrongWorker, *map(type, VALUES.values()))
    before = {kind: (kind.__name__, kind.__qualname__, kind.__module__) for kind in kinds}
    for kind in kinds:
        kind.__name__ = kind.__qualname__ = kind.__module__ = "renamed"
    yield
    for kind in kinds:
        kind.__name__, kind.__qualname__, kind.__module__ = before[kind]


def test_workflows_signals_and_search_attributes():
    kinds = (run.RunWorkflow, AgentWorkflow, FiringWorkflow)
    found = [workflow._Definition.must_from_class(kind) for kind in kinds]
    assert [each.name for each in found] == ["LatchworkRun", "LatchworkAgent", "LatchworkFiring"]
    assert workflow._Definition.must_from_class(EditWorkflow).name == "LatchworkEditCheck"
    assert list(found[0].signals) == ["wake"]
    assert (run.AGENT.name, run.STATUS.name) == ("LatchworkAgent", "LatchworkStatus")
    assert names.REFUSED_ERROR == "Refused"


def test_activities():
    found = map(activity._Definition.must_from_callable, registry.activities_of(None))
    assert {each.arg_types[0]: each.name for each in found} == ACTIVITIES


def test_payloads():
    for kind, released in PAYLOAD_FIELDS.items():
        assert set(released.split()) - {each.name for each in fields(kind)} == set()
    for kind, released in PAYLOAD_VALUES.items():
        assert set(released.split()) - set(kind) == set()


async def test_the_failure_that_sends_work_to_another_worker(monkeypatch):
    async def lacking(*_):
        raise WrongWorker(None)

    runtime = SimpleNamespace(tenant_of=AsyncMock(return_value="default"))
    monkeypatch.setattr(registry, "Attempt", lambda _: SimpleNamespace(run_id=""))
    monkeypatch.setattr(consistency, "diagnosed", lacking)
    with pytest.raises(ApplicationError) as raised:
        await ActivityEnvironment().run(registry.activities_of(runtime)[0], None)
    assert [raised.value.type] == run._UNLESS_WRONG_WORKER.non_retryable_error_types == ["NotHere"]


def test_errors():
    for kind, name in ERRORS.items():
        error = kind.__new__(kind)
        assert (tag(error)["value"]["classes"][0], feedback.describe(error)) == (name, name)
    for kind in (Refused, Retry, TimedOut, InvalidValue, Stopped):
        stored = {"$": "error", "value": {"classes": [ERRORS[kind]], "message": ""}}
        assert isinstance(untag(stored), kind)

    class SoldOut(Refused): ...

    assert tag(SoldOut())["value"]["classes"] == ["SoldOut", "Refused"]


def test_values(monkeypatch):
    for name, value in VALUES.items():
        module, _, attribute = name.partition(":")
        if attribute:
            monkeypatch.delattr(f"{module}.{attribute}", raising=False)
        assert (tag(value)["class"], type(untag(tag(value)))) == (name, type(value))

    now = datetime.now(UTC)
    plain = [Decimal(1), now, now.date(), now.time(), timedelta(1), UUID(int=1), (), set()]
    assert [tag(each)["$"] for each in (*plain, frozenset())] == [
        *("Decimal", "datetime", "date", "time", "timedelta", "UUID", "tuple", "set", "frozenset")
    ]
