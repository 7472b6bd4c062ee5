"""A limit on requests a second that holds across all the workers of a store."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress

from hardwon.core import ids
from hardwon.journal.stores.base import Store, StoreUnavailable

_KEPT = 2.0
"""Seconds for which a used slot stays taken, which allows for that much difference between clocks."""


class Pacer:
    """Time is cut into slots. A request goes out in the first slot whose key its worker can create."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: dict[str, int] = {}
        self._releases: set[asyncio.Task[None]] = set()

    async def wait(self, name: str, per_second: float) -> None:
        name = ids.digest(name, per_second)[:16]
        while True:
            slot = max(self._next.get(name, 0), math.ceil(time.time() * per_second))
            self._next[name] = slot + 1
            if await self._store.create(key := f"_scratch/slot-{name}-{slot}", b""):
                break
        release = asyncio.create_task(self._release(key, slot / per_second + _KEPT))
        self._releases.add(release)
        release.add_done_callback(self._releases.discard)
        await asyncio.sleep(slot / per_second - time.time())

    async def _release(self, key: str, when: float) -> None:
        await asyncio.sleep(when - time.time())
        with suppress(StoreUnavailable):
            await self._store.delete(key)
