"""What the journal needs from the place where it lives."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from hardwon.errors import HardwonError

Liveness = Literal["alive", "silent", "dead"]
"""`dead` is proof. `silent` is a worker that has stopped reporting, and may be frozen or cut off."""

BEAT = 1.0
SILENCE = 5.0


class StoreUnavailable(HardwonError):
    """The journal's store cannot be read or written for now."""


class Store(Protocol):
    """Write-once objects under `/`-separated keys."""

    location: str

    async def read(self, key: str) -> bytes | None: ...

    async def create(self, key: str, data: bytes) -> bool:
        """Write atomically and durably, and only if absent. Return whether this call wrote it."""

    async def replace(self, key: str, data: bytes) -> None:
        """Overwrite atomically and durably. Only `forget` does, to take a quotation out of another run."""

    async def names(self, prefix: str) -> list[str]:
        """List what lies directly under a prefix."""

    async def delete(self, key: str) -> None: ...

    async def delete_under(self, prefix: str) -> None: ...

    def presence(self, owner: str) -> AbstractAsyncContextManager[None]:
        """Show other workers that this one is alive, for as long as the context lasts."""

    async def liveness(self, owner: str) -> Liveness: ...

    async def sweep(self) -> None:
        """Remove what killed workers left behind."""
