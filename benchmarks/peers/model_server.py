"""A chat completions server that follows the script in each request's prompt, and notes when requests arrive.

It searches a body and never parses or keeps it, so a long conversation costs it little.
"""

import asyncio
import json
import re
import resource
import sys
import time
from collections import defaultdict
from contextlib import suppress

TICKET = re.compile(rb"\[job (\w+)-(\d+) turns=(\d+) size=(\d+) delay=([\d.]+) hold=(\d+)\]")
LOG = defaultdict(lambda: defaultdict(list))


def next_message(key, turn, turns, size):
    if turn > turns:
        return {"role": "assistant", "content": "done"}
    function = {"name": "page", "arguments": json.dumps({"book": key, "number": turn, "size": size})}
    call = {"id": f"call_{key}_{turn}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def encode(id, message, prompt_tokens, stream):
    """Return a reply's content type and body."""
    head = {"id": id, "created": int(time.time()), "model": "gpt-4o"}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20}
    reason = "tool_calls" if "tool_calls" in message else "stop"
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return "application/json", json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    for index, call in enumerate(message.get("tool_calls", ())):
        call["index"] = index
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": usage},
    ]
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])


class Connection(asyncio.Protocol):
    """HTTP/1.1 with keep-alive. asyncio sets TCP_NODELAY on every connection."""

    def connection_made(self, transport):
        self.transport, self.buffer, self.head, self.length = transport, bytearray(), None, 0

    def data_received(self, data):
        self.buffer += data
        if self.head is None:
            if (end := self.buffer.find(b"\r\n\r\n")) < 0:
                return
            self.head = self.buffer[:end].decode("latin-1")
            length = re.search(r"(?im)^content-length: *(\d+)", self.head)
            self.length = int(length[1]) if length else 0
            del self.buffer[: end + 4]
        if len(self.buffer) >= self.length:
            path, body = self.head.split()[1], self.buffer
            self.head, self.buffer = None, bytearray()
            if path == "/v1/chat/completions":
                self.complete(body, time.monotonic())
            elif path.startswith("/log/"):
                self.send("application/json", json.dumps(LOG[path.removeprefix("/log/")]))
            else:
                self.send("text/plain", "No such path.", "404 Not Found")

    def complete(self, body, arrived):
        # The last ticket is the run's own: a lesson in the system prompt may quote an earlier request.
        if not (ticket := TICKET.match(body, max(body.rfind(b"[job "), 0))):
            self.send("text/plain", "The prompt has no ticket.", "400 Bad Request")
            return
        batch, run, turns, size, delay, hold = (group.decode() for group in ticket.groups())
        key = f"{batch}_{run}"
        mark = f"{key}#".encode()
        # The turn follows from the last result, so a repeated request gets the same reply.
        at = body.rfind(mark) + len(mark)
        turn = int(body[at : body.index(b"#", at)]) + 1 if at >= len(mark) else 1
        requests = LOG[batch][run]
        if turn != int(hold) or any(request["turn"] == turn for request in requests):
            stream = re.search(rb'"stream": ?true', body)
            reply = encode(f"{key}_{turn}", next_message(key, turn, int(turns), int(size)), len(body) // 4, stream)
            if float(delay):
                asyncio.get_running_loop().call_later(float(delay), self.send, *reply)
            else:
                self.send(*reply)
        requests.append({"time": arrived, "turn": turn, "bytes": len(body)})

    def send(self, kind, text, status="200 OK"):
        if not self.transport.is_closing():
            head = f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n"
            self.transport.write((head + text).encode("ascii"))


async def main():
    with suppress(ValueError):  # a thousand runs hold a thousand connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends with the process that started it


if __name__ == "__main__":
    asyncio.run(main())
