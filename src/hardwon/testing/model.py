"""A scripted model: a loopback server for Chat Completions, Responses and Messages, whose replies a test decides."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any, Self

from hardwon.testing.apis import Api, ChatCompletions, SentFile, api_at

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
        """Stream the reply with this pause before each word."""
        return replace(self, pace=seconds)

    def broken(self, words: int) -> Reply:
        """End the reply's stream, without an error, after this many words."""
        return replace(self, cut_after=words)

    def after(self, seconds: float) -> Reply:
        """Wait this long before sending the reply."""
        return replace(self, delay=seconds)

    def reasoned(self, reasoning: str) -> Reply:
        """Add reasoning to the reply. The server then refuses a request that has the calls without the reasoning."""
        choice = self.body["choices"][0]
        choice = choice | {"message": choice["message"] | {"reasoning_content": reasoning}}
        return replace(self, body=self.body | {"choices": [choice]})

    def costing(self, input: int, output: int, *, cached: int = 0, cache_write: int = 0, reasoning: int = 0) -> Reply:
        """Report these tokens. Those of the cache are part of the input, and reasoning is part of the output."""
        usage = {
            "prompt_tokens": input,
            "completion_tokens": output,
            "total_tokens": input + output,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": cache_write},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
        return replace(self, body=self.body | {"usage": usage})


@dataclass(frozen=True)
class Request:
    """A request that the scripted model received."""

    body: dict[str, Any]
    """The body as it was sent, in the form of its own API."""
    headers: dict[str, str]
    time: float
    path: str = "/v1/chat/completions"

    @property
    def api(self) -> str:
        """The name of the API: `chat`, `responses` or `messages`."""
        return api_at(self.path).name

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation in the form of Chat Completions, whatever the API."""
        return api_at(self.path).messages(self.body)

    @property
    def tools(self) -> list[str]:
        """The names of the tools that are offered."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def files(self) -> list[SentFile]:
        """Each file in the conversation, with its `media_type` and `data`."""
        return [file for message in self.messages for file in message.get("files", ())]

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
    """Return a reply with this text. It costs 10 input and 5 output tokens."""
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}})


def call(tool: str, /, **arguments: Any) -> Reply:
    """Return a reply with one native tool call."""
    return calls((tool, arguments))


def calls(*wanted: tuple[str, Mapping[str, Any] | str]) -> Reply:
    """Return a reply with several native tool calls. Arguments given as text are sent as they are."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)} for name, given in wanted
    ]
    tool_calls = [{"id": f"call_{next(_IDS)}", "type": "function", "function": function} for function in functions]
    return say(None, finish_reason="tool_calls", tool_calls=tool_calls)


def error(status: int, message: str = "error", *, headers: Mapping[str, str] | None = None, **fields: Any) -> Reply:
    """Return an error reply. `fields`, such as `code` and `param`, go into its error object."""
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


class ScriptedModel:
    """A model server that follows a script: a list of replies, or a function from a request to a reply.

    Plain text in place of a reply stands for `say(text)`.
    """

    def __init__(self, script: Script | Iterable[Reply | str | Script] = ()) -> None:
        self.requests: list[Request] = []
        self.checks_reasoning = True
        self.refusals: list[Request] = []
        """The requests whose reasoning was missing or altered. The script does not see them."""
        self._reasoning: dict[tuple[str, str, str], str] = {}
        self.embed: Callable[[str], list[float]] | None = None
        """A function from a text to its vector. The server serves embeddings only if this is set."""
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

    def _reply(self, request: Request, api: Api) -> Reply:
        is_checked = self.checks_reasoning and self._reasoning
        if is_checked and not all(self._is_intact(message, request, api) for message in request.messages):
            self.refusals.append(request)
            return error(400, api.altered_reasoning, type="invalid_request_error")
        self.requests.append(request)
        try:
            scripted = self._script(request)
        except Exception as fault:
            scripted = error(400, f"The script raised {fault!r}")
        reply = say(scripted) if isinstance(scripted, str) else scripted
        if not isinstance(reply, Reply):
            return error(400, f"The script gave {reply!r}. Give text or a Reply, from a function that is not async.")
        if (message := _message(reply.body)) and message.get("reasoning_content"):
            for call in message.get("tool_calls") or ():
                self._reasoning[api.name, request.body["model"], call["id"]] = message["reasoning_content"]
        return reply

    def _is_intact(self, message: dict[str, Any], request: Request, api: Api) -> bool:
        """Tell whether a message still has the reasoning with which this model made its calls."""
        keys = [(api.name, request.body["model"], call["id"]) for call in message.get("tool_calls") or ()]
        given = [self._reasoning[key] for key in keys if key in self._reasoning]
        returned = (message.get("reasoning_content"), message.get("signature"))
        return all(returned == (reasoning, api.signature(reasoning)) for reasoning in given)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _message(body: Any) -> dict[str, Any] | None:
    """Return the message of a plain completion. Any other body is sent as it is."""
    match body:
        case {"choices": [{"message": dict(message), "finish_reason": str()}]}:
            return message if isinstance(message.get("content") or "", str) else None
    return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048
    model: ScriptedModel

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore the error, since a client that is killed or cancelled simply hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0].endswith("/embeddings"):
            embed = self.server.model.embed
            data = [{"index": n, "embedding": embed(text)} for n, text in enumerate(body["input"])] if embed else None
            return self._send(Reply({"data": data}) if data else error(503))
        headers, api = {name.lower(): value for name, value in self.headers.items()}, api_at(self.path)
        reply = self.server.model._reply(Request(body, headers, time.time(), self.path), api)
        if reply.status == 200 and _message(reply.body) is not None:
            reply = replace(reply, body=api.reply(reply.body, body))
            if body.get("stream"):
                return self._stream(reply, api)
        elif isinstance(reply.body, dict) and isinstance(reply.body.get("error"), dict):
            reply = replace(reply, body=api.error(reply.body))
        return self._send(reply)

    def _stream(self, reply: Reply, api: Api) -> None:
        time.sleep(reply.delay)
        whole = list(api.events(reply.body))
        if reply.cut_after is not None:
            # Two events come before the first word, except in Chat Completions.
            whole = whole[: reply.cut_after + (0 if isinstance(api, ChatCompletions) else 2)]
        events = [api.encode(event).encode() for event in whole]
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
