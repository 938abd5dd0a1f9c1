from functools import partial

import pytest

from tests.toolsets.bank import Bank
from tests.webhooks.conftest import config, configure, receiver  # noqa: F401


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def call(latchwork, bank):
    """Calls a tool of the bank."""
    return partial(latchwork.call, bank.toolset)
