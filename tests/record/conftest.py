import pytest

from latchwork.record.files import parse_export
from latchwork.record.replay import replay
from tests.runtime.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def replayed(latchwork, latchwork_workbench):
    """The report on a run, under these agents."""

    async def report(run, *agents):
        export = parse_export(await latchwork.client.export(run.id), run.id)
        return await replay(export, agents, latchwork_workbench)

    return report


@pytest.fixture
def identical(replayed):
    """Checks a run both under its own agent and with none."""

    async def check(run, agent):
        for agents in ([agent], []):
            report = await replayed(run, *agents)
            assert report.identical, f"With {agents}: {report}"

    return check
