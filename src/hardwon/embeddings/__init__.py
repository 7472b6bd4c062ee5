"""Models that turn text into vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from hardwon.errors import HardwonError


class EmbedderUnavailable(HardwonError):
    """Text cannot be embedded for now. Recall then compares words, and stored requests are embedded later."""


class TextRefused(EmbedderUnavailable):
    """The embedding server works, but it rejects these texts."""


class Embedder(Protocol):
    """An embedding model, which runs in this process or on a server."""

    name: str
    """The model's name. Only vectors that were made under the same name can be compared."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]: ...

    async def understands(self, texts: Sequence[str]) -> list[bool]:
        """Return, for each text, whether the model knows its language.

        This matters because a model gives similar vectors to all the texts that it cannot read.
        """

    async def rescore(self, query: str, candidates: Sequence[str], cosines: Sequence[float]) -> list[float]:
        """Compare a few candidates with the query more precisely. The scores are on the same scale as the cosines."""

    async def cosines(self, query: str, texts: Sequence[str]) -> list[float] | None:
        """Compare a few texts that are not stored with the query. Return None if that would send them to a server."""

    async def close(self) -> None: ...
