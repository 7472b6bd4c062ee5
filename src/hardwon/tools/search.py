"""The built-in search tool: Wikipedia, or a SearXNG server."""

from __future__ import annotations

import asyncio
import html
import json
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from hardwon.errors import ToolError, TransientToolError
from hardwon.util.http import may_use_proxy, retry_after

WIKIPEDIA_API = "https://en.wikipedia.org/w/api.php"
MAX_RESULTS = 5
MAX_QUERY = 300  # Wikipedia's own limit
MAX_BODY = 2_000_000
MAX_REDIRECTS = 3
TIMEOUT = 15.0  # seconds for the whole exchange, so that a trickling reply cannot outlast it
TOTAL_TIMEOUT = 55.0  # seconds for a search with the pauses that the server asks for; the tool's timeout is 60
SHORTEST_PAUSE = 1.0
LONGEST_PAUSE = 600.0  # a server that asks for more is tried again after this

_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_BREAK = re.compile(r"</?(?:br|p|div|li)\b[^<>]*>", re.I)
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_EXTERNAL_BANG = re.compile(r"(?<!\S)!{2,}")
_BUSY_CODES = re.compile(r"ratelimited|maxlag|readonly|internal_api_error|too-busy|backend-error")


class _Pause(NamedTuple):
    until: float
    reason: str


_pauses: dict[bytes, _Pause] = {}
"""The pause that each server last asked for. It applies to every search in this process, including retries."""


class _PauseAsked(Exception):
    """The server sent a Retry-After header, and the pause has been recorded in `_pauses`."""


class _Hit(NamedTuple):
    title: str
    url: str
    snippet: str


async def search(query: str, *, provider: str, contact: str | None = None, wikipedia_api: str = WIKIPEDIA_API) -> str:
    """Return the best results for `query` as plain text.

    `provider` is "wikipedia" or the base URL of a SearXNG server. `contact` says who runs this installation,
    and goes in the User-Agent. Raises TransientToolError when a later try may work, and otherwise ToolError.
    """
    query = " ".join(_CONTROL.sub(" ", query).split())
    if provider != "wikipedia":  # SearXNG answers a word that starts with !! by redirecting to another site
        query = " ".join(_EXTERNAL_BANG.sub("", query).split())
    if not query:
        raise ToolError("The query is empty. Send a few words to search for.")
    if len(query) > MAX_QUERY:
        raise ToolError(f"The query is over {MAX_QUERY} characters long. Send only a few key words.")

    if provider == "wikipedia":
        hits = await _wikipedia(query, _address(wikipedia_api), contact)
    else:
        hits = await _searxng(query, _address(provider), contact)
    if not hits:
        return f'No results were found for "{query}". Try fewer or different words.'
    return "\n\n".join(
        f"{number}. {hit.title}\n{hit.url}\n{hit.snippet}".rstrip() for number, hit in enumerate(hits[:MAX_RESULTS], 1)
    )


async def _wikipedia(query: str, api: httpx2.URL, contact: str | None) -> list[_Hit]:
    url = api.copy_merge_params(
        {"action": "query", "list": "search", "format": "json", "srsearch": query, "srlimit": MAX_RESULTS}
    )
    advice = "Check that search_contact is set in hardwon.toml: Wikipedia requires a contact address."
    reply = await _fetch("Wikipedia", url, contact, forbidden=advice, limited=advice)
    if error := reply.get("error"):
        details = error if isinstance(error, dict) else {"info": error}
        failure = TransientToolError if _BUSY_CODES.search(str(details.get("code"))) else ToolError
        raise failure(f"Wikipedia refused the search: {_html_to_text(details.get('info') or details.get('code'), 300)}")
    found = reply.get("query")
    site = f"{api.scheme}://{api.netloc.decode()}"
    return [
        _Hit(
            title,
            f"{site}/wiki/{quote(title.replace(' ', '_'), safe=':/,')}",
            _html_to_text(page.get("snippet"), 500),
        )
        for page in _records("Wikipedia", found.get("search") if isinstance(found, dict) else None)
        if (title := _line(page.get("title"), 300))
    ]


async def _searxng(query: str, base: httpx2.URL, contact: str | None) -> list[_Hit]:
    path = base.path.rstrip("/").removesuffix("/search") + "/search"
    url = base.copy_with(path=path).copy_merge_params({"q": query, "format": "json"})
    advice = "Its operator must add json to search.formats in the server's settings.yml."
    reply = await _fetch("SearXNG", url, contact, forbidden=advice)
    if reply.get("error"):
        raise ToolError(f"SearXNG refused the search: {_html_to_text(reply['error'], 300)}")
    hits = [
        _Hit(_html_to_text(result.get("title"), 300) or link, link, _html_to_text(result.get("content"), 500))
        for result in _records("SearXNG", reply.get("results"))
        if (link := _line(result.get("url"), 2000))
    ]
    if not hits and isinstance(engines := reply.get("unresponsive_engines"), list) and engines:
        names = ", ".join(str(engine[0] if isinstance(engine, list) and engine else engine) for engine in engines)
        raise TransientToolError(f"SearXNG has no results as engines did not respond: {_html_to_text(names, 200)}.")
    return hits


def _address(setting: str) -> httpx2.URL:
    """Parse a configured URL. It may hold a password, so no message repeats any of it."""
    try:
        url = httpx2.URL(setting)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise ToolError('Search is not set up correctly: the `search` setting must be "wikipedia" or an http(s) URL.')


async def _fetch(
    service: str, url: httpx2.URL, contact: str | None, *, forbidden: str, limited: str = ""
) -> dict[str, Any]:
    """Return the JSON object at `url`. If the server asks for a pause, wait and try again as long as time remains."""
    deadline = time.monotonic() + TOTAL_TIMEOUT
    while True:
        while (pause := _pauses.get(url.netloc)) and (wait := pause.until - time.monotonic()) > 0:
            if pause.until + SHORTEST_PAUSE > deadline:
                raise TransientToolError(pause.reason)
            await asyncio.sleep(wait)
        with suppress(_PauseAsked):
            timeout = min(TIMEOUT, deadline - time.monotonic())
            return await _fetch_once(service, url, contact, timeout, {403: forbidden, 429: limited})


async def _fetch_once(
    service: str, url: httpx2.URL, contact: str | None, timeout: float, advice: dict[int, str]
) -> dict[str, Any]:
    """Make one request. The HTTP client's exceptions are replaced, because they can quote the URL and its password."""
    # The password is sent as a header and not in the URL, which also keeps it out of the HTTP client's log.
    auth = (url.username, url.password) if url.userinfo else None
    headers = {"User-Agent": _user_agent(contact), "Accept": "application/json"}
    try:
        async with (
            asyncio.timeout(timeout),
            httpx2.AsyncClient(auth=auth, headers=headers, timeout=None, trust_env=may_use_proxy(str(url))) as client,
        ):
            body = await _download(client, service, url.copy_with(userinfo=b""), advice)
    except (TimeoutError, httpx2.TimeoutException):
        failure: ToolError = TransientToolError(f"{service} did not answer within {timeout:.3g} seconds.")
    except httpx2.TransportError as error:
        failure = TransientToolError(f"The connection to {service} failed ({type(error).__name__}).")
    except (httpx2.HTTPError, httpx2.InvalidURL):
        failure = _unreadable(service)
    else:
        return _json_object(service, body)
    raise failure


async def _download(client: httpx2.AsyncClient, service: str, url: httpx2.URL, advice: dict[int, str]) -> bytes:
    """Return the body at `url`, following only redirects within the same site."""
    for _ in range(MAX_REDIRECTS + 1):
        async with client.stream("GET", url) as response:
            if response.next_request is None:
                _check_status(service, response, advice.get(response.status_code, ""))
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_BODY:
                        raise ToolError(f"{service} sent over {MAX_BODY:,} bytes. Try a narrower query.")
                return bytes(body)
            target = response.next_request.url
        if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
            raise ToolError(
                f"{service} redirected to another site, which search does not follow. "
                "If the server has moved, the `search` setting needs its new URL."
            )
        url = target
    raise ToolError(f"{service} redirected more than {MAX_REDIRECTS} times. Check the `search` setting.")


def _check_status(service: str, response: httpx2.Response, advice: str) -> None:
    if (status := response.status_code) == 200:
        return
    if status in (408, 429) or status >= 500:
        trouble = "is limiting the rate of searches" if status == 429 else "is unavailable"
        reason = f"{service} {trouble} (HTTP {status})"
        if (seconds := retry_after(response.headers)) is None:
            raise TransientToolError(f"{reason}. {advice}".strip())
        until = time.monotonic() + min(max(seconds, SHORTEST_PAUSE), LONGEST_PAUSE)
        reason = f"{reason}, and asked for a pause of {seconds:.0f} s. {advice}".strip()
        _pauses[response.url.netloc] = _Pause(until, reason)
        raise _PauseAsked
    advice = advice or {
        400: "Try a simpler query.",
        401: "Check the user name and password in the `search` setting.",
    }.get(status, "Check the `search` setting.")
    raise ToolError(f"{service} refused the search (HTTP {status}). {advice}")


def _json_object(service: str, body: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        reply = None
    if not isinstance(reply, dict):
        raise _unreadable(service)
    return reply


def _records(service: str, value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        raise _unreadable(service)
    return [record for record in value if isinstance(record, dict)]


def _unreadable(service: str) -> ToolError:
    return ToolError(f"The reply from {service} is not a list of search results. Check the `search` setting.")


def _user_agent(contact: str | None) -> str:
    contact = _line(contact, 200).encode("ascii", "backslashreplace").decode()
    return f"hardwon ({contact})" if contact else "hardwon"


def _html_to_text(markup: object, limit: int) -> str:
    """Return a piece of HTML as one line of text."""
    if not isinstance(markup, str):
        return ""
    text = _TAG.sub("", _BREAK.sub(" ", markup[: 8 * limit]))  # short enough for any numeric entity to convert
    return _line(html.unescape(text), limit)


def _line(value: object, limit: int) -> str:
    """Return text as one line of at most `limit` characters. Any other value gives an empty string."""
    text = " ".join(_CONTROL.sub(" ", value).split()) if isinstance(value, str) else ""
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"
