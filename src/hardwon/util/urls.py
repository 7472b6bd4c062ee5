"""What may be shown of an address, and whether it leaves this machine."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import urlsplit


def without_login(url: str) -> str:
    """Return a URL that may be shown."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def may_use_proxy(url: str) -> bool:
    """No proxy stands between a process and its own machine."""
    return not is_loopback(urlsplit(url).hostname or "")
