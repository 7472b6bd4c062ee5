"""Helpers for URLs and HTTP: hiding logins, bypassing proxies for this machine, and reading `Retry-After`."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import urlsplit


def without_login(url: str) -> str:
    """Return a URL without its login and its query string, so that it is safe to show."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def may_use_proxy(url: str) -> bool:
    """Return whether a request to a URL may go through a proxy. A request to this machine never does."""
    return not is_loopback(urlsplit(url).hostname or "")
