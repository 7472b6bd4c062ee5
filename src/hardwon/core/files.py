"""`hardwon.File`: an image or a PDF with its bytes. In the journal and in messages, a `FilePart` refers to one."""

from __future__ import annotations

import base64
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.text import printable, shorten

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
    "application/pdf": rb"(\xef\xbb\xbf)?\s{0,1000}%PDF-",
}
"""How each supported type of file begins. These are the types that OpenAI's and Anthropic's APIs all take."""


@dataclass(frozen=True, init=False)
class File:
    """A PNG, JPEG, GIF or WebP image, or a PDF. Give either a `path`, which is read at once, or `data`.

    The content decides the file's `media_type`, whatever its name or the caller says. Raises UsageError for a file
    that is missing, empty, too large or of another type.
    """

    name: str
    media_type: str
    data: bytes = field(repr=False)

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        data: bytes | None = None,
        media_type: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(path, str | os.PathLike) and data is None:
            data, name = _read(Path(path)), name or Path(path).name
        elif path is not None or not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError('A File takes a path or bytes: File("scan.png"), or File(data=png, name="scan.png").')
        data, name = bytes(data), shorten(unicodedata.normalize("NFC", printable(str(name or ""))), limits.NAME)
        found = _media_type(data, f"The file {name!r}" if name else "The file", media_type)
        object.__setattr__(self, "name", name or f"file.{found.partition('/')[2]}")
        object.__setattr__(self, "media_type", found)
        object.__setattr__(self, "data", data)


def read_files(paths: Iterable[str]) -> list[File]:
    """Read the files of one request, and stop with a UsageError as soon as they pass a limit."""
    files: list[File] = []
    for path in paths:
        files.append(File(path))
        try:
            require_within_limits(files)
        except ValueError as error:
            raise UsageError(f"The request cannot be sent: {error}.") from None
    return files


def require_within_limits(files: Sequence[File]) -> None:
    """Raise ValueError if there are too many files, or too many bytes, for one request or one tool result."""
    if len(files) > limits.FILES:
        raise ValueError(f"it has over {limits.FILES} files, which is the limit. Give fewer at a time")
    if sum(len(file.data) for file in files) > limits.FILE_BYTES:
        raise ValueError(f"its files are over the limit of {limits.FILE_BYTES:,} bytes in all. Give fewer at a time")


def to_upload(file: File, name: str) -> dict[str, str]:
    """Return a file, under a name, as the JSON in which an input is uploaded to the journal."""
    return {"name": name, "data": base64.b64encode(file.data).decode()}


def from_input(value: Any) -> File:
    """Return a file that an input holds, as a File or as `to_upload` wrote it. An input cannot name a path."""
    match value:
        case File():
            return value
        case {"name": str(name), "data": str(data)}:
            return File(data=base64.b64decode(data, validate=True), name=name)
    raise ValueError('it is not a File. Give hardwon.File("invoice.pdf") to hardwon.run or Client.start')


def _read(path: Path) -> bytes:
    """Read a file, but no more of it than shows that it is over the limit."""
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:
            return file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"The file {shorten(str(path), 300)!r} cannot be read: {reason}. Check its path.") from None


def _media_type(data: bytes, subject: str, declared: str | None) -> str:
    """Return the type of a file's content, or raise a UsageError about `subject` if hardwon does not take the file."""
    if not data:
        raise UsageError(f"{subject} is empty. Save or export it again.")
    if len(data) > limits.FILE_BYTES:
        raise UsageError(f"{subject} is over the limit of {limits.FILE_BYTES:,} bytes. Shrink or split it.")
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return media_type
    given_as = f", given as {shorten(declared, 100)}," if declared else ""
    raise UsageError(
        f"{subject}{given_as} does not hold a PNG, JPEG, GIF or WebP image or a PDF. "
        "Convert it to one of those, or give its content as text."
    )
