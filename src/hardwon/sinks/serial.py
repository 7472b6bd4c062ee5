"""A base class for sinks that must not do the same work twice, such as sending spans or paying a model."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from weakref import WeakValueDictionary

from hardwon.core.position import Position
from hardwon.journal.journal import RunJournal


class OneAtATime(ABC):
    """A sink that works on each run in one task at a time, and finishes that task even if its caller is cancelled."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

    async def project(self, run: RunJournal, positions: Sequence[Position] | None) -> None:
        """Copy the entries at `positions`, or with None the whole run, after any earlier work on the same run."""

        async def project_with_lock() -> None:
            async with self._locks.setdefault(run.execution, asyncio.Lock()):
                await self._project(run, positions)

        task = asyncio.create_task(project_with_lock())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # Retrieving the exception keeps asyncio from logging it if the caller has stopped waiting.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([task])
        task.result()

    @abstractmethod
    async def _project(self, run: RunJournal, positions: Sequence[Position] | None) -> None: ...
