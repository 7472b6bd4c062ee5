"""Passing an answer on while it is being written. It goes through the journal, and never into Temporal's history."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from hardwon.core.position import Position
from hardwon.core.records import Partial
from hardwon.journal.journal import RunJournal

_PAUSE = 0.15
_SLOWING = 30
"""The pause grows with the reply, so that a long one leaves few entries."""


class DeltaWriter:
    def __init__(self, run: RunJournal, attempt: Position, final: bool) -> None:
        self._run = run
        self._attempt = attempt
        self._final = final
        self._told = ""
        self._parts = 0
        self._writing: asyncio.Task[bool] | None = None

    async def keep_telling(self, answer_so_far: Callable[[], str]) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(max(_PAUSE, (time.monotonic() - began) / _SLOWING))
            if answer := answer_so_far():
                await self._tell(self._run.journal.scrub.so_far(answer))

    async def finish(self, answer: str | None) -> None:
        if self._writing:
            await self._writing
            await self._tell(self._run.journal.scrub(answer or ""))

    async def _tell(self, text: str) -> None:
        if self._told.startswith(text):
            return
        offset = len(self._told) if text.startswith(self._told) else 0
        part = Partial(time=time.time(), offset=offset, text=text[offset:], final=self._final)
        self._writing = asyncio.create_task(self._run.claim(self._attempt.partial(self._parts), part))
        self._told, self._parts = text, self._parts + 1
        await asyncio.shield(self._writing)
