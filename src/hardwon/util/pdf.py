"""Counts the pages of a PDF."""

from __future__ import annotations

import io
import logging

_TAIL = 65_536
"""How many bytes may follow the end of a PDF."""

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it reports each flaw that it works around


def count_pages(data: bytes) -> int:
    """Return how many pages a PDF says that it has, or 1 if that cannot be read. No page is decoded."""
    from pypdf import PdfReader

    if b"%%EOF" not in data[-_TAIL:]:
        return 1  # the file is truncated, and pypdf would search all of it for its end, line by line
    try:
        count = PdfReader(io.BytesIO(data)).root_object["/Pages"]["/Count"]  # type: ignore[index]
        return max(1, min(int(count), len(data)))
    except Exception:  # a damaged or encrypted file raises errors of many types, and a provider may still read it
        return 1
