"""Limits the rate of requests across all the workers that share a store."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress

from hardwon.core import ids
from hardwon.journal.stores.base import Store, StoreUnavailable

_KEPT = 2.0
"""Seconds for which a used slot stays taken. Workers' clocks may differ by this much."""


class Pacer:
    """Spaces requests out by dividing time into slots.

    A worker reserves the next free slot by creating its key in the store, and sends its request when that slot begins.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: dict[str, int] = {}
        self._releases: set[asyncio.Task[None]] = set()

    async def wait(self, name: str, per_second: float) -> None:
        """Wait until one more request may be sent under the limit called `name`."""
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
