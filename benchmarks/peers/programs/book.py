"""The tool that every contestant has."""

import base64
import hashlib


async def page(book: str, number: int, size: int) -> str:
    """Return a page of a book."""
    noise = base64.b64encode(hashlib.shake_128(f"{book} {number}".encode()).digest(size)).decode()
    return f"{book}#{number}#{noise}"[:size]
