"""Models that turn text into vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from hardwon.errors import HardwonError


class EmbedderUnavailable(HardwonError):
    """There are no vectors for now. Recall goes by words, and what is stored is embedded later."""


class TextRefused(EmbedderUnavailable):
    """The server works, but does not take these texts."""


class Embedder(Protocol):
    name: str
    """Vectors can be compared only if they were made under the same name."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]: ...

    async def understands(self, texts: Sequence[str]) -> list[bool]:
        """Say of each text whether the model knows its language. To a model, texts that it cannot read look alike."""

    async def rescore(self, query: str, candidates: Sequence[str], cosines: Sequence[float]) -> list[float]:
        """Take a closer look at a few candidates. The scores are on the scale of their cosines."""

    async def close(self) -> None: ...
