"""A scripted model: an OpenAI-compatible server on loopback whose replies a test decides."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any, Self

_IDS = count()


@dataclass(frozen=True)
class Reply:
    """What the server does with one request. A body of None drops the connection."""

    body: Any
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    pace: float = 0
    cut_after: int | None = None

    def slowly(self, seconds: float) -> Reply:
        """Stream it with this pause before each word."""
        return replace(self, pace=seconds)

    def broken(self, words: int) -> Reply:
        """End its stream, without an error, after so many words."""
        return replace(self, cut_after=words)

    def after(self, seconds: float) -> Reply:
        return replace(self, delay=seconds)


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    headers: dict[str, str]
    time: float

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def text(self) -> str:
        return "\n".join(message["content"] or "" for message in self.messages)

    @property
    def last(self) -> str:
        return str(self.messages[-1]["content"])

    @property
    def results(self) -> list[str]:
        """The results of native tool calls so far."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]


Script = Callable[[Request], Reply | str]


def say(content: str | None, *, finish_reason: str = "stop", **message: Any) -> Reply:
    """A reply that costs 10 input and 5 output tokens."""
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}})


def call(tool: str, /, **arguments: Any) -> Reply:
    return calls((tool, arguments))


def calls(*wanted: tuple[str, Mapping[str, Any] | str]) -> Reply:
    """Several native tool calls in one reply. Arguments given as text are sent as they are."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)} for name, given in wanted
    ]
    tool_calls = [{"id": f"call_{next(_IDS)}", "type": "function", "function": function} for function in functions]
    return say(None, finish_reason="tool_calls", tool_calls=tool_calls)


def error(status: int, message: str = "error", *, headers: Mapping[str, str] | None = None, **fields: Any) -> Reply:
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


class ScriptedModel:
    """Give it replies in order, or a function from a request to a reply. Text stands for `say(text)`."""

    def __init__(self, script: Script | Iterable[Reply | str | Script] = ()) -> None:
        self.requests: list[Request] = []
        self.embed: Callable[[str], list[float]] | None = None
        """Set it to serve embeddings too."""
        self.script(script)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, script: Script | Iterable[Reply | str | Script]) -> None:
        """Replace what is left of the script."""
        if isinstance(script, str | Reply):
            raise TypeError("A script is a list of replies, or a function. Put the one reply in a list.")
        replies = iter(() if callable(script) else list(script))

        def in_order(request: Request) -> Reply | str:
            reply = next(replies, error(400, "The scripted model has no reply left."))
            return reply(request) if callable(reply) else reply

        self._script = script if callable(script) else in_order

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _chunks(body: Any) -> list[dict[str, Any]]:
    """Cut a completion into a stream. Any other body is sent as it is."""
    match body:
        case {"choices": [{"message": dict(message), "finish_reason": str(reason)}]} if isinstance(
            message.get("content") or "", str
        ):
            text = message.get("content") or ""
            words = re.findall(r"\s*\S+|\s+", text) if len(text) < 10_000 else [text]
            calls = [{"index": n, **call} for n, call in enumerate(message.get("tool_calls") or ())]
            deltas = [*({"content": word} for word in words), {**message, "content": None, "tool_calls": calls}]
            choices: list[dict[str, Any]] = [
                *({"delta": delta} for delta in deltas),
                {"delta": {}, "finish_reason": reason},
            ]
            return [*({"choices": [{"index": 0, **choice}]} for choice in choices), {**body, "choices": []}]
    return []


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048
    model: ScriptedModel

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients that are killed or cancelled hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.endswith("/embeddings"):
            embed = self.server.model.embed
            data = [{"index": n, "embedding": embed(text)} for n, text in enumerate(body["input"])] if embed else None
            return self._send(Reply({"data": data}) if data else error(503))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, time.time())
        self.server.model.requests.append(request)
        try:
            scripted = self.server.model._script(request)
        except Exception as fault:
            scripted = error(400, f"The script raised {fault!r}")
        reply = say(scripted) if isinstance(scripted, str) else scripted
        if not isinstance(reply, Reply):
            reply = error(400, f"The script gave {reply!r}. Give text or a Reply, from a function that is not async.")
        if body.get("stream") and reply.status == 200 and (chunks := _chunks(reply.body)):
            return self._stream(reply, chunks[: reply.cut_after])
        return self._send(reply)

    def _stream(self, reply: Reply, chunks: list[dict[str, Any]]) -> None:
        time.sleep(reply.delay)
        events = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks] + [b"data: [DONE]\n\n"]
        self._start(reply, "text/event-stream", sum(map(len, events)))
        for event in events if reply.pace else [b"".join(events)]:
            time.sleep(reply.pace)
            self.wfile.write(event)

    def _send(self, reply: Reply) -> None:
        time.sleep(reply.delay)
        if reply.body is None:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self._start(reply, "application/json", len(data))
        self.wfile.write(data)

    def _start(self, reply: Reply, kind: str, length: int) -> None:
        self.send_response(reply.status)
        for name, value in {"content-type": kind, "content-length": str(length), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass
