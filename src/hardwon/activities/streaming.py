"""Streams an answer through the journal while the model writes it. None of it enters Temporal's history."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from hardwon.core.position import Position
from hardwon.core.records import Partial
from hardwon.journal.journal import RunJournal

_MIN_INTERVAL = 0.15
_INTERVAL_DIVISOR = 30
"""The time between writes is the reply's age divided by this, so that a long reply leaves few entries."""


class DeltaWriter:
    """Writes the new text of one attempt's answer to the journal as `Partial` entries."""

    def __init__(self, run: RunJournal, attempt: Position, final: bool) -> None:
        self._run = run
        self._attempt = attempt
        self._final = final
        self._written = ""
        self._parts = 0
        self._writing: asyncio.Task[bool] | None = None

    async def keep_writing(self, answer_so_far: Callable[[], str]) -> None:
        """Write what is new at intervals, until the task is cancelled."""
        began = time.monotonic()
        while True:
            await asyncio.sleep(max(_MIN_INTERVAL, (time.monotonic() - began) / _INTERVAL_DIVISOR))
            if answer := answer_so_far():
                await self._write(self._run.journal.scrub.so_far(answer))

    async def finish(self, answer: str | None) -> None:
        """Write the rest of the answer, if its start was streamed."""
        if self._writing:
            await self._writing
            await self._write(self._run.journal.scrub(answer or ""))

    async def _write(self, text: str) -> None:
        if self._written.startswith(text):
            return
        offset = len(self._written) if text.startswith(self._written) else 0
        part = Partial(time=time.time(), offset=offset, text=text[offset:], final=self._final)
        self._writing = asyncio.create_task(self._run.claim(self._attempt.partial(self._parts), part))
        self._written, self._parts = text, self._parts + 1
        await asyncio.shield(self._writing)
