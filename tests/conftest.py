import gc

import pytest

from latchwork.steps import Step, read_step
from latchwork.store.rows import StepRow
from latchwork.store.transaction import RunTransaction
from tests.api.streams.wire import api  # noqa: F401
from tests.provider import MockProvider
from tests.provider.breaks import find_breaks
from tests.provider.identity import clouds, no_metadata_lookups  # noqa: F401
from tests.replay.conftest import identical, replayed  # noqa: F401

pytest_plugins = ["latchwork.testing.plugin"]

# Otherwise the collector scans the providers' SDKs over and over.
gc.set_threshold(50_000)

# `make test` leaves these to `make test-slow`, to stay under ten minutes on two cores.
SLOW = (
    "tests/activities/call/test_callbacks.py",
    "tests/activities/call/test_concurrency.py",
    "tests/activities/call/test_hook_answers.py",
    "tests/activities/call/test_timers.py",
    "tests/activities/context/test_instructions.py",
    "tests/activities/context/test_pdf_pages.py",
    "tests/activities/context/test_rejected_content.py",
    "tests/activities/guards/test_later_writes.py",
    "tests/activities/guards/test_undo_of_children.py",
    "tests/activities/model/test_attachments.py",
    "tests/activities/model/test_clouds.py",
    "tests/activities/strategies/test_pipeline_state.py",
    "tests/activities/test_configuration.py",
    "tests/activities/test_fairness.py",
    "tests/activities/test_workflow_grant.py",
    "tests/adapters/",
    "tests/api/console/",
    "tests/api/routes/test_proxies.py",
    "tests/api/routes/test_teams.py",
    "tests/api/streams/test_agui_client.py",
    "tests/api/test_disclosure.py",
    "tests/api/test_fuzz.py",
    "tests/bench/test_large.py",
    "tests/bench/test_running.py",
    "tests/cli/test_dev.py",
    "tests/cli/test_errors.py",
    "tests/cli/test_init.py",
    "tests/cli/test_post_mortem.py",
    "tests/cli/test_production.py",
    "tests/cli/test_prompt.py",
    "tests/cli/test_reload.py",
    "tests/cli/test_runs.py",
    "tests/cli/test_waits.py",
    "tests/crashtest/",
    "tests/deploy/test_actions.py",
    "tests/deploy/test_alerts.py",
    "tests/deploy/test_cloud.py",
    "tests/deploy/test_compose.py",
    "tests/deploy/test_hosted_postgres.py",
    "tests/deploy/test_memory.py",
    "tests/deploy/test_outages.py",
    "tests/deploy/test_rate.py::test_the_client",
    "tests/deploy/test_silence.py",
    "tests/deploy/test_version.py",
    "tests/docs/test_docstrings.py",
    "tests/docs/test_examples.py::test_python_examples[langgraph",
    "tests/docs/test_examples.py::test_python_examples[openai-agents",
    "tests/docs/test_examples.py::test_python_examples[pydantic-ai",
    "tests/docs/test_tutorial.py",
    "tests/embedded/test_faults.py",
    "tests/evals/test_trials.py::test_the_command_runs",
    "tests/examples/test_demo.py",
    "tests/examples/test_digest_runs.py",
    "tests/examples/test_payables.py",
    "tests/examples/test_ticket_triage.py",
    "tests/gateway/test_connections.py::test_no_call_waits",
    "tests/machine/test_walk.py::test_random_runs",
    "tests/machine/test_walk.py::test_three_calls",
    "tests/machine/test_walk.py::test_two_calls",
    "tests/mcp/test_connections.py",
    "tests/mcp/test_credentials.py",
    "tests/mcp/test_faults.py",
    "tests/mcp/test_reference.py",
    "tests/mcp/test_serving.py",
    "tests/release/test_exports.py::test_the_rest",
    "tests/release/test_interface.py",
    "tests/release/test_restore.py",
    "tests/release/test_tours.py",
    "tests/release/test_upgrade.py",
    "tests/relevance/test_recall.py::test_by_words_and_meaning",
    "tests/replay/test_commands.py",
    "tests/replay/test_composition.py",
    "tests/replay/test_forks.py",
    "tests/replay/test_tau.py",
    "tests/simulation/",
    "tests/store/erasure/test_command.py",
    "tests/store/erasure/test_everywhere.py::test_a_user",
    "tests/store/erasure/test_retention.py::test_old_runs",
    "tests/store/schedules/test_commands.py",
    "tests/store/test_audiences.py::test_every_way",
    "tests/store/test_carry_over.py",
    "tests/store/test_erasure_of_copies.py",
    "tests/store/test_inheritance.py",
    "tests/store/test_large_database.py",
    "tests/store/test_skipped_firings.py",
    "tests/tau/",
    "tests/telemetry/test_secrets.py",
    "tests/telemetry/test_services.py",
    "tests/tenants/test_administration.py",
    "tests/tenants/test_commands.py",
    "tests/tenants/test_every_route.py",
    "tests/tenants/test_model_credentials.py",
    "tests/tenants/test_upkeep.py",
    "tests/test_extras.py",
    "tests/test_packaging.py",
    "tests/testing/test_plugin.py::test_the_fixture_needs",
    "tests/toolsets/",
    "tests/webhooks/test_approval_events.py",
    "tests/webhooks/test_content.py",
    "tests/webhooks/test_endpoints.py",
    "tests/webhooks/test_slack_app.py",
    "tests/workflows/",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def declared_steps(monkeypatch):
    """Every step that any test writes must fit its kind's class in latchwork/steps.py."""
    write, misfits = RunTransaction.step, set()

    def checked(ledger, *arguments, **options):
        write(ledger, *arguments, **options)
        row = ledger.pending(StepRow)[-1][0]
        kind = type(read_step(vars(row) | dict.fromkeys(("call", "effect", "arguments"))))
        keys = getattr(kind.model_fields["detail"].annotation, "__optional_keys__", ())
        if kind is Step or row.detail.keys() - keys:
            misfits.add((row.kind, row.status, *row.detail.keys() - keys))

    monkeypatch.setattr(RunTransaction, "step", checked)
    yield
    assert misfits == set()


@pytest.fixture
async def provider(latchwork):
    """A strict provider. Each request to it must extend the last, or start a recorded epoch."""
    async with MockProvider() as mock:
        yield mock
    assert [request.refusal for request in mock.refused] == []
    pool = (await latchwork.backend()).pool
    sent = "select detail->>'request' from steps where coalesce(detail->>'aside', detail->>'only')"
    asides = {sha for (sha,) in await pool.fetch(f"{sent} is not null")}
    # An epoch's step names its first request, unless the epoch began with a summary.
    firsts = await pool.fetch(
        """select detail->>'request' from steps where kind = 'epoch' union (
           select distinct on (detail->>'epoch') detail->>'request' from steps
           where detail->>'epoch' is not null and detail->>'aside' is null
           order by detail->>'epoch', created_at)"""
    )
    epochs = {sha for (sha,) in firsts}
    # An aside or a search branches off its conversation, which then goes on without it.
    breaks = find_breaks(request for request in mock.requests if request.sha256 not in asides)
    assert [request for request in breaks if request.sha256 not in epochs] == []
