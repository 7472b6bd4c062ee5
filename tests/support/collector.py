"""A loopback OTLP collector, HTTP and gRPC, that keeps what it is sent. It stands in for LangSmith too."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server


def values(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


@dataclass
class Seen:
    span: object
    service: str

    def __getattr__(self, name):
        return getattr(self.span, name)

    def __getitem__(self, key):
        return values(self.span.attributes).get(key)


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.requests, self.metrics = [], [], set()
        self.status = 200
        self.forward = lambda spans: None
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        add_TraceServiceServicer_to_server(self, self._grpc)
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def Export(self, request, context=None):
        for resource in request.resource_spans:
            service = values(resource.resource.attributes)["service.name"]
            spans = [Seen(span, service) for scope in resource.scope_spans for span in scope.spans]
            self.forward(spans)
            self.spans += spans
        return ExportTraceServiceResponse()

    def roots(self):
        return [span for span in self.spans if not span.parent_span_id]

    def outline(self):
        """Return the one tree that the spans must form, as indented names."""
        (root,) = self.roots()
        assert len({span.span_id for span in self.spans}) == len(self.spans), "a span came twice"
        assert {span.trace_id for span in self.spans} == {root.trace_id}

        def lines(span, depth):
            yield "  " * depth + span.name
            children = [child for child in self.spans if child.parent_span_id == span.span_id]
            for child in sorted(children, key=lambda child: child.start_time_unix_nano):
                assert span.start_time_unix_nano <= child.start_time_unix_nano <= child.end_time_unix_nano
                yield from lines(child, depth + 1)

        drawn = list(lines(root, 0))
        assert len(drawn) == len(self.spans), "a span has no parent"
        return drawn

    def close(self):
        self._grpc.stop(0)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith("/v1/metrics"):
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics |= {metric.name for scope in resource.scope_metrics for metric in scope.metrics}
        else:
            self.server.requests.append((self.path, self.headers, body))
            self.server.Export(ExportTraceServiceRequest.FromString(body))
        self.send_response(self.server.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
