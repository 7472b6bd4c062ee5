"""Encodes a record as a JSON object with a checksum, and verifies the checksum when decoding.

The checksum is the object's last field, and covers the record's name and all the bytes before the field. Entries of
release 0.1 have no checksum, and that release ignores the field.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from hardwon.errors import HardwonError

T = TypeVar("T")

_FIELD = b',"crc32":"'
_LENGTH = len(_FIELD + b'00000000"}')


class JournalDamaged(HardwonError):
    """Something that must be in the journal is missing, changed or unreadable."""

    @staticmethod
    def of(owner: str, problem: str) -> JournalDamaged:
        """Return the error for a problem in the journal of `owner`, which is a run's or an eval's id."""
        return JournalDamaged(
            f"The journal of {owner} is damaged: {problem}. "
            f"Restore it from a backup, or erase it with `hardwon forget {owner}`."
        )


def encode(name: str, fields: dict[str, Any]) -> bytes:
    body = to_json(fields, inf_nan_mode="null").removesuffix(b"}")
    return body + _checksum(name, body)


def decode(owner: str, name: str, data: bytes, parse: Callable[[bytes], T]) -> T:
    """Verify and parse a record. `owner` is the id of its run or eval, for error messages."""
    body, last = data[:-_LENGTH], data[-_LENGTH:]
    if last.startswith(_FIELD) and last != _checksum(name, body):
        raise JournalDamaged.of(owner, f"its entry {name!r} does not match its checksum")
    try:
        return parse(data)
    except ValidationError as error:
        reason = error.errors()[0]["type"]  # Pydantic's message is not used, as it may quote the entry
        problem = f"its entry {name!r} cannot be read ({reason}), unless a newer hardwon wrote it"
        raise JournalDamaged.of(owner, problem) from None


def _checksum(name: str, body: bytes) -> bytes:
    return b'%s%08x"}' % (_FIELD, zlib.crc32(body, zlib.crc32(name.encode())))
