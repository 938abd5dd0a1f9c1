# The adapters' guides run other frameworks, whose telemetry this import turns off.
import tests.adapters.conftest  # noqa: F401
