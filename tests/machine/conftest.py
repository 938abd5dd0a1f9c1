import gc

import pytest


@pytest.fixture(scope="package", autouse=True)
def no_collection():
    """A walk keeps what it makes, so looking for garbage would only slow it."""
    gc.disable()
    yield
    gc.enable()
