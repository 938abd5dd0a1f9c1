import pytest

from tests.runtime.shop import Shop


@pytest.fixture
def shop():
    return Shop()
