"""How requests are indexed, by their words and by their meaning."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence

from hardwon.core import ids
from hardwon.embeddings import Embedder, EmbedderUnavailable, TextRefused
from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.learning.lessons import mask
from hardwon.learning.redaction import Redactor
from hardwon.learning.words import index_terms

TASK = 500

_EMBEDDED_AT_ONCE = 16

log = logging.getLogger("hardwon")


class Index:
    """Neither of Neo4j's indexes can filter, so the scope is worked into what they hold."""

    def __init__(self, graph: Graph, embedder: Embedder | None) -> None:
        self.graph = graph
        self.embedder = embedder
        self.redactor = Redactor()
        """A worker replaces it with one that knows its tools."""
        self._complaint = ""

    def terms(self, scope: str, request: str) -> str:
        return " ".join([self._scope_term(scope), *index_terms(request)])

    def search(self, scope: str, request: str) -> str:
        """Return a full-text query for what shares words with a request, within a scope."""
        return f"+{self._scope_term(scope)} +({' '.join(index_terms(request)) or '_'})"

    def space(self, scope: str) -> str:
        """Name the vectors that can be compared: those of one scope, by one model."""
        return ids.digest(self.graph.project, scope, self.embedder and self.embedder.name)[:16]

    async def placing(self, scope: str, request: str) -> Row | None:
        return next((placing for placing in await self._placings([(scope, request)]) if placing["vector"]), None)

    async def embed_some(self) -> int:
        """Embed a batch of what has no vector yet, or one from another model. Return how many there were."""
        if self.embedder is None:
            return 0
        rows = await self.graph.run("unembedded", model=self.embedder.name, limit=_EMBEDDED_AT_ONCE)
        requests = [(row["scope"], row["request"]) for row in rows]
        placings = await self._placings(requests)
        if len(placings) > 1 and placings[0]["vector"] is None:
            placings = [placing for request in requests for placing in await self._placings([request])]
        if not placings or len(placings) < len(rows):
            return 0
        await self.graph.run("embed", rows=[{"id": row["id"], **p} for row, p in zip(rows, placings, strict=True)])
        return len(placings)

    async def _placings(self, requests: Sequence[tuple[str, str]]) -> list[Row]:
        if self.embedder is None or not requests:
            return []
        try:
            vectors = await self.embedder.embed([embedding_text(request) for _, request in requests])
        except TextRefused:
            # Marked as done, or one text that the server will never take would hold up all the rest.
            return [{"model": self.embedder.name, "space": None, "vector": None} for _ in requests]
        except EmbedderUnavailable as error:
            if str(error) != self._complaint:
                log.warning("%s Until then, lessons are recalled by their words.", error)
            self._complaint = str(error)
            return []
        spaces = [self.space(scope) for scope, _ in requests]
        return [
            {"model": self.embedder.name, "space": space, "vector": _turned(vector, space)}
            for space, vector in zip(spaces, vectors, strict=True)
        ]

    def _scope_term(self, scope: str) -> str:
        return f"scope_{ids.digest(self.graph.project, scope)}"


def embedding_text(request: str) -> str:
    """Return the text that stands for a request. It may go to an embedding server, so it is masked."""
    # The last word may be half of an address, which would not be recognised.
    return mask(request[:TASK].rsplit(" ", len(request) >= TASK)[0], TASK) or "(blank)"


def _turned(vector: list[float], space: str) -> list[float]:
    """Flip signs in a pattern of the space's own. Cosines within it stay, and other spaces' vectors look unrelated,
    so the same request in a thousand other scopes does not fill the nearest places."""
    pattern = hashlib.shake_256(space.encode()).digest(len(vector))
    return [value if bits & 1 else -value for value, bits in zip(vector, pattern, strict=True)]
