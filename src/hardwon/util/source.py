"""Reads the source of Python code."""

from __future__ import annotations

import inspect
from typing import Any


def source_of(code: Any) -> str:
    """Return the source of a function or module, or an empty string if Python cannot find it."""
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # it was typed at a prompt, or is no plain function or module
        return ""
