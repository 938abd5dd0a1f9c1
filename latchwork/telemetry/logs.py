"""Log lines that name their run and trace."""

import json
import logging
from datetime import UTC, datetime

from opentelemetry import trace

from latchwork.store.rows import RunRow, StepRow
from latchwork.telemetry import context, conventions
from latchwork.text import jsonable

RUNS = logging.getLogger("latchwork.runs")
"""At INFO, a line for each start, stop, approval and guard. None holds content."""

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def log_ids() -> dict[str, str]:
    """Whichever of `run_id`, `trace_id` and `span_id` the calling code has."""
    ids = {"run_id": run_id} if (run_id := context.current_run()) else {}
    if (span := trace.get_current_span().get_span_context()).is_valid:
        ids["trace_id"] = trace.format_trace_id(span.trace_id)
        ids["span_id"] = trace.format_span_id(span.span_id)
    return ids


class JsonFormatter(logging.Formatter):
    """One object a line, in ASCII, with the ids and the record's `extra` fields."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        extra = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        if record.exc_info:
            extra["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            extra["stack"] = record.stack_info
        return json.dumps(jsonable(line | log_ids() | extra | line))


def note(run: RunRow, step: StepRow) -> None:
    if guard := conventions.guard_of(step):
        event = f"guard {guard}"
    elif step.kind == "approval":
        event = f"approval {step.status}: {step.name}"
    elif step.kind == "run":
        event = f"run {step.status}: {step.name}" if step.status else f"run {step.name}"
    elif step.number == 1:
        event = "run started"
    else:
        return
    span_id = trace.format_span_id(context.span_of(run).span_id)
    ids = {"run_id": run.id, "trace_id": run.trace_id, "span_id": span_id}
    RUNS.info("%s", event, extra=ids | {"agent": run.agent, "step": step.number})
