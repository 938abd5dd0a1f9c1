"""Reads the published toolsets, and shows a toolset's run to its caller as one call.

Nothing here is stored. A call's status, result and message all follow from the rows that any run
has, so they cannot disagree with the run's record.
"""

import json
from dataclasses import replace
from datetime import UTC
from typing import Any

from latchwork import feedback, views
from latchwork.agents.definition import Definition
from latchwork.machine.call import IN_DOUBT, CallStatus, Effect
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.machine.waits import Wait
from latchwork.store import definitions, transcripts
from latchwork.store.auth.access import READABLE_METADATA, SEES_RUN, one_visible
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import add_parameter
from latchwork.store.guards import pauses
from latchwork.store.guards.toolset_threads import call_id
from latchwork.store.paging import page_of
from latchwork.store.queries import audiences
from latchwork.store.runs import toolset_calls
from latchwork.store.workers.presence import UNSERVED
from latchwork.transcript import Message

# This takes the principal's id as $1, and its permissions as $2. Callers append conditions.
_CALLS = f"""
    select runs.*, call.tool, call.arguments, call.effect, call.status as call_status,
           call.waits_for, call.edited, call.child, call.signature,
           call.wait, call.wake_at, call.progress, {READABLE_METADATA} as readable,
           approval.id as approval, approval.status as verdict, approval.reason as verdict_reason,
           outcome.text as outcome, messages.body, results.text as result, results.form,
           (select output from runs as child where child.id = call.child) as answer,
           exists (select from steps where run = runs.id and status = 'stopping'
                   and number < outcome.number) as came_after_stop
    from (select runs.*, {UNSERVED} as unserved, {READABLE_METADATA} as readable from runs
          where toolset_call and {SEES_RUN}) as runs
    left join calls as call on call.run = runs.id
    left join messages on (messages.run, messages.number) = (runs.id, call.message)
    left join results on (results.run, results.message) = (runs.id, call.message)
    left join lateral (select * from approvals where run = runs.id
                       order by number desc limit 1) as approval on true
    left join lateral (select number, text from steps where run = runs.id and kind = 'tool'
                       order by number desc limit 1) as outcome on true
    where true
"""
_STATUS_OF_VERDICT: dict[str, views.ToolsetCallStatus] = {
    "rejected": "rejected",
    "withdrawn": "rejected",
    "expired": "expired",
}
_STATUS_OF_STOP: dict[str, views.ToolsetCallStatus] = {
    StopReason.CANCELLED: "cancelled",
    StopReason.ABANDONED: "expired",
}
# The row's own phrase for these waits is a label with no time, which tells a caller too little.
_REASON_OF_WAIT: dict[str, str] = {
    Wait.TIMER: "It will not start before {time}.",
    Wait.RETRY: "It will be tried again at {time}.",
    Wait.CALLBACK: "It has begun, and waits until {time} for an outside system's result.",
    Wait.CHILD: "It waits for its sub-agent, whose run is {child}.",
}


async def published(db: Queryable, principal: Principal) -> list[views.ToolsetInfo]:
    """Return the published toolsets, each with the tools that a principal may use.

    Args:
        db: The database.
        principal: The caller.

    Raises:
        Forbidden: The principal lacks the permission `run`.
    """
    principal.require("run", "Listing toolsets")
    paused = await pauses.paused(db)
    return [
        views.ToolsetInfo(
            name=each.name,
            version=digest,
            description=each.description,
            trust_mcp_clients=each.strategy["trust_mcp_clients"],
            tools=_usable_tools(each, principal, paused),
        )
        for digest, each in (await definitions.published(db)).items()
        if each.is_toolset
    ]


async def tools(db: Queryable, principal: Principal, name: str) -> list[views.ToolsetTool]:
    """Return those of a toolset's tools that a principal may use.

    Args:
        db: The database.
        principal: The caller.
        name: The toolset's name.

    Raises:
        Forbidden: The principal lacks the permission `run`.
        NotFound: There is no such toolset.
    """
    principal.require("run", "Listing a toolset's tools")
    definition, _ = await toolset_calls.published_toolset(db, name)
    return _usable_tools(definition, principal, await pauses.paused(db))


def _usable_tools(
    toolset: Definition, principal: Principal, paused: dict[str, str]
) -> list[views.ToolsetTool]:
    found = []
    for name in toolset.listed:
        outline = toolset.outline["tools"][name]
        options = outline["options"]
        if options.get("requires") is None or principal.can(options["requires"]):
            found.append(
                views.ToolsetTool(
                    **dict(toolset.tools[name]),
                    paused_by=paused.get(name),
                    untrusted=bool(options.get("untrusted")),
                    has_key=bool(options.get("key")),
                    has_undo="undo" in outline["hooks"],
                )
            )
    return found


async def call(db: Queryable, principal: Principal, id: str) -> views.ToolsetCall:
    """Return one call.

    Args:
        db: The database.
        principal: The reader.
        id: The call's id.

    Raises:
        NotFound: There is no such call, or the principal may not see it.
    """
    sql = f"{_CALLS} and runs.id = 'run_' || substr($3, 6) and starts_with($3, 'call_')"
    return _view(await one_visible(db, principal, sql, "call", id))


async def outline(db: Queryable, run_id: str) -> dict[str, Any]:
    """Return a call's id, tool and status, which hold no content and so may go into a webhook.

    Args:
        db: The database.
        run_id: The id of the call's run.
    """
    [record] = await db.fetch(f"{_CALLS} and runs.id = $3", "", ["admin"], run_id)
    # A tool that was never offered has a name that the caller's model made up.
    tool = record["tool"] if record["signature"] else None
    return {"id": call_id(run_id), "tool": tool, "status": _status(record)}


async def statuses(db: Queryable, run_ids: list[str]) -> dict[str, views.ToolsetCallStatus]:
    """Return the status of each of some calls, by the id of its run.

    Args:
        db: The database.
        run_ids: The ids of calls' runs that the reader may see.
    """
    records = await db.fetch(f"{_CALLS} and runs.id = any($3)", "", ["admin"], run_ids)
    return {record["id"]: _status(record) for record in records}


@browses
async def calls(
    db: Queryable,
    principal: Principal,
    *,
    toolset: str | None = None,
    thread: str | None = None,
    user: str | None = None,
    beside: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> views.Page[views.ToolsetCall]:
    """Return a page of the calls that a principal may see, newest first.

    Args:
        db: The database.
        principal: The reader.
        toolset: Only this toolset's calls.
        thread: Only calls on this thread.
        user: Only calls for this user.
        beside: Only calls with the same principal, user and thread as the run with this id.
        before: The cursor, which is a run's number, or None for the first page.
        limit: The size of a page.
    """
    asked = (principal.id, list(principal.permissions))
    sql, values = "and toolset_call", list[Any](asked)
    for column, value in {"agent": toolset, "thread": thread, "end_user": user}.items():
        if value is not None:
            sql += f" and {column} = {add_parameter(values, value)}"
    if beside:
        own = f"from runs as own where own.id = {add_parameter(values, beside)}"
        sql += f""" and principal = (select principal {own}) and thread = (select thread {own})
                    and end_user is not distinct from (select end_user {own})"""
    numbers = await audiences.run_numbers(db, principal, sql, values, before, limit + 1)
    sql = f"{_CALLS} and runs.number = any($3) order by runs.number desc"
    records = await db.fetch(sql, *asked, numbers)
    return page_of(records, limit, _view)


def _view(record: Any) -> views.ToolsetCall:
    # The call has no row until a worker has proposed it, and an erased run's input is only a mark.
    asked = record["input"] if isinstance(record["input"], dict) else {}
    status, tool = _status(record), record["tool"] or asked.get("tool", record["input"])
    told, has_arguments = _told(record, status, tool), record["arguments"] or record["edited"]
    return views.ToolsetCall(
        id=call_id(record["id"]),
        run=record["id"],
        toolset=record["agent"],
        tool=tool,
        arguments=record["arguments"] if has_arguments else asked.get("arguments", {}),
        user=record["end_user"],
        context=asked.get("context"),
        status=status,
        result=_result(record) if status == "succeeded" and not told.failed else None,
        attachments=list(told.attachments),
        reason=_reason(record, status, told),
        progress=record["progress"] if status in ("running", "waiting") else None,
        queued_since=record["queued_since"] if status == "running" else None,
        message=(told.framed or told).text,
        metadata=record["readable"],
        **{name: record[name] for name in ("approval", "thread", "principal")},
        **{name: record[name] for name in ("tenant", "untrusted", "created_at", "erased_at")},
    )


def _status(record: Any) -> views.ToolsetCallStatus:
    """Return a call's status. One that has no outcome is `running` or `waiting` with its run."""
    own, run = record["call_status"], RunStatus(record["status"])
    if own == CallStatus.SUCCEEDED:
        return "succeeded"
    if own in IN_DOUBT:
        return "unknown"
    stopped = _STATUS_OF_STOP.get(record["cancel_reason"]) if record["came_after_stop"] else None
    if own == CallStatus.REFUSED:
        return _STATUS_OF_VERDICT.get(record["verdict"]) or stopped or "refused"
    if own == CallStatus.FAILED:  # A cancel interrupts a read or a sub-agent, but not a mutation.
        is_interruptible = record["effect"] == Effect.READ or record["child"]
        return stopped if stopped and is_interruptible else "failed"
    if run.ended:
        return _STATUS_OF_STOP.get(record["stop_reason"], "failed")
    return "running" if run is RunStatus.RUNNING else "waiting"


def _told(record: Any, status: views.ToolsetCallStatus, tool: str) -> Message:
    """Return what an agent's model would be told of the call, as far as that suits a caller's."""
    if record["erased_at"]:
        return Message("tool", feedback.erased(tool, status), failed=True)
    if status in ("running", "waiting"):
        return Message("tool", feedback.pending(tool, _wait(record, status)), failed=True)
    if record["call_status"] is None:
        return Message("tool", feedback.cancelled(tool), failed=True)
    # A step has text of its own if the outcome is unknown, or has changed since it was first told.
    if record["outcome"] is not None:
        return Message("tool", record["outcome"], failed=status != "succeeded")
    told = transcripts.load(record["body"])
    if record["has_handles"]:  # The caller's model has no `read_result`.
        total = len(record["result"])
        edited = feedback.edited(record["arguments"]) if record["edited"] else ""
        note = f"{edited} {feedback.cut_short(len(told.text), total, total, None)}"
        return replace(told, note=note.strip())
    return told


def _result(record: Any) -> Any:
    """Return the whole value that a call's tool returned."""
    if record["child"]:
        return record["answer"]
    if record["form"] == "json":
        try:
            return json.loads(record["result"])
        except ValueError:  # It was too long to be stored whole, or redaction has broken it.
            return record["result"]
    return None if record["form"] == "note" else record["result"]


def _reason(record: Any, status: views.ToolsetCallStatus, told: Message) -> str | None:
    if record["erased_at"] or (status == "succeeded" and not told.failed):
        return None
    if status in ("running", "waiting"):
        return _wait(record, status)
    if status == "rejected":
        return record["verdict_reason"]  # type: ignore[no-any-return]
    if record["call_status"] is None or (record["came_after_stop"] and status != "unknown"):
        return str(record["stop_detail"])
    return feedback.cause_in(told.text)


def _wait(record: Any, status: views.ToolsetCallStatus) -> str | None:
    """Return what an open call waits for, if it is not simply under way."""
    if record["status"] == RunStatus.HALTED:
        return str(record["stop_detail"])
    if status == "waiting" and record["verdict"] == "pending":
        return "A person must approve it."
    if not record["unserved"] and (reason := _REASON_OF_WAIT.get(record["wait"])):
        time = record["wake_at"] and f"{record['wake_at'].astimezone(UTC):%F %T} UTC"
        return reason.format(time=time, child=record["child"])
    why: str | None = record["unserved"] or record["waits_for"]
    return why
