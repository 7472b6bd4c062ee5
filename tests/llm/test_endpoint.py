"""The way to a model's server: proxies, and Ollama's own API."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hardwon.llm.errors import Transient
from support.models import endpoint, hello


async def test_a_socks_proxy_is_used_for_other_machines_only(model, monkeypatch):
    async def greeted(reader, writer):
        versions.append(await reader.readexactly(1))
        writer.close()

    versions = []
    model.script(["Hi"])
    async with await asyncio.start_server(greeted, "127.0.0.1", 0) as proxy:
        for name in ("all_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"socks5://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with endpoint(model.url) as near:
            assert (await near.complete(hello(stream=False))).content == "Hi" and versions == []
        async with endpoint("http://model.invalid/v1") as far:
            with pytest.raises(Transient, match="The connection to"):
                await far.complete(hello(stream=False))
    assert versions == [b"\x05"]


async def test_ollama_is_asked_for_its_window_with_the_key_until_it_has_loaded_the_model():
    class Ollama(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.answer({"system_fingerprint": "fp_ollama", "choices": [{"message": {"content": "Hi"}}]})

        def do_GET(self):
            asked.append((self.path, self.headers["authorization"]))
            self.answer({"models": [{"name": "small:latest", "context_length": 4096}] * (len(asked) > 1)})

        def answer(self, body):
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    asked, windows = [], []
    with HTTPServer(("127.0.0.1", 0), Ollama) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        async with endpoint(f"http://127.0.0.1:{server.server_port}/v1") as ollama:
            for _ in range(3):
                await ollama.complete(hello(stream=False))
                windows.append(ollama.window)
        server.shutdown()
    assert (windows, asked) == ([None, 4096, 4096], [("/api/ps", "Bearer key-12345678")] * 2)
