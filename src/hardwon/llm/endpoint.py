"""One model at one address, and what this worker has learnt about it."""

from __future__ import annotations

import asyncio
import json
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_core import to_json

from hardwon import limits
from hardwon.agent.response import Reply
from hardwon.core.failures import FailureKind
from hardwon.core.records import Message, ToolSpec, Usage
from hardwon.llm.breaker import Breaker
from hardwon.llm.errors import Garbled, ModelError, Overflow, Refused, Transient, classify
from hardwon.llm.wire import Chunks, read_reply, tool_schema
from hardwon.settings.models import Address
from hardwon.util.text import map_strings, well_formed
from hardwon.util.urls import may_use_proxy, without_login

_CONNECT_TIMEOUT = 10.0
_WINDOW_ASKS = 5
_PLAIN_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "user-agent",
}


def load_client_library() -> None:
    """It takes most of a second. Commands that call no model skip it, and a worker must not stall on it later."""
    import_module("openai")


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    tools: Sequence[ToolSpec]
    temperature: float
    max_tokens: int | None
    stop: list[str] | None
    timeout: float
    response_format: dict[str, Any] | None = None
    stream: Chunks | None = None
    """Where the reply gathers while it is written."""


class Endpoint:
    def __init__(self, address: Address, model: str) -> None:
        import openai

        self.model = model
        self.breaker = Breaker()
        self.refused: set[str] = set()
        self.window: int | None = None
        self._address = address
        self.where = without_login(address.base_url)
        self.is_ollama = False
        self._window_asks = 0
        self._http = openai.DefaultAsyncHttpxClient(
            trust_env=may_use_proxy(address.base_url),
            event_hooks={"request": [] if address.ambient else [self._own_headers_only]},
        )
        self._client = openai.AsyncOpenAI(
            base_url=address.base_url,
            api_key=address.key or "none",
            max_retries=0,
            http_client=self._http,
            default_headers=dict(address.headers),
        )

    async def complete(self, request: Request) -> Reply:
        """Make one call, leaving out any parameter that the model refuses. Raises ModelError."""
        while True:
            try:
                reply = await self._post(self._body(request), request.timeout, request.stream or Chunks())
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
                # A server that refuses one schema may well take another.
                self.refused.add(
                    str(request.response_format) if error.parameter == "response_format" else error.parameter
                )
                if error.parameter == "tools":
                    raise  # the caller must rewrite the conversation in the text protocol
            else:
                self.breaker.answered()
                return reply

    @property
    def can_stream(self) -> bool:
        return "stream" not in self.refused

    async def close(self) -> None:
        await self._client.close()

    def _body(self, request: Request) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        optional: dict[str, Any] = {"temperature": request.temperature, limit: request.max_tokens, "stop": request.stop}
        if request.stream and self.can_stream:
            optional |= {"stream": True, "stream_options": {"include_usage": True}}
        if str(request.response_format) not in self.refused:
            optional["response_format"] = request.response_format
        body: dict[str, Any] = {"model": self.model, "messages": request.messages}
        if request.tools:
            body["tools"] = [tool_schema(tool) for tool in request.tools]
        return body | {
            name: value for name, value in optional.items() if value is not None and name not in self.refused
        }

    async def _post(self, body: dict[str, Any], timeout: float, chunks: Chunks) -> Reply:
        import openai

        try:
            async with asyncio.timeout(timeout):
                # The typed `create` would copy and transform the whole conversation at every turn.
                response = await self._client.post(
                    "/chat/completions",
                    content=to_json(body),
                    cast_to=httpx2.Response,
                    options={"timeout": httpx2.Timeout(None, connect=_CONNECT_TIMEOUT)},
                    stream=True,
                    stream_cls=openai.AsyncStream[Any],
                )
                assert isinstance(response, httpx2.Response)
                try:
                    data = map_strings(await _read(response, chunks), well_formed)
                finally:
                    await response.aclose()
            if isinstance(data, dict) and data.get("error"):
                code = data["error"].get("code") if isinstance(data["error"], dict) else None
                raise self._classify(code if isinstance(code, int) else 200, data, response, body)
            reply = read_reply(data)
        except openai.APIStatusError as error:
            raise self._classify(error.status_code, error.body, error.response, body) from None
        except TimeoutError:
            raise Transient(FailureKind.MODEL_TIMEOUT, f"{self.where} did not answer within {timeout:g} s.") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = traceback.format_exception_only(error.__cause__ or error)[-1].strip()
            advice = "Check that the server runs, and OPENAI_BASE_URL or the model's base_url."
            raise Transient(
                FailureKind.CONNECTION_FAILED, f"The connection to {self.where} failed: {cause} ({advice})"
            ) from None
        except EOFError:
            raise Transient(
                FailureKind.BROKEN_REPLY, f"The reply from {self.where} broke off before its end."
            ) from None
        except (ValueError, RecursionError):
            raise Transient(
                FailureKind.BROKEN_REPLY, f"{self.where} sent something that is not a chat completion."
            ) from None
        if data.get("system_fingerprint") == "fp_ollama" and self.window is None and self._window_asks < _WINDOW_ASKS:
            await self._ask_ollama_for_window()
        return reply

    def _classify(self, status: int, body: Any, response: httpx2.Response, sent: dict[str, Any]) -> ModelError:
        return classify(status, body, response.headers, sent=sent, where=self.where, key_name=self._address.key_name)

    async def _ask_ollama_for_window(self) -> None:
        """Ollama drops what does not fit and says nothing, so no error would ever tell us its window."""
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            url = self._address.base_url.rstrip("/").removesuffix("/v1") + "/api/ps"
            login = {"authorization": f"Bearer {self._address.key}"} if self._address.key else {}
            for loaded in (await self._http.get(url, headers=login, timeout=5)).json()["models"]:
                if loaded["name"].lower() in (self.model.lower(), f"{self.model.lower()}:latest"):
                    self.window = int(loaded["context_length"]) or None
        self.is_ollama = True
        self._window_asks += 1

    async def _own_headers_only(self, request: httpx2.Request) -> None:
        """The OpenAI client adds headers from the environment, whatever address it is given."""
        login = request.headers.get("authorization", "")
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        if self._address.key and login:
            request.headers["authorization"] = f"Bearer {self._address.key}"
        elif urlsplit(self._address.base_url).password and login.startswith("Basic "):
            request.headers["authorization"] = login


async def _read(response: httpx2.Response, chunks: Chunks) -> Any:
    """Return a completion or an error. A server may answer in one piece though it was asked to stream."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        return json.loads(await response.aread())
    async for event in httpx2.EventSource(response, max_event_size=4 * limits.RESULT):
        if event.data.strip() not in ("", "[DONE]"):
            chunk = json.loads(event.data)
            if isinstance(chunk, dict) and chunk.get("error"):
                return chunk
            chunks.add(chunk)
            if chunks.abandoned:
                break
    return chunks.whole()
