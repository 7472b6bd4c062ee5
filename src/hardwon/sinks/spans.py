"""Sends a run's journal to a tracing backend as spans.

A backend would show a span twice if it were sent twice, so each span that it accepts is marked in the journal.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan

from hardwon.core.position import Position
from hardwon.core.records import Mark
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_tree
from hardwon.sinks.serial import OneAtATime
from hardwon.sinks.span_builder import SpanBuilder
from hardwon.tracing import otel
from hardwon.tracing.backends import Backend

_BATCH_BYTES = 1_500_000
"""A batch is sent once it is this large. A gRPC collector accepts 4 MiB, and the last span can add 2 MiB."""
_BATCH_SPANS = 200


class SpanSink(OneAtATime):
    """Sends the finished spans of sampled runs to one backend, in batches."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._backend = backend
        self._resource = otel.resource()

    async def _project(self, run: RunJournal, positions: Sequence[Position] | None) -> None:
        backend = self._backend

        async def unsent(position: Position) -> bool:
            return await run.get(position.sent(backend.name), Mark) is None

        if not backend.sampled(run.execution) or (tree := await read_tree(run, positions)) is None:
            return
        # The cut-off is rounded to a whole hour, so that a retried batch uses the same one as the batches before it.
        not_before = (time.time() - backend.oldest) // 3600 * 3600 + 3600 if backend.oldest else 0
        batch: dict[Position, ReadableSpan] = {}
        size = 0
        async for span in SpanBuilder(run, tree, backend.inputs, backend.outputs, not_before).spans(unsent):
            if span.end is None:
                continue
            batch[span.position] = readable = otel.readable(span, self._resource)
            parts = [readable.attributes, *(event.attributes for event in readable.events)]
            size += sum(len(str(value).encode()) for part in parts for value in (part or {}).values())
            if size > _BATCH_BYTES or len(batch) == _BATCH_SPANS:
                await self._send(run, batch)
                batch, size = {}, 0
        if batch:
            await self._send(run, batch)

    async def _send(self, run: RunJournal, batch: dict[Position, ReadableSpan]) -> None:
        await self._backend.send(list(batch.values()))
        await asyncio.gather(*(run.claim(position.sent(self._backend.name), Mark()) for position in batch))
