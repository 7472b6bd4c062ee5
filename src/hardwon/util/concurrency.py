"""Runs an async function over many items, a few at a time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

_BATCH = 32


async def map_in_batches(work: Callable[[A], Awaitable[B]], items: Iterable[A]) -> AsyncIterator[B]:
    """Yield the result of `work` for each item, in order. The items of one batch are worked on concurrently."""
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        for result in await asyncio.gather(*map(work, batch)):
            yield result
