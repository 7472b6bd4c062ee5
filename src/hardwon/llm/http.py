"""The HTTP client under every provider's SDK. It decides which headers leave, and where they go."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2

from hardwon.llm.chat_reply import Completion, ErrorReply, read_completion
from hardwon.llm.draft import Draft
from hardwon.settings.models import Address
from hardwon.util.http import may_use_proxy, without_login

CONNECT_TIMEOUT = 10.0
_POOL_SIZE = 32
"""The most calls on one pool of connections. A large pool is slow, as it scans its connections for each request."""
_BETAS = "anthropic-beta"
_PROTOCOL_HEADERS = {
    "accept",
    "accept-encoding",
    _BETAS,
    "anthropic-version",
    "connection",
    "content-length",
    "content-type",
    "host",
    "user-agent",
}


@dataclass
class Transfer:
    """What the client saw of one model call, which the library would not pass on."""

    draft: Draft
    pool: httpx2.AsyncClient
    content_type: str = ""
    completion: Completion | None = None
    error: Exception | None = None
    """Why a Chat Completions reply could not be read."""


_current_transfer: ContextVar[Transfer] = ContextVar("current_transfer")


class HttpClient(httpx2.AsyncClient):
    """Sends only an address's own key and headers, since SDKs add others from the environment to any address."""

    def __init__(self, address: Address) -> None:
        trust_env = may_use_proxy(address.base_url)
        self._options: dict[str, Any] = {
            "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=_POOL_SIZE),
            "follow_redirects": True,
            "trust_env": trust_env,
            "verify": httpx2.create_ssl_context(trust_env=trust_env),
            "event_hooks": {"request": [self._set_headers]},
        }
        super().__init__(**self._options)
        self._calls_by_pool: dict[httpx2.AsyncClient, int] = {}
        self._own_url = httpx2.URL(without_login(address.base_url))
        self._query = httpx2.URL(address.base_url).query
        self._own_headers = address.all_headers()

    @contextmanager
    def transfer(self, draft: Draft) -> Iterator[Transfer]:
        """Treat the requests that this task makes within the block as one model call."""
        calls = self._calls_by_pool
        pool = next((pool for pool in calls if calls[pool] < _POOL_SIZE), None) or httpx2.AsyncClient(**self._options)
        calls[pool] = calls.get(pool, 0) + 1
        token = _current_transfer.set(transfer := Transfer(draft, pool))
        try:
            yield transfer
        finally:
            _current_transfer.reset(token)
            calls[pool] -= 1

    async def aclose(self) -> None:
        await asyncio.gather(super().aclose(), *(pool.aclose() for pool in self._calls_by_pool))

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send a request. A Chat Completions reply is read here, and the SDK gets it as one whole completion."""
        if self._query:
            request.url = request.url.copy_with(query=b"&".join(filter(None, (self._query, request.url.query))))
        if (transfer := _current_transfer.get(None)) is None:
            return await super().send(request, **options)
        request.extensions["timeout"] = self.timeout.as_dict()  # the caller limits the whole call
        is_chat = request.url.path.endswith("/chat/completions")
        response = await transfer.pool.send(request, **(options | {"stream": True} if is_chat else options))
        transfer.content_type = response.headers.get("content-type", "").lower()
        if not (is_chat and response.is_success):
            return response
        try:
            transfer.completion = await read_completion(response, transfer.draft)
        except (ErrorReply, EOFError, ValueError, RecursionError) as error:
            transfer.error = error
            raise
        finally:
            await response.aclose()
        return httpx2.Response(200, json=transfer.completion.well_formed(), request=request)

    async def _set_headers(self, request: httpx2.Request) -> None:
        """Replace a request's headers. This runs for each redirect too, so another host never gets the key."""
        for name in set(request.headers) - _PROTOCOL_HEADERS:
            del request.headers[name]
        if self._is_own_address(request.url):
            # The library asks for the betas that its request needs, so the user's are added to those.
            lists = (request.headers.get(_BETAS, ""), self._own_headers.get(_BETAS, ""))
            request.headers.update(self._own_headers)
            if betas := dict.fromkeys(" ".join(lists).replace(",", " ").split()):
                request.headers[_BETAS] = ",".join(betas)

    def _is_own_address(self, url: httpx2.URL) -> bool:
        """Tell whether a URL is on the address's server. An upgrade from http to https on the default ports counts."""
        is_upgrade = (self._own_url.scheme, self._own_url.port, url.scheme, url.port) == ("http", None, "https", None)
        return url.host == self._own_url.host and (
            is_upgrade or (url.scheme, url.port) == (self._own_url.scheme, self._own_url.port)
        )
