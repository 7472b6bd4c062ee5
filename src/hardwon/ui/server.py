"""Opens the dashboard's socket, and runs the HTTP server on it."""

from __future__ import annotations

import errno
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from hardwon.errors import HardwonError, UsageError
from hardwon.util.text import shorten

DEFAULT_PORT = 8321


def listen(host: str, port: int | None, prefix: str = "--") -> socket.socket:
    """Open a listening socket. If no port is given, use the default port, or any free port if that is taken.

    Error messages name the command's options as `{prefix}host` and `{prefix}port`.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), DEFAULT_PORT if port is None else port), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE and port is None:
            return listen(host, 0)
        if number in (errno.EADDRINUSE, errno.EACCES):
            why = "in use" if number == errno.EADDRINUSE else "reserved"
            raise HardwonError(f"Port {port} is {why}. Choose another with {prefix}port.") from None
        raise UsageError(f"{shorten(host, 80)!r} is not an address of this machine. Check {prefix}host.") from None


def address(listener: socket.socket) -> str:
    """Return the URL at which a browser reaches this socket."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", server_header=False)
    await _Server(config).serve([listener])


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, because the CLI has its own."""
        yield
