"""Access control for the dashboard, and the security headers of its responses."""

from __future__ import annotations

import hmac
import re
import secrets
import socket
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hardwon.core import ids
from hardwon.errors import UsageError
from hardwon.stack import sockets
from hardwon.util.http import is_loopback

TOKEN_VARIABLE = "HARDWON_UI_TOKEN"

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def choose_token(listener: socket.socket, given: str | None) -> str | None:
    """Return the token that visitors need: the given one, or else a random one.

    Return None if none was given, the server listens on loopback, and the system can tell which user connects.
    """
    if given and not re.fullmatch(r"[!-~]{16,}", given):
        raise UsageError(f"{TOKEN_VARIABLE} takes 16 or more ASCII characters without spaces. Choose another.")
    knows_visitors = is_loopback(listener.getsockname()[0]) and sockets.shows_users(listener)
    return given or (None if knows_visitors else secrets.token_urlsafe(24))


class Guard:
    """ASGI middleware that refuses unknown visitors and cross-site requests, and adds the security headers."""

    def __init__(self, app: ASGIApp, token: str | None, ask_for_token: Callable[[Request], Response]) -> None:
        self._app = app
        self._token = token
        self._ask_for_token = ask_for_token
        # Cookies ignore ports, so two dashboards on one machine need different cookie names.
        self._cookie = f"hardwon-{ids.digest('name', token)[:8]}"
        self._session = ids.digest("session", token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)  # a run's file comes with a stricter policy of its own
                headers["cache-control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or a redirect for this request, or None to let it through."""
        host = request.headers.get("host", "")
        # The Host check stops DNS rebinding. With a token it is not needed, as a rebound page has no cookie.
        if self._token is None and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return PlainTextResponse(f"Open this dashboard as localhost, or set {TOKEN_VARIABLE}.", 403)
        if _is_cross_site(request, host):
            return PlainTextResponse("Another site sent this request, so it was refused.", 403)
        if request.scope["path"].startswith("/static/"):
            return None
        if self._token is None:
            refusal = f"This dashboard answers only the user who started it. To share it, set {TOKEN_VARIABLE}."
            return None if _is_from_our_user(request) else PlainTextResponse(refusal, 403)
        if request.method == "GET" and _matches_secret(request.query_params.get("token", ""), self._token):
            rest = request.url.remove_query_params("token").query
            redirect = RedirectResponse(
                "/" + quote(request.scope["path"].lstrip("/")) + (f"?{rest}" if rest else ""), 303
            )
            redirect.set_cookie(self._cookie, self._session, httponly=True, secure=request.url.scheme == "https")
            return redirect
        known = _matches_secret(request.cookies.get(self._cookie, ""), self._session)
        if known or _matches_secret(request.headers.get("authorization", ""), f"Bearer {self._token}"):
            return None
        return self._ask_for_token(request)


def _is_from_our_user(request: Request) -> bool:
    """Return whether the dashboard's own user made the connection.

    A proxied request never counts: it may be anyone's, and the server takes its client address from a header.
    """
    is_direct = request.client is not None and "x-forwarded-for" not in request.headers
    return is_direct and sockets.is_ours(request.scope["client"], request.scope["server"])


def _is_cross_site(request: Request, host: str) -> bool:
    """Return whether another site sent this request. Following a link from another site is allowed."""
    if (origin := request.headers.get("origin")) is not None:
        try:
            return urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            return True
    site = request.headers.get("sec-fetch-site", "none")
    return request.method not in ("GET", "HEAD") and site not in ("same-origin", "none")


def _matches_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
