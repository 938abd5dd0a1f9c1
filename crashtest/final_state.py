"""Collects what Latchwork and Temporal report once the scenes are over.

Latchwork is read through its REST API, and through SQL for what the API does not show.
"""

import asyncio
import json
from collections import defaultdict

import asyncpg
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from crashtest.evidence import CallRecord, RunRecord, Workflow
from crashtest.testbed import Testbed
from crashtest.waiting import within
from latchwork import names, views
from latchwork.steps import read_step
from latchwork.workflows.run import STATUS

SETTLE_SECONDS = 60
_CALLS = """
    select run, turn || '.' || position, tool, arguments, status,
           extract(epoch from started_at)::float, (select tenant from latchwork.runs where id = run)
    from latchwork.calls order by run, turn, position
"""
_LEFTOVERS = """
    select run || ' still holds a lock.' from latchwork.locks
    union all select run || ' still has an entry in the outbox.' from latchwork.outbox
"""
_OF_RUNS = f"WorkflowType = '{names.RUN_WORKFLOW}'"


async def collect(testbed: Testbed) -> None:
    """Wait for the deployment to settle, and add its runs, workflows and audit to the evidence.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    evidence, api_client = testbed.evidence, testbed.api_client
    await testbed.bank.until_all_sent()
    temporal = await Client.connect(testbed.cluster.temporal_address)
    db = await asyncpg.connect(testbed.cluster.database_url)
    runs: list[views.Run] = []

    async def is_settled() -> bool:
        """Return whether Temporal agrees with the runs, and no lock or outbox entry is left.

        A workflow closes a moment after its run ends, or later if its worker died just then.
        """
        runs[:] = [views.Run(**run) for run in await api_client.items("runs")]
        evidence.leftovers = [line for (line,) in await db.fetch(_LEFTOVERS)]
        listed = {each.id async for each in temporal.list_workflows(_OF_RUNS)}
        found = {name: await _workflow(temporal, name) for name in listed | {r.id for r in runs}}
        evidence.workflows = {name: workflow for name, workflow in found.items() if workflow}
        agreed = all(evidence.workflows.get(run.id) == Workflow.of(run) for run in runs)
        if not (settled := agreed and not evidence.leftovers):
            await asyncio.sleep(2)
        return settled

    try:
        await db.set_type_codec("json", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        await within(SETTLE_SECONDS, is_settled)
        calls, approvals = defaultdict(list), defaultdict(list)
        for run_id, *columns in await db.fetch(_CALLS):
            calls[run_id].append(CallRecord(*columns))
    finally:
        db.terminate()
    for approval in await api_client.items("approvals"):
        approvals[approval["run"]].append(views.Approval(**approval))
    for run in runs:
        steps = [read_step(step) for step in await api_client.items(f"runs/{run.id}/steps")]
        evidence.runs[run.id] = RunRecord(run, steps, approvals[run.id], calls[run.id])
    for call in await api_client.items("calls"):
        evidence.runs[call["run"]].toolset_call = views.ToolsetCall(**call)
    for page in await api_client.pages("audit/verify"):
        verified = views.Verification(**page)
        evidence.audit_entries += verified.entries
        evidence.audit_faults += verified.faults


async def _workflow(temporal: Client, name: str) -> Workflow | None:
    handle = temporal.get_workflow_handle(name)
    try:
        found = await handle.describe()
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
    if found.status is WorkflowExecutionStatus.COMPLETED:
        return Workflow(found.status.name, await handle.result())
    return Workflow(
        found.status.name if found.status else "", found.typed_search_attributes.get(STATUS)
    )
