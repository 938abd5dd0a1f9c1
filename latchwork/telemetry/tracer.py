"""A tracer whose spans can take ids that were chosen earlier.

A run's span outlasts any process, so it is made when it ends. By then its children have named it.
"""

from contextvars import ContextVar
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from opentelemetry import trace

from latchwork.telemetry.providers import is_set

_chosen: ContextVar[trace.SpanContext | None] = ContextVar("chosen_ids", default=None)


def current() -> trace.Tracer | None:
    provider = trace.get_tracer_provider()
    return _tracer_of(provider) if is_set(provider) else None


def start_span(
    tracer: trace.Tracer, name: str, ids: trace.SpanContext | None, **options: Any
) -> trace.Span:
    token = _chosen.set(ids)
    try:
        return tracer.start_span(name, **options)
    finally:
        _chosen.reset(token)


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    tracer = provider.get_tracer("latchwork", version("latchwork"))
    # Each of the SDK's tracers has its own, so the host's other spans are not affected.
    if hasattr(tracer, "id_generator"):
        tracer.id_generator = _ChosenIds(tracer.id_generator)
    return tracer


class _ChosenIds:
    def __init__(self, otherwise: Any) -> None:
        self._otherwise = otherwise

    def generate_span_id(self) -> int:
        ids = _chosen.get()
        return ids.span_id if ids else int(self._otherwise.generate_span_id())

    def generate_trace_id(self) -> int:
        ids = _chosen.get()
        return ids.trace_id if ids else int(self._otherwise.generate_trace_id())

    def is_trace_id_random(self) -> bool:
        return True
