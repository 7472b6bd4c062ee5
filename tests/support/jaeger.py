"""A real Jaeger, on loopback ports of its own.

conda-forge has Jaeger 1.31, and OTLP came in 1.35. So spans reach it as they would through an OpenTelemetry
Collector: received as OTLP, and passed on in Zipkin's format with their ids, times and attributes unchanged.
"""

import subprocess
from contextlib import contextmanager, suppress

import httpx2

from support.collector import values
from support.programs import free_ports, program
from support.project import until

PORTS = [
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "query.grpc-server.host-port",
    "collector.http-server.host-port",
    "collector.grpc-server.host-port",
    "http-server.host-port",
    *(f"processor.{name}.server-host-port" for name in ("jaeger-binary", "jaeger-compact", "zipkin-compact")),
]


def get(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False)
    return None


def as_zipkin(span):
    return {
        "traceId": span.trace_id.hex(),
        "id": span.span_id.hex(),
        **({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {}),
        "name": span.name,
        "timestamp": span.start_time_unix_nano // 1000,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
        "localEndpoint": {"serviceName": span.service},
        "tags": {key: str(value) for key, value in values(span.attributes).items()}
        | ({"error": "true"} if span.status.code == 2 else {}),
    }


@contextmanager
def jaeger(collector):
    """Pass on what the collector receives, and yield the URL of Jaeger's UI and API."""
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(PORTS))]
    ui, zipkin, admin = (f"http://{address}" for address in addresses[:3])
    flags = [f"--{flag}={address}" for flag, address in zip(PORTS, addresses, strict=True)]

    def forward(spans):
        httpx2.post(f"{zipkin}/api/v2/spans", json=[*map(as_zipkin, spans)], trust_env=False).raise_for_status()

    command = [program("jaeger-all-in-one", "jaeger-all-in-one"), *flags]
    with subprocess.Popen(command, env={"JAEGER_DISABLED": "true"}, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: (reply := get(admin)) and reply.is_success and get(zipkin))
            collector.forward = forward
            yield ui
        finally:
            server.kill()
