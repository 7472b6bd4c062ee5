"""Sets up logging. Log lines have keys removed and control characters escaped, and a worker's lines name their run."""

from __future__ import annotations

import json
import logging
from typing import Literal

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from hardwon.activities.runtime import CURRENT_RUN
from hardwon.tracing.span import trace_id
from hardwon.util.secrets import Scrubber
from hardwon.util.text import iso, printable

Style = Literal["plain", "text", "json"]


def set_up(scrub: Scrubber, style: Style) -> None:
    """Send logs to stderr. The "plain" style is for commands that a person watches, and the others are for workers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(scrub, style))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("hardwon").setLevel(logging.WARNING if style == "plain" else logging.INFO)
    # hardwon reports retries and outages itself, so these libraries' stack traces for them are silenced.
    for library in ("neo4j", "temporalio.activity", "opentelemetry.exporter"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(is_worth_showing)
    quiet = Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off")))
    Runtime.set_default(quiet, error_if_already_set=False)


def is_worth_showing(record: logging.LogRecord) -> bool:
    """Return False for asyncio's report of a socket's error that nobody waited for any more.

    Neo4j's driver leaves such a task behind if a query is cancelled just as its connection breaks.
    """
    error, message = record.exc_info[1] if record.exc_info else None, record.getMessage()
    is_of_socket = any(f"coro=<{owner}" in message for owner in ("Stream", "BaseSelectorEventLoop.sock_"))
    return not (isinstance(error, OSError) and "never retrieved" in message and is_of_socket)


class _Formatter(logging.Formatter):
    def __init__(self, scrub: Scrubber, style: Style) -> None:
        super().__init__()
        self._scrub = scrub
        self._layout = style

    def format(self, record: logging.LogRecord) -> str:
        message = self._scrub.error(super().format(record))
        execution = getattr(record, "execution", None) or CURRENT_RUN.get()
        if self._layout == "plain":
            return printable(message)
        if self._layout == "text":
            # Further lines are indented, so that text from a run cannot look like a log line of its own.
            parts = [iso(record.created), record.levelname, execution, printable(message).replace("\n", "\n    ")]
            return " ".join(filter(None, parts))
        line = {"time": iso(record.created), "level": record.levelname, "logger": record.name, "message": message}
        if execution:
            line |= {"execution_id": execution, "trace_id": f"{trace_id(execution):032x}"}
        return json.dumps(line)
