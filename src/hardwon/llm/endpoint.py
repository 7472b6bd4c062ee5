"""One model at one address, and what this worker has learnt about it."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import httpx2

from hardwon.agent.response import Reply
from hardwon.core.failures import FailureKind
from hardwon.core.records import Usage
from hardwon.llm import retirement
from hardwon.llm.breaker import Breaker
from hardwon.llm.errors import Garbled, ModelError, Overflow, Refused, Transient
from hardwon.llm.parameters import Request
from hardwon.settings.models import Address
from hardwon.util.http import without_login
from hardwon.util.secrets import Scrubber
from hardwon.util.text import shorten

if TYPE_CHECKING:
    from hardwon.llm.backend import Backend

_MAX_WINDOW_LOOKUPS = 5
_IN_MESSAGES = ("tools", "reasoning")
"""The parameters that can be left out only by rebuilding the messages, which is the caller's job."""
_NOT_WORTH_A_NOTE = ("max_tokens", "stream_options", "include")


class Endpoint:
    """Calls one model, and remembers its refusals, its window and its breaker for as long as the worker runs."""

    def __init__(self, address: Address, model: str, scrub: Scrubber | None = None) -> None:
        self.model = model
        self.author = f"{address.provider}:{model}"
        self.where = without_login(address.base_url)
        self.breaker = Breaker()
        self.refused: dict[str, str] = {}
        """The parameters that the model does not take, each with the provider's message."""
        self.window: int | None = None
        self.retirement: str | None = None
        """A warning that the model is retired or soon will be."""
        self._address = address
        self._scrub = scrub or Scrubber()
        self._window_lookups = 0
        self._backend: Backend | None = None
        self._opening = asyncio.Lock()

    async def open(self) -> Backend:
        """Return the backend. The first call imports the provider's SDK in a thread, as that takes about a second."""
        async with self._opening:
            self._backend = self._backend or await asyncio.to_thread(self._build)
        return self._backend

    async def complete(self, request: Request) -> Reply:
        """Make one call, leaving out any parameter that the model refuses. Raises ModelError."""
        backend = self._backend or await self.open()
        wanted, unsupported = request.parameters(), backend.unsupported(request)
        # A refused schema is remembered by its text, since the server may well take another.
        keys = {name: str(request.output_schema) if name == "response_format" else name for name in wanted}
        refused_now: dict[str, str] = {}
        while True:
            refused = {name: self.refused[key] for name, key in keys.items() if key in self.refused} | refused_now
            sent = _without_alternatives(wanted - unsupported - refused.keys())
            try:
                reply = await backend.send(request, sent)
            except Transient as error:
                self.breaker.failed(str(error), error.retry_after)
                raise
            except ModelError as error:
                self.breaker.answered()
                if isinstance(error, Garbled):
                    return Reply("", [], None, "tool_calls", Usage())
                if isinstance(error, Overflow):
                    self.window = error.window or self.window
                if not isinstance(error, Refused):
                    raise
                refused_now[error.parameter] = str(error)
                if error.lasting:
                    self.refused[keys[error.parameter]] = str(error)
                if error.parameter in _IN_MESSAGES:
                    raise
            else:
                self.breaker.answered()
                if backend.is_ollama and self.window is None and self._window_lookups < _MAX_WINDOW_LOOKUPS:
                    await self._ask_ollama_for_window(backend.http)
                return replace(reply, notes=[*reply.notes, *self._notes(wanted & unsupported, refused)])

    @property
    def can_stream(self) -> bool:
        return "stream" not in self.refused

    @property
    def can_stop(self) -> bool:
        return "stop" not in self.refused and not (self._backend and self._backend.api == "responses")

    @property
    def is_ollama(self) -> bool:
        return self._backend is not None and self._backend.is_ollama

    async def close(self) -> None:
        if self._backend:
            await self._backend.http.aclose()

    def _build(self) -> Backend:
        from hardwon.llm.backend import Backend

        self.retirement = retirement.notice(self.model)
        try:
            return Backend(self._address, self.model, self._scrub)
        except Exception as error:  # each SDK has its own errors for a name or an address that it will not take
            advice = "Check its name and settings, then resume the run."
            raise ModelError(FailureKind.MODEL_REJECTED, f"{self.model} cannot be used: {error} ({advice})") from None

    def _notes(self, unsupported: set[str], refused: dict[str, str]) -> list[str]:
        reasons = dict.fromkeys(unsupported & {"temperature", "thinking"}, f"{self.model} does not take it here.")
        reasons |= {name: shorten(said, 300) for name, said in refused.items() if name not in _NOT_WORTH_A_NOTE}
        return [f"The parameter {name} was left out: {reason}" for name, reason in sorted(reasons.items())]

    async def _ask_ollama_for_window(self, http: httpx2.AsyncClient) -> None:
        """Ask Ollama for the model's window. Ollama silently drops what does not fit, so no error names it."""
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            for loaded in (await http.get(self.where.removesuffix("/v1") + "/api/ps", timeout=5)).json()["models"]:
                if loaded["name"].lower() in (self.model.lower(), f"{self.model.lower()}:latest"):
                    self.window = int(loaded["context_length"]) or None
        self._window_lookups += 1


def _without_alternatives(parameters: set[str]) -> set[str]:
    """Remove `max_completion_tokens` unless `max_tokens` was refused, and `stream_options` if there is no stream."""
    if "max_tokens" in parameters:
        parameters = parameters - {"max_completion_tokens"}
    return parameters if "stream" in parameters else parameters - {"stream_options"}
