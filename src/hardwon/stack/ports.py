"""Chooses loopback ports."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from itertools import chain

LOOPBACK = "127.0.0.1"


def choose(preferences: Iterable[Iterable[int]]) -> list[int]:
    """Return a port for each list of preferred ports: the first free one in the list, or else any free port.

    A 0 in a list is skipped. Another program may still bind a chosen port before the server does.
    """
    chosen: list[int] = []
    for preferred in preferences:
        candidates = chain(filter(is_free, filter(None, preferred)), iter(_any_free, None))
        chosen.append(next(port for port in candidates if port not in chosen))
    return chosen


def _any_free() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    # macOS lets a loopback bind shadow another program's wildcard bind, so both are tried.
    for host in (LOOPBACK, ""):
        with socket.socket() as probe:
            # The servers set this option too, so connections that linger after a kill do not make a port look busy.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except OSError:
                return False
    return True
