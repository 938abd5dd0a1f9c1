from tests.record.conftest import identical, replayed  # noqa: F401
from tests.streams.wire import api  # noqa: F401
