"""Which user of this machine holds a TCP socket, from Linux's tables. psutil leaves that column out."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
from pathlib import Path

Address = tuple[str, int]

_ESTABLISHED, _LISTENING = "01", "0A"


def shows_users(listener: socket.socket) -> bool:
    """Whether the tables are there, and right about a socket of our own."""
    nobody = ("::" if listener.family == socket.AF_INET6 else "0.0.0.0", 0)
    return _user(listener.getsockname()[:2], nobody, _LISTENING) == os.geteuid()


def is_ours(client: Address, server: Address) -> bool:
    """Root counts, as it can read the journal anyway. A socket that is closing does not: it may show as root's."""
    return _user(client, server, _ESTABLISHED) in (os.geteuid(), 0)


def _user(local: Address, remote: Address, state: str) -> int | None:
    for table, mapped in (("tcp", False), ("tcp6", True)):
        wanted = [_spelt(local, mapped), _spelt(remote, mapped), state]
        try:
            rows = Path("/proc/net", table).read_text().splitlines()
        except OSError:
            continue
        for row in map(str.split, rows):
            if row[1:4] == wanted:
                return int(row[7])
    return None


def _spelt(address: Address, mapped: bool) -> str:
    host, port = address
    packed = ipaddress.ip_address(f"::ffff:{host}" if mapped and ":" not in host else host).packed
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)) + f":{port:04X}"
