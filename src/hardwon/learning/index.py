"""Indexes requests for search, by their words and by their embeddings."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence

from hardwon.core import ids
from hardwon.embeddings import Embedder, EmbedderUnavailable, TextRefused
from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.learning.lesson_text import mask
from hardwon.learning.redaction import Redactor
from hardwon.learning.word_similarity import index_terms

TASK = 500
"""How many characters of a request are stored with a lesson and embedded."""

_EMBEDDED_AT_ONCE = 16

log = logging.getLogger("hardwon")


class Index:
    """Builds the search terms and the vectors under which lessons are stored and found.

    Neo4j's full-text and vector indexes cannot filter by scope, so the scope is encoded in the terms and the vectors.
    """

    def __init__(self, graph: Graph, embedder: Embedder | None) -> None:
        self.graph = graph
        self.embedder = embedder
        self.redactor = Redactor()
        """Words lessons without values.

        A worker replaces this default with a redactor that knows the worker's tools.
        """
        self._last_warning = ""

    def terms(self, scope: str, request: str) -> str:
        """Return the text under which the full-text index stores a request."""
        return " ".join([self._scope_term(scope), *index_terms(request)])

    def search(self, scope: str, request: str) -> str:
        """Return a full-text query that finds the requests of a scope that share words with this request."""
        return f"+{self._scope_term(scope)} +({' '.join(index_terms(request)) or '_'})"

    def space(self, scope: str) -> str:
        """Return the id of a vector space. Only vectors of the same scope and model can be compared."""
        return ids.digest(self.graph.project, scope, self.embedder and self.embedder.name)[:16]

    async def embed_request(self, scope: str, request: str) -> Row | None:
        """Return a request's `model`, `space` and `vector` for the graph, or None if it cannot be embedded."""
        embeddings = await self._embed_all([(scope, request)])
        return next((embedding for embedding in embeddings if embedding["vector"]), None)

    async def embed_some(self) -> int:
        """Embed one batch of the stored requests that have no vector from the current model.

        Return the batch's size.
        """
        if self.embedder is None:
            return 0
        rows = await self.graph.run("unembedded", model=self.embedder.name, limit=_EMBEDDED_AT_ONCE)
        return await self._embed_batch(rows)

    async def embed_rows(self, rows: Sequence[Row]) -> None:
        """Embed the stored requests that have these `id`, `scope` and `request`. What fails is embedded later."""
        for offset in range(0, len(rows), _EMBEDDED_AT_ONCE):
            if not await self._embed_batch(rows[offset : offset + _EMBEDDED_AT_ONCE]):
                return

    async def _embed_batch(self, rows: Sequence[Row]) -> int:
        requests = [(row["scope"], row["request"]) for row in rows]
        embeddings = await self._embed_all(requests)
        if len(embeddings) > 1 and embeddings[0]["vector"] is None:
            # The server refused the batch. Sending each text alone finds the ones that it does accept.
            embeddings = [embedding for request in requests for embedding in await self._embed_all([request])]
        if not embeddings or len(embeddings) < len(rows):
            return 0
        updates = [{"id": row["id"], **embedding} for row, embedding in zip(rows, embeddings, strict=True)]
        await self.graph.run("embed", rows=updates)
        return len(embeddings)

    async def _embed_all(self, requests: Sequence[tuple[str, str]]) -> list[Row]:
        if self.embedder is None or not requests:
            return []
        try:
            vectors = await self.embedder.embed([embedding_text(request) for _, request in requests])
        except TextRefused:
            # Refused texts are marked as embedded, with no vector. Otherwise they would block every later batch.
            return [{"model": self.embedder.name, "space": None, "vector": None} for _ in requests]
        except EmbedderUnavailable as error:
            if str(error) != self._last_warning:
                log.warning("%s Until then, lessons are recalled by their words.", error)
            self._last_warning = str(error)
            return []
        spaces = [self.space(scope) for scope, _ in requests]
        return [
            {"model": self.embedder.name, "space": space, "vector": _flip_signs(vector, space)}
            for space, vector in zip(spaces, vectors, strict=True)
        ]

    def _scope_term(self, scope: str) -> str:
        return f"scope_{ids.digest(self.graph.project, scope)}"


def embedding_text(request: str) -> str:
    """Return the text to embed for a request. It is masked, because it may be sent to an embedding server."""
    text = request[:TASK]
    if len(request) >= TASK:
        # The cut may leave half of an e-mail address, which masking would miss, so the last word is dropped.
        text = text.rsplit(" ", 1)[0]
    return mask(text, TASK) or "(blank)"


def _flip_signs(vector: list[float], space: str) -> list[float]:
    """Flip the signs of a vector's components in a pattern that is particular to its space.

    Cosines within a space do not change, and vectors of other spaces look unrelated. So the same request in a thousand
    other scopes does not crowd out this scope's nearest neighbours.
    """
    pattern = hashlib.shake_256(space.encode()).digest(len(vector))
    return [value if bits & 1 else -value for value, bits in zip(vector, pattern, strict=True)]
