"""An OTLP/HTTP receiver on loopback."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    failed: bool
    attributes: dict
    links: list
    service: str


class Receiver:
    def __init__(self):
        self.posts = posts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                posts.append((self.path, self.headers, body))
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def everything(self):
        return b"".join(body for *_, body in self.posts).decode(errors="replace")

    def spans(self, name="", trace=None):
        """Those whose names start so, in the order of their starts."""
        found = [
            _span(span, _attributes(batch.resource)["service.name"])
            for body in self._bodies("/v1/traces")
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]
        wanted = (s for s in found if s.name.startswith(name) and trace in (None, s.trace))
        return sorted(wanted, key=lambda span: span.start)

    def metrics(self):
        """Every metric, once for each time that it was exported."""
        return [
            metric
            for body in self._bodies("/v1/metrics")
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in batch.scope_metrics
            for metric in scope.metrics
        ]

    def points(self, name):
        """Each series' labels and latest point. Every process reports its own running totals."""
        latest = {}
        for body in self._bodies("/v1/metrics"):
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                named = (
                    m for scope in batch.scope_metrics for m in scope.metrics if m.name == name
                )
                for metric in named:
                    for point in getattr(metric, metric.WhichOneof("data")).data_points:
                        labels = _attributes(point)
                        series = (str(batch.resource), *sorted(labels.items()))
                        latest[series] = (labels, point)
        return list(latest.values())

    def totals(self, name, label):
        """By one label: a counter's sum, or a histogram's count."""
        totals = {}
        for labels, point in self.points(name):
            value = point.count if hasattr(point, "count") else point.as_int or point.as_double
            totals[labels.get(label)] = totals.get(labels.get(label), 0) + value
        return totals

    def _bodies(self, path):
        return [body for posted_to, _, body in self.posts if posted_to == path]


def _span(span, service):
    return Span(
        span.name,
        *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        span.status.code == span.status.STATUS_CODE_ERROR,
        _attributes(span),
        [link.span_id.hex() for link in span.links],
        service,
    )


def _attributes(holder):
    return {each.key: _value(each.value) for each in holder.attributes}


def _value(value):
    held = getattr(value, kind := value.WhichOneof("value"))
    return [_value(each) for each in held.values] if kind == "array_value" else held
