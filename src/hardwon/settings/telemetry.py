"""Reads from the environment where to send spans and metrics. By default nothing is sent."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from hardwon.errors import UsageError, suggest
from hardwon.settings.schema import web_address

Signal = Literal["TRACES", "METRICS"]

_LANGSMITH = "https://api.smith.langchain.com"
_PROTOCOLS = ("http/protobuf", "grpc")


@dataclass(frozen=True)
class Otlp:
    """The settings of an OTLP exporter. `content` says whether spans include prompts and answers."""

    endpoint: str
    grpc: bool
    content: bool
    has_credential_provider: bool
    """Whether a plugin creates the exporter's HTTP session."""

    @property
    def is_langsmith(self) -> bool:
        return (urlsplit(self.endpoint).hostname or "").endswith(".smith.langchain.com")


@dataclass(frozen=True)
class LangSmith:
    """The settings for sending spans to LangSmith. `inputs` and `outputs` say which texts are included."""

    url: str
    project: str
    headers: Mapping[str, str] = field(repr=False)
    inputs: bool
    outputs: bool


def exporters(env: Mapping[str, str], signal: Signal) -> set[str]:
    """Return the names of a signal's exporters. Setting an OTLP endpoint turns on OTLP unless exporters are named."""
    if _true(env.get("OTEL_SDK_DISABLED")):
        return set()
    name = f"OTEL_{signal}_EXPORTER"
    known = {"otlp", "none", "prometheus"} if signal == "METRICS" else {"otlp", "none"}
    chosen = {
        part.strip() for part in env.get(name, "otlp" if _otel(env, signal, "ENDPOINT") else "none").lower().split(",")
    }
    if unknown := chosen - known:
        raise UsageError(f"{name} cannot be {min(unknown)!r}. {suggest(min(unknown), known)}")
    return chosen - {"none"}


def otlp(env: Mapping[str, str], signal: Signal) -> Otlp | None:
    """Return the OTLP settings for a signal, or None if the signal is not exported over OTLP."""
    if "otlp" not in exporters(env, signal):
        return None
    protocol = _otel(env, signal, "PROTOCOL") or _PROTOCOLS[0]
    if protocol not in _PROTOCOLS:
        raise UsageError(f"OTEL_EXPORTER_OTLP_PROTOCOL cannot be {protocol!r}. Use http/protobuf or grpc.")
    endpoint = _otel(env, signal, "ENDPOINT") or "http://localhost"
    if protocol != "grpc":
        _url("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        path = f"/v1/{signal.lower()}"
        if endpoint.rstrip("/").endswith(path) and f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT" not in env:
            raise UsageError(f"OTEL_EXPORTER_OTLP_ENDPOINT ends in {path}, which the exporter adds. Leave that off.")
    capture = env.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
    provided = any(re.fullmatch("OTEL_PYTHON_.*_CREDENTIAL_PROVIDER", name) for name in env)
    return Otlp(endpoint, protocol == "grpc", capture in ("true", "span_only", "span_and_event"), provided)


def langsmith(env: Mapping[str, str], project: str) -> LangSmith | None:
    """Return the LangSmith settings, or None if LangSmith tracing is off."""

    def setting(name: str) -> str | None:
        return env.get(f"LANGSMITH_{name}") or env.get(f"LANGCHAIN_{name}")

    if not _true(env.get("LANGSMITH_TRACING") or setting("TRACING_V2") or setting("TRACING")):
        return None
    if not (key := setting("API_KEY")):
        raise UsageError("LANGSMITH_TRACING is true, but LANGSMITH_API_KEY is not set. Set it, or turn tracing off.")
    project = setting("PROJECT") or project
    headers = {"x-api-key": key, "Langsmith-Project": project, "x-tenant-id": setting("WORKSPACE_ID")}
    return LangSmith(
        _url("LANGSMITH_ENDPOINT", setting("ENDPOINT") or _LANGSMITH).rstrip("/") + "/otel/v1/traces",
        project,
        {name: value for name, value in headers.items() if value},
        inputs=not _true(setting("HIDE_INPUTS")),
        outputs=not _true(setting("HIDE_OUTPUTS")),
    )


def _otel(env: Mapping[str, str], signal: Signal, name: str) -> str | None:
    return env.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}")


def _url(name: str, value: str) -> str:
    try:
        return web_address(value)
    except ValueError as error:
        raise UsageError(f"{name}: {error}.") from None


def _true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "1")
