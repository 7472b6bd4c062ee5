"""Helpers for URLs and HTTP: hiding logins, bypassing proxies for this machine, and reading `Retry-After`."""

from __future__ import annotations

import ipaddress
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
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


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks a client to wait before retrying, or None if it does not say."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        return max(0.0, seconds) if math.isfinite(seconds) else None
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return None
