"""Sends spans to tracing backends. A send returns only once the backend has accepted the spans."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2
import requests
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision

from hardwon.errors import HardwonError
from hardwon.settings import telemetry
from hardwon.tracing import otel
from hardwon.tracing.span import trace_id
from hardwon.util.http import may_use_proxy, without_login
from hardwon.util.text import shorten
from hardwon.util.threads import in_thread

_SENDS_AT_ONCE = 4
_PAUSE_AFTER_FAILURE = 1.0
"""Seconds for which sends fail at once after a failure, so that they do not queue up behind a hung backend."""
_LANGSMITH_AGE = 23 * 3600
"""LangSmith refuses a run that started more than a day ago."""


class BackendUnavailable(HardwonError):
    """A tracing backend did not take the spans."""


@dataclass
class Backend:
    """A service that receives spans. `inputs` and `outputs` say whether the spans include that content."""

    name: str
    address: str
    deliver: Callable[[Sequence[ReadableSpan]], str | None]
    """Sends spans and blocks until done. It returns None on success, and otherwise what went wrong."""
    inputs: bool
    outputs: bool
    oldest: float | None = None
    """The age in seconds past which the backend refuses a span.

    If this is set, a run's spans are sent together when the run ends, parents first.
    """
    sampled: Callable[[str], bool] = lambda execution: True
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_SENDS_AT_ONCE))
    _paused_until: float = 0
    _last_problem: str = ""

    async def send(self, spans: Sequence[ReadableSpan]) -> None:
        """Send spans, or raise BackendUnavailable."""
        async with self._slots:
            if time.monotonic() >= self._paused_until:
                problem, error = await in_thread(lambda: self.deliver(spans))
                if not problem and not error:
                    return
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE
                self._last_problem = problem or f"{type(error).__name__}: {error}"
        raise BackendUnavailable(f"{without_login(self.address)} did not take the spans: {self._last_problem}.")


class _WithoutErrorText(BatchSpanProcessor):
    """Removes error text from the spans that tools create.

    OpenTelemetry records the message and the stack of any exception that passes through a span.
    """

    def on_end(self, span: ReadableSpan) -> None:
        super().on_end(otel.without_error_text(span))


def otlp_backend(settings: telemetry.Otlp) -> Backend:
    """Return the backend for an OTLP collector. The exporter reads the remaining OTEL_* variables itself."""
    exporter, provider = _exporter(settings), TracerProvider(resource=otel.resource(), shutdown_on_exit=False)
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # The application has not set up tracing. Without a provider, the spans that tools create would be lost.
        processor = BatchSpanProcessor if settings.content else _WithoutErrorText
        provider.add_span_processor(processor(_exporter(settings), schedule_delay_millis=200))
        trace.set_tracer_provider(provider)

    def deliver(spans: Sequence[ReadableSpan]) -> str | None:
        sent = exporter.export(spans) == SpanExportResult.SUCCESS
        return None if sent else "check the collector and the OTEL_EXPORTER_OTLP_* variables"

    def sampled(execution: str) -> bool:
        """Return whether a run is sampled. The empty context keeps the sampler from following the current span."""
        return (
            provider.sampler.should_sample(Context(), trace_id(execution), "chain").decision
            is Decision.RECORD_AND_SAMPLE
        )

    oldest = _LANGSMITH_AGE if settings.is_langsmith else None
    return Backend("otlp", settings.endpoint, deliver, settings.content, settings.content, oldest, sampled)


def langsmith_backend(settings: telemetry.LangSmith) -> Backend:
    """Return the backend for LangSmith.

    It posts the spans itself. The OTLP exporter would add OTEL_EXPORTER_OTLP_HEADERS, which holds another backend's
    keys.
    """
    headers = httpx2.Headers(settings.headers, encoding="utf-8")
    client = httpx2.Client(headers=headers, timeout=30, trust_env=may_use_proxy(settings.url))

    def deliver(spans: Sequence[ReadableSpan]) -> str | None:
        body = encode_spans(spans).SerializeToString()
        reply = client.post(settings.url, content=body, headers={"content-type": "application/x-protobuf"})
        if reply.is_success or reply.status_code == httpx2.codes.CONFLICT:  # a conflict means LangSmith has these runs
            return None
        return f"it answered {reply.status_code} {shorten(reply.text, 200)}; check the LANGSMITH_* variables"

    return Backend(
        "langsmith", f"{settings.url}#{settings.project}", deliver, settings.inputs, settings.outputs, _LANGSMITH_AGE
    )


async def flush_tool_spans() -> None:
    """Wait briefly for the spans that tools created to be exported.

    A thread is used because `force_flush` ignores its own timeout.
    """
    if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
        with suppress(TimeoutError):
            await asyncio.wait_for(in_thread(provider.force_flush), 0.5)


def _exporter(settings: telemetry.Otlp) -> SpanExporter:
    if settings.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    session = requests.Session()
    session.hooks["response"].append(_refuse_redirect)
    return over_http.OTLPSpanExporter(session=None if settings.has_credential_provider else session)


def _refuse_redirect(reply: requests.Response, **options: object) -> None:
    """Raise if the collector redirects.

    The exporter would neither follow the redirect nor report it, and the spans would be marked as sent.
    """
    if httpx2.codes.is_redirect(reply.status_code):
        raise BackendUnavailable("the collector redirects to another address")
