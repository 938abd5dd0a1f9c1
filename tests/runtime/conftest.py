import pytest

from tests.record.conftest import identical, replayed  # noqa: F401
from tests.runtime.shop import Shop


@pytest.fixture
def shop():
    return Shop()
