"""The interface that every journal store implements."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from hardwon.errors import HardwonError

Liveness = Literal["alive", "silent", "dead"]
"""A worker's state. A `dead` worker has certainly ended. A `silent` one stopped reporting, and may only be frozen."""

BEAT = 1.0
"""Seconds between a worker's heartbeats."""
SILENCE = 5.0
"""Seconds without a heartbeat after which a worker counts as silent."""


class StoreUnavailable(HardwonError):
    """The journal's store cannot be read or written for now."""


class Store(Protocol):
    """Stores write-once objects under keys whose parts are separated by `/`."""

    location: str

    async def read(self, key: str) -> bytes | None: ...

    async def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read many small objects, more cheaply than one by one."""

    async def create(self, key: str, data: bytes) -> bool:
        """Write atomically and durably, and only if absent. Return whether this call wrote it."""

    async def replace(self, key: str, data: bytes) -> None:
        """Overwrite atomically and durably. Only `forget` does this, to remove a quotation from another run."""

    async def names(self, prefix: str) -> list[str]:
        """Return the names of the objects and folders directly under a prefix."""

    async def delete(self, key: str) -> None: ...

    async def delete_under(self, prefix: str) -> None: ...

    def presence(self, owner: str) -> AbstractAsyncContextManager[None]:
        """Show other workers that this one is alive, for as long as the context lasts."""

    async def liveness(self, owner: str) -> Liveness: ...

    async def sweep(self) -> None:
        """Remove the temporary files and heartbeats that killed workers left behind."""
