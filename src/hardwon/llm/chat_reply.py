"""Reads a Chat Completions reply, streamed or not, into one completion that is well formed.

Real servers depart from that format in ways that pydantic-ai rejects or misreads: an empty finish reason, null
arguments, a tool's name repeated in each chunk, usage in a field of their own or counted only in the total, unknown
annotations, or no stream though one was asked for. `make conformance` replays them.
"""

from __future__ import annotations

import json
from typing import Annotated, Any

import httpx2
from pydantic import BaseModel, ConfigDict, Field

from hardwon import limits
from hardwon.llm.draft import Draft
from hardwon.util.text import map_strings, well_formed

_Count = Annotated[int, Field(ge=0, lt=2**40)]
_TEXTS = ("refusal", "reasoning", "reasoning_content")


class ErrorReply(Exception):
    """The reply has the status 200, and holds an error."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body)
        self.body = body


class _Loose(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _Function(_Loose):
    name: str | None = None
    arguments: Any = None


class _Call(_Loose):
    id: str | None = None
    function: _Function = _Function.model_construct()
    extra_content: Any = None
    """Gemini's thought signature."""

    def well_formed(self) -> dict[str, Any]:
        given = self.function.arguments
        function = {
            "name": self.function.name or "",
            "arguments": given if isinstance(given, str) else json.dumps(given),
        }
        return {"id": self.id or "", "type": "function", "function": function, "extra_content": self.extra_content}


class _Part(_Loose):
    type: str = "text"
    text: str = ""


class _Message(_Loose):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: list[dict[str, Any]] | None = None

    def well_formed(self) -> dict[str, Any]:
        content = self.content or ""
        return {
            "role": "assistant",
            "content": content if isinstance(content, str) else "".join(p.text for p in content if p.type == "text"),
            "tool_calls": [call.well_formed() for call in self.tool_calls or ()],
            "reasoning_details": self.reasoning_details or None,
            **{key: text for key in _TEXTS if isinstance(text := getattr(self, key), str)},
        }


class _Choice(_Loose):
    message: _Message
    finish_reason: str | None = None


class _Details(_Loose):
    cached_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None
    cache_creation_tokens: _Count | None = None
    """LiteLLM's name for the tokens that were written to the cache."""
    reasoning_tokens: _Count | None = None


class _Usage(_Loose):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cached_tokens: _Count | None = None  # Kimi
    prompt_cache_hit_tokens: _Count | None = None  # DeepSeek
    cache_read_input_tokens: _Count | None = None  # LiteLLM
    cache_creation_input_tokens: _Count | None = None  # LiteLLM

    def well_formed(self) -> dict[str, Any]:
        prompt, reported = self.prompt_tokens or 0, self.completion_tokens or 0
        # Some providers bill reasoning as output, and count it only in the total.
        completion = max(reported, (self.total_tokens or 0) - prompt if prompt else 0)
        cache, output = self.prompt_tokens_details or _Details(), self.completion_tokens_details or _Details()
        cached = (
            cache.cached_tokens
            or self.cached_tokens
            or self.prompt_cache_hit_tokens
            or self.cache_read_input_tokens
            or 0
        )
        stored = cache.cache_write_tokens or cache.cache_creation_tokens or self.cache_creation_input_tokens or 0
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": stored},
            "completion_tokens_details": {"reasoning_tokens": output.reasoning_tokens or completion - reported},
        }


class Completion(_Loose):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    usage: _Usage | None = None
    model: str | None = None
    system_fingerprint: Any = None

    @property
    def finish_reason(self) -> str | None:
        return self.choices[0].finish_reason or None

    def well_formed(self) -> dict[str, Any]:
        """Return the completion for pydantic-ai, with a fixed finish reason, as it rejects some that servers send."""
        return {
            "id": "",
            "object": "chat.completion",
            "created": 0,
            "model": self.model or "",
            "provider": "",
            "choices": [{"index": 0, "finish_reason": "stop", "message": self.choices[0].message.well_formed()}],
            "usage": (self.usage or _Usage()).well_formed(),
        }


async def read_completion(response: httpx2.Response, draft: Draft) -> Completion:
    """Read a response, streamed or not, as one completion. Streamed text is also added to `draft`.

    Raises ErrorReply for an error, EOFError if the reply breaks off, and ValueError if it is no completion.
    """
    if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        body = await _read_stream(response, draft)
    else:
        body = _parse(await response.aread())
    return Completion.model_validate(map_strings(body, well_formed))


def _parse(data: str | bytes) -> Any:
    body = json.loads(data)
    if isinstance(body, dict) and body.get("error"):
        raise ErrorReply(body)
    return body


async def _read_stream(response: httpx2.Response, draft: Draft) -> dict[str, Any]:
    """Gather a stream. It can close early without an error, so only a finish reason or [DONE] shows it whole."""
    chunks, is_done = _Chunks(draft), False
    async for event in httpx2.EventSource(response, max_event_size=4 * limits.RESULT):
        if event.data.strip() == "[DONE]":
            is_done = True
        elif event.data.strip():
            chunks.add(_parse(event.data))
            if chunks.finish_reason is None and draft.abandon_if_enough():
                chunks.finish_reason = "stop"
                break
    if not (chunks.finish_reason or (is_done and chunks.has_choice)):
        raise EOFError
    return chunks.whole()


class _Chunks:
    """A streamed reply, put together as the completion that it stands for."""

    def __init__(self, draft: Draft) -> None:
        self.finish_reason: str | None = None
        self.has_choice = False
        self._draft = draft
        self._whole: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {key: [] for key in ("content", *_TEXTS)}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}
        self._details: list[list[dict[str, Any]]] = []

    def add(self, chunk: Any) -> None:
        """Add one event of the stream to the reply. Raises ValueError if the event is not a chunk."""
        try:
            for fields in (chunk.get("x_groq") or {}, chunk):
                self._whole |= {key: fields[key] for key in ("model", "usage", "system_fingerprint") if fields.get(key)}
            for choice in (chunk.get("choices") or ())[:1]:
                self.has_choice = True
                if choice.get("usage") and not chunk.get("usage"):  # where Kimi puts it
                    self._whole["usage"] = choice["usage"]
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
                self._add_delta(choice.get("delta") or {})
        except (AttributeError, TypeError, KeyError) as error:
            raise ValueError("this is not a chunk") from error

    def whole(self) -> dict[str, Any]:
        calls = [
            call | {"function": {"name": call["name"], "arguments": "".join(call["arguments"])}} for call in self._calls
        ]
        message: dict[str, Any] = {key: "".join(pieces) for key, pieces in self._texts.items() if pieces}
        message |= {"tool_calls": calls, "reasoning_details": [_joined(pieces) for pieces in self._details]}
        return self._whole | {"choices": [{"message": message, "finish_reason": self.finish_reason}]}

    def _add_delta(self, delta: dict[str, Any]) -> None:
        if content := delta.get("content"):
            if not isinstance(content, str):
                content = "".join(part["text"] for part in content if part.get("type", "text") == "text")
            self._texts["content"].append(content)
            self._draft.add(content)
        for key in _TEXTS:
            if isinstance(delta.get(key), str):
                self._texts[key].append(delta[key])
        for part in delta.get("tool_calls") or ():
            self._add_call(part)
        for piece in delta.get("reasoning_details") or ():
            if self._details and _continues(self._details[-1][-1], piece):
                self._details[-1].append(piece)
            else:
                self._details.append([{**piece}])

    def _add_call(self, part: dict[str, Any]) -> None:
        function, call = part.get("function") or {}, self._by_index.get(part.get("index"))
        # Some servers give every call the same index, or none, and send each whole.
        renamed = call and call["name"] and function.get("name")
        if call is None or (renamed and (not part.get("id") or part["id"] != call["id"])):
            call = self._by_index[part.get("index")] = {"id": None, "name": None, "arguments": []}
            self._calls.append(call)
        call["id"], call["name"] = call["id"] or part.get("id"), call["name"] or function.get("name")
        call["extra_content"] = call.get("extra_content") or part.get("extra_content")
        if (arguments := function.get("arguments")) is not None:
            call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def _continues(earlier: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Tell whether two pieces of `reasoning_details` are of one block. Encrypted blocks come whole."""
    is_same_place = all(earlier.get(key) == piece.get(key) for key in ("type", "index"))
    return is_same_place and not piece.get("data") and not earlier.get("signature")


def _joined(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    block = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
    for key in block.keys() & {"text", "summary"}:
        block[key] = "".join(str(piece.get(key) or "") for piece in pieces)
    return block
