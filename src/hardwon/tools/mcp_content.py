"""Reads the content blocks of an MCP tool's result as texts and files."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from hardwon.core.files import File
from hardwon.errors import UsageError


def read_blocks(blocks: Iterable[Any]) -> tuple[list[str], list[File]]:
    """Return a text for each block, and the images and PDFs among the blocks. Links are never followed."""
    texts, files = [], []
    for block in blocks:
        inner = getattr(block, "resource", block)
        if isinstance(text := getattr(inner, "text", None), str):
            texts.append(text)
        elif file := _file(inner):
            texts.append(f"[{block.type}: {file.name}, attached]")
            files.append(file)
        else:
            texts.append(f"[{block.type}: {getattr(inner, 'uri', None) or getattr(inner, 'mime_type', '')}, not shown]")
    return texts, files


def _file(content: Any) -> File | None:
    """Return the file in an image block or an embedded resource, or None if it has none that hardwon takes."""
    encoded = getattr(content, "data", None) or getattr(content, "blob", "")
    name = unquote(str(getattr(content, "uri", "")).partition("?")[0].rpartition("/")[2])
    with suppress(UsageError, ValueError):
        return File(data=base64.b64decode(encoded), name=name)
    return None
