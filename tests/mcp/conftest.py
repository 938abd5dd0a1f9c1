import pytest

from tests.mcp.servers import Faulty


@pytest.fixture
def faulty(tmp_path):
    return Faulty(tmp_path)
