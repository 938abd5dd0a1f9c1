from tests.streams.wire import api  # noqa: F401
