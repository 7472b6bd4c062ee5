"""Makes execution ids and stable digests."""

from __future__ import annotations

import hashlib
import re
import string

_EXECUTION = re.compile(r"exec-(\d{1,15})-[0-9a-z]{6}")
_BASE36 = string.digits + string.ascii_lowercase


def digest(*parts: object) -> str:
    """Return a stable name, 32 hexadecimal digits long, for some values.

    It hashes their `repr`. Digests are stored, so a part's `repr` must never change.
    """
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def execution_id(started: float, seed: str) -> str:
    """Return an execution id, made of the start time in milliseconds and six characters derived from `seed`."""
    number = int(digest(seed), 16)
    return f"exec-{int(started * 1000)}-" + "".join(_BASE36[number // 36**power % 36] for power in range(6))


def is_execution_id(text: str) -> bool:
    return _EXECUTION.fullmatch(text) is not None


def started_ms(execution: str) -> int:
    """Return the time at which a run started, in milliseconds, from its id."""
    return int(execution.split("-")[1])
