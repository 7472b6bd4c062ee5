"""What a process remembers of the journal, in bounded memory."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from cachetools import LRUCache, RRCache

from hardwon import limits

T = TypeVar("T")

_SMALL_TOTAL = 64 * 1024 * 1024
_LARGE = 1024 * 1024
_LARGE_TOTAL = 3 * limits.RESULT
"""Room for a fan-out's list, the run's inputs and another step's output, each of the largest size."""
_OBJECT_OVERHEAD = 3000
"""About what an entry's Python objects take beyond its JSON."""


class Cache:
    """Large values are kept apart, so that they and the entries do not push each other out."""

    def __init__(self) -> None:
        self._small: LRUCache[str, tuple[Any, int]] = LRUCache(_SMALL_TOTAL, getsizeof=lambda item: item[1])
        # Items read the same values in a cycle. Once those do not all fit, dropping the least recently used would
        # miss on every read, where dropping one at random misses in proportion.
        self._large: RRCache[str, tuple[Any, int]] = RRCache(_LARGE_TOTAL, getsizeof=lambda item: item[1])
        self._making: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get(self, key: str) -> Any:
        found = self._find(key)
        return found[0] if found else None

    def put(self, key: str, value: Any, size: int) -> None:
        if size < _LARGE:
            self._small[key] = (value, size + _OBJECT_OVERHEAD)
        else:
            self._large[key] = (value, min(size, _LARGE_TOTAL))

    async def get_or_make(self, key: str, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Make a missing value once, however many tasks ask for it. `make` returns it and its size."""
        if (found := self._find(key)) is None:
            async with self._making.setdefault(key, asyncio.Lock()):
                if (found := self._find(key)) is None:
                    found = await make()
                    self.put(key, *found)
        return cast(T, found[0])

    def drop(self, key: str) -> None:
        self._small.pop(key, None)
        self._large.pop(key, None)

    def drop_large(self, prefix: str) -> None:
        for key in [key for key in self._large if key.startswith(prefix)]:
            del self._large[key]

    def _find(self, key: str) -> tuple[Any, int] | None:
        return self._small.get(key) or self._large.get(key)
