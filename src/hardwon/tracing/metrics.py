"""Collects a worker's metrics. They count journal entries, so a replay or a retried activity counts nothing twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader, PeriodicExportingMetricReader

from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import AttemptError, ModelCall, Record, RunEnd, RunStart, ToolCall
from hardwon.errors import UsageError
from hardwon.settings import telemetry
from hardwon.tracing import otel

Readings = Callable[[], Iterable[tuple[int, Mapping[str, str]]]]
"""Returns a gauge's current values, each with its labels."""

_SECONDS = [0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 900, 3600]


class Metrics:
    def __init__(self, env: Mapping[str, str], project: str, *, breakers: Readings, backlog: Readings) -> None:
        self._env = env
        self._labels = {"project": project}
        self._stop_serving: Callable[[], None] = lambda: None
        self._provider = MeterProvider(self._readers(), otel.resource(), shutdown_on_exit=False)
        meter = self._provider.get_meter("hardwon")
        self._started = meter.create_counter("hardwon.runs.started", "{run}", "Runs that began")
        self._ended = meter.create_counter("hardwon.runs.ended", "{run}", "Runs that ended")
        self._turns = meter.create_counter("hardwon.turns", "{turn}", "Model calls that ended")
        self._tokens = meter.create_counter("hardwon.tokens", "{token}", "Tokens that were paid for")
        self._retries = meter.create_counter("hardwon.retries", "{attempt}", "Attempts that met a transient fault")
        self._durations = {
            kind: meter.create_histogram(f"hardwon.{kind}.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS)
            for kind in ("run", "model", "tool")
        }
        for name, description, readings in (
            ("hardwon.breaker.open", "1 while calls to a model are held back", breakers),
            ("hardwon.record.backlog", "Ended runs that a sink has yet to take", backlog),
        ):
            meter.create_observable_gauge(name, [self._observer(readings)], description=description)

    def count(self, execution: str, position: Position, entry: Record) -> None:
        """Update the metrics for a journal entry that has just been written."""
        labels = self._labels
        match entry:
            case RunStart():
                self._started.add(1, labels)
            case RunEnd():
                labels = labels | {"status": entry.status}
                self._ended.add(1, labels)
                self._durations["run"].record(max(0, entry.time - ids.started_ms(execution) / 1000), labels)
            case ModelCall() if not entry.reused_from:
                labels = labels | {"model": entry.model}
                self._tokens.add(entry.usage.input_tokens, labels | {"type": "input"})
                self._tokens.add(entry.usage.output_tokens, labels | {"type": "output"})
                labels = labels | _status(entry)
                self._turns.add(1, labels)
                self._durations["model"].record(max(0, entry.ended - entry.time), labels)
            case ToolCall() if not entry.reused_from:
                # A model can invent any number of tool names, and each name would create a new time series.
                name = "(unknown)" if entry.failure and entry.failure.type == FailureKind.UNKNOWN_TOOL else entry.name
                self._durations["tool"].record(
                    max(0, entry.ended - entry.time), labels | {"tool": name} | _status(entry)
                )
            case AttemptError():
                self._retries.add(1, labels | {"error": entry.failure.type})

    def serve(self) -> None:
        """Serve the metrics to Prometheus, if the environment asks for that exporter."""
        if "prometheus" not in telemetry.exporters(self._env, "METRICS"):
            return
        from prometheus_client import start_http_server

        host = self._env.get("OTEL_EXPORTER_PROMETHEUS_HOST", "127.0.0.1")
        port = self._env.get("OTEL_EXPORTER_PROMETHEUS_PORT", "9464")
        try:
            self._stop_serving = start_http_server(int(port), host, self._registry)[0].shutdown
        except (OSError, ValueError, OverflowError) as error:
            raise UsageError(
                f"Metrics cannot be served at {host}:{port}: {error}. Set OTEL_EXPORTER_PROMETHEUS_PORT."
            ) from None

    def close(self) -> None:
        """Stop serving metrics. This blocks while the last values are sent."""
        self._stop_serving()
        self._provider.shutdown()

    def _observer(self, readings: Readings) -> Callable[[object], list[Observation]]:
        return lambda options: [Observation(value, {**self._labels, **labels}) for value, labels in readings()]

    def _readers(self) -> list[MetricReader]:
        readers: list[MetricReader] = []
        if otlp := telemetry.otlp(self._env, "METRICS"):
            readers.append(PeriodicExportingMetricReader(_exporter(otlp)))
        if "prometheus" in telemetry.exporters(self._env, "METRICS"):
            from opentelemetry.exporter.prometheus import PrometheusMetricReader
            from prometheus_client import CollectorRegistry

            self._registry = CollectorRegistry()
            readers.append(PrometheusMetricReader(scope_info_enabled=False, registry=self._registry))
        return readers


def _status(call: ModelCall | ToolCall) -> dict[str, str]:
    return {"status": "failed" if call.failure else "completed"}


def _exporter(settings: telemetry.Otlp) -> MetricExporter:
    if settings.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter()
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    return over_http.OTLPMetricExporter()
