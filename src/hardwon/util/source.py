"""Reads the source of Python code."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from typing import Any


def source_of(code: Any) -> str:
    """Return the source of a function or module, or an empty string if Python cannot find it."""
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # it was typed at a prompt, or is no plain function or module
        return ""


def parse_module(source: str | bytes, filename: str = "<unknown>") -> ast.Module:
    """Parse a module in any thread.

    Early releases of Python 3.11 raise SystemError if another thread parses meanwhile, as it does to format a traceback
    (CPython's issue 106905).
    """
    for _ in range(5):
        with suppress(SystemError):
            return ast.parse(source, filename)
    return ast.parse(source, filename)
