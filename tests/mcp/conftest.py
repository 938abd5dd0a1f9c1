import pytest

from tests.mcp.servers import Faulty


@pytest.fixture
def faulty(tmp_path):
    return Faulty(tmp_path)


@pytest.fixture(autouse=True)
def no_error_in_the_background(caplog):
    """Connections are opened and closed by tasks and callbacks, whose errors are only logged."""
    yield
    logged = [*caplog.get_records("call"), *caplog.records]
    errors = (each for each in logged if each.name == "asyncio" and each.exc_info)
    assert [each.message for each in errors if "latchwork/mcp" in each.message] == []
