import asyncio
import gzip
import json
import logging
import time
import traceback
from base64 import b64encode
from urllib.parse import parse_qsl, urlsplit

import pytest

from hardwon.errors import ToolError, TransientToolError
from hardwon.tools import search as search_module
from hardwon.tools.search import search

HANG, DROP = object(), object()
PASSWORD = "hunter2"


class Server:
    """A loopback HTTP server that gives scripted replies and records each request."""

    def __init__(self):
        self.url = ""
        self.replies = []
        self.requests = []

    def reply(self, body=b"", status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers |= {"content_length": len(body), "connection": "close"}
        lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
        self.replies.append(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body)

    async def handle(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        target = urlsplit(first.split()[1])
        self.requests.append((target.path, dict(parse_qsl(target.query)), dict(x.split(": ", 1) for x in lines)))
        reply = self.replies.pop(0)
        if reply is HANG:
            await reader.read()
        elif reply is not DROP:
            writer.write(reply)
        writer.close()

    async def wikipedia(self, query="owls", **options):
        return await search(query, provider="wikipedia", wikipedia_api=f"{self.url}/w/api.php", **options)

    async def searxng(self, query="owls"):
        return await search(query, provider=self.url.replace("//", f"//ann:{PASSWORD}@") + "/searx/")


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")  # which a server on this machine must not be reached through
    monkeypatch.setattr(search_module, "_pauses", {})
    server = Server()
    async with await asyncio.start_server(server.handle, "127.0.0.1", 0) as listener:
        server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield server


async def failure(call, kind):
    """Return the message of the error that `call` raises, which must be exactly of this kind."""
    with pytest.raises(ToolError) as caught:
        await call
    assert caught.type is kind
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_wikipedia_results_are_plain_text(server):
    page = {
        "title": "Who? & Owl",
        "snippet": 'An <span class="searchmatch">owl</span>s &quot;call&quot; &lt;3',
    }
    server.reply({"query": {"search": [page, {"title": "Bird"}]}})
    assert await server.wikipedia("owls & co", contact="ops@example.com") == (
        f'1. Who? & Owl\n{server.url}/wiki/Who%3F_%26_Owl\nAn owls "call" <3\n\n2. Bird\n{server.url}/wiki/Bird'
    )
    [(path, query, headers)] = server.requests
    assert path == "/w/api.php"
    assert query == {
        "action": "query",
        "list": "search",
        "format": "json",
        "srsearch": "owls & co",
        "srlimit": "5",
    }
    assert headers["User-Agent"] == "hardwon (ops@example.com)"


async def test_any_contact_makes_a_valid_header(server):
    server.reply({"query": {"search": []}})
    assert "No results" in await server.wikipedia(contact="Zoë\r\nops")
    assert server.requests[0][2]["User-Agent"] == r"hardwon (Zo\xeb ops)"


@pytest.mark.parametrize(
    ("code", "kind"), [("request_too_long", ToolError), ("cirrussearch-too-busy-error", TransientToolError)]
)
async def test_wikipedia_reports_errors_with_status_200(server, code, kind):
    server.reply({"error": {"code": code, "info": "The reason."}})
    assert await failure(server.wikipedia(), kind) == "Wikipedia refused the search: The reason."


async def test_searxng_gives_five_results_and_logs_no_password(server, caplog):
    caplog.set_level(logging.INFO)
    results = [{"url": f"https://example.com/{n}", "title": f"<b>T{n}</b>", "content": "a<br>b"} for n in range(9)]
    server.reply({"results": [None, {"title": "no URL"}, *results], "unresponsive_engines": [["a", "timeout"]]})
    assert (await server.searxng()).split("\n\n") == [f"{n + 1}. T{n}\nhttps://example.com/{n}\na b" for n in range(5)]
    [(path, query, headers)] = server.requests
    assert (path, query) == ("/searx/search", {"q": "owls", "format": "json"})
    assert headers["Authorization"] == "Basic " + b64encode(f"ann:{PASSWORD}".encode()).decode()
    assert PASSWORD not in caplog.text


async def test_a_long_snippet_is_cut(server):
    server.reply({"results": [{"url": "https://example.com", "title": "T", "content": "a" * 9000}]})
    assert await server.searxng() == "1. T\nhttps://example.com\n" + "a" * 499 + "…"


async def test_searxng_tells_no_hits_from_an_outage(server):
    server.reply({"results": [], "unresponsive_engines": []})
    server.reply({"results": [], "unresponsive_engines": [["brave", "timeout"], ["bing", "CAPTCHA"]]})
    assert await server.searxng() == 'No results were found for "owls". Try fewer or different words.'
    assert "brave, bing" in await failure(server.searxng(), TransientToolError)


async def test_redirecting_bangs_are_removed(server):
    server.reply({"results": []})
    await server.searxng("!!g owls !! wow!!")
    assert server.requests[0][1]["q"] == "g owls wow!!"


@pytest.mark.parametrize(("query", "advice"), [(" \n", "empty"), ("!!", "empty"), ("a" * 301, "300 characters")])
async def test_a_bad_query_is_not_sent(server, query, advice):
    assert advice in await failure(server.searxng(query), ToolError)
    assert server.requests == []


@pytest.mark.parametrize(
    ("status", "kind", "advice"),
    [
        (401, ToolError, "password"),
        (403, ToolError, "search.formats"),
        (404, ToolError, "HTTP 404"),
        (429, TransientToolError, "HTTP 429"),
        (503, TransientToolError, "HTTP 503"),
    ],
)
async def test_a_status_says_whether_to_retry(server, status, kind, advice):
    server.reply(status=status)
    assert advice in await failure(server.searxng(), kind)


@pytest.mark.parametrize("body", [b"<html>", b"\xff", b"[" * 5000, [], {}, {"results": 1, "query": 1}], ids=type)
async def test_a_reply_of_another_shape_is_an_error(server, body):
    for provider in (server.wikipedia, server.searxng):
        server.reply(body)
        assert "not a list of search results" in await failure(provider(), ToolError)


async def test_the_body_is_bounded_after_decompression(server):
    server.reply(gzip.compress(b" " * 5_000_000), content_encoding="gzip")
    assert "2,000,000 bytes" in await failure(server.searxng(), ToolError)


async def test_a_redirect_is_followed_within_the_site(server):
    server.reply(status=308, location="/moved?q=owls")
    server.reply({"results": []})
    assert "No results" in await server.searxng()
    assert [path for path, _, _ in server.requests] == ["/searx/search", "/moved"]


async def test_a_redirect_to_another_site_is_not_followed(server):
    other = Server()
    async with await asyncio.start_server(other.handle, "127.0.0.1", 0) as listener:
        server.reply(status=302, location=f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/")
        assert "another site" in await failure(server.searxng(), ToolError)
    assert other.requests == []


async def test_a_redirect_loop_ends(server):
    for _ in range(4):
        server.reply(status=302, location="/again")
    assert "more than 3 times" in await failure(server.searxng(), ToolError)


async def test_a_dropped_connection_is_transient(server):
    server.replies.append(DROP)
    assert "connection to SearXNG failed" in await failure(server.searxng(), TransientToolError)


async def test_a_timeout_is_transient(server, monkeypatch):
    monkeypatch.setattr(search_module, "TIMEOUT", 0.3)
    server.replies.append(HANG)
    assert "did not answer" in await failure(server.searxng(), TransientToolError)


@pytest.mark.parametrize("provider", ["", "google", f"ann:{PASSWORD}@", f"http://ann:{PASSWORD}/", "http://"])
async def test_a_bad_provider_is_named_as_a_setting(provider):
    assert "`search` setting" in await failure(search("owls", provider=provider), ToolError)


async def test_a_pause_that_the_server_asks_for_is_waited_out(server):
    server.reply(status=429, retry_after=1)
    server.reply({"query": {"search": [{"title": "Owl"}]}})
    began = time.monotonic()
    assert "Owl" in await server.wikipedia()
    assert time.monotonic() - began >= 1


async def test_a_pause_too_long_to_wait_for_is_reported_and_kept(server):
    server.reply(status=429, retry_after=120)
    for _ in range(2):
        message = await failure(server.wikipedia(), TransientToolError)
        assert "120 s" in message and "search_contact" in message
    assert len(server.requests) == 1
