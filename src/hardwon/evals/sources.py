"""Reads the source of the user's code, to tell whether the code has changed since an eval was paused."""

from __future__ import annotations

import inspect
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from hardwon.core import ids
from hardwon.util.source import source_of

_LIBRARY_PACKAGES = {*sys.stdlib_module_names, "hardwon"}
_INSTALLED = {"site-packages", "dist-packages"}


def version_of(function: Callable[..., Any], holder: Any) -> str:
    """Return a digest of the source of `holder`, which is the function or its module, and of the user's modules.

    If the source does not determine what the function does, as for a closure, each call returns a new value.
    """
    is_plain = inspect.isfunction(function) and not function.__closure__
    source = _first_source(function, holder) if is_plain else ""
    return ids.digest(source) if source else uuid.uuid4().hex


@cache
def _first_source(function: Callable[..., Any], holder: Any) -> str:
    """Return the source as this process first read it. Editing a file does not change a function that is loaded."""
    source = source_of(holder)
    own = (module for name, module in sorted(sys.modules.copy().items()) if _is_user_module(name, module))
    return source and "\n".join([source, *map(source_of, own)])


def _is_user_module(name: str, module: object) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return (
        bool(file) and name.partition(".")[0] not in _LIBRARY_PACKAGES and _INSTALLED.isdisjoint(Path(str(file)).parts)
    )
