"""An embedding model behind an OpenAI-compatible server."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import httpx2

from hardwon.embeddings import EmbedderUnavailable, TextRefused
from hardwon.settings.models import Address
from hardwon.util.http import may_use_proxy, without_login

_TIMEOUT = 3.0
_COOL_DOWN = 10.0
"""Seconds after a failure in which calls fail at once, so that an outage does not slow every step."""
_MAX_DIMENSIONS = 4096


class RemoteEmbedder:
    def __init__(self, address: Address, model: str) -> None:
        self.name = model
        self._url = address.url("/embeddings")
        self._retry_at = 0.0
        self._last_error = ""
        self._has_answered = False
        self._http = httpx2.AsyncClient(headers=address.all_headers(), trust_env=may_use_proxy(address.base_url))

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        if time.monotonic() >= self._retry_at:
            try:
                return await self._post(texts)
            except httpx2.HTTPStatusError as error:
                if self._has_answered and error.response.status_code in (400, 413, 422):
                    raise TextRefused(f"{without_login(self._url)} refused a text.") from None
                reason = f"it answered {error.response.status_code}"
            except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
                reason = f"{type(error).__name__}: {error}"
            self._retry_at, self._last_error = time.monotonic() + _COOL_DOWN, reason
        raise EmbedderUnavailable(
            f"{without_login(self._url)} gave no embeddings ({self._last_error}). Check learning.embeddings."
        )

    async def understands(self, texts: Sequence[str]) -> list[bool]:
        """Whoever chose the model chose one for their languages."""
        return [True] * len(texts)

    async def rescore(self, query: str, candidates: Sequence[str], cosines: Sequence[float]) -> list[float]:
        return list(cosines)

    async def cosines(self, query: str, texts: Sequence[str]) -> None:
        return None

    async def close(self) -> None:
        await self._http.aclose()

    async def _post(self, texts: Sequence[str]) -> list[list[float]]:
        body = {"model": self.name, "input": list(texts), "encoding_format": "float"}
        reply = await self._http.post(self._url, json=body, timeout=_TIMEOUT + len(texts) / 4)
        items = sorted(reply.raise_for_status().json()["data"], key=lambda item: item.get("index", 0))
        vectors = [[float(number) for number in item["embedding"]] for item in items]
        usable = [v for v in vectors if len(v) <= _MAX_DIMENSIONS and any(v) and all(map(math.isfinite, v))]
        if len(usable) != len(texts):
            raise ValueError(f"each text needs one vector of up to {_MAX_DIMENSIONS} finite numbers")
        self._has_answered = True
        return usable
