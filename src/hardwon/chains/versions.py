"""Digests of a project's files, by which a worker tells whether a caller has the same tools and chains as itself."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

from hardwon.chains.files import SUFFIXES
from hardwon.core import ids
from hardwon.settings.loading import Settings


def of_code(settings: Settings) -> str:
    """Return a digest of the Python files of the project's tools and chains, which a worker loads only once.

    A module that is not in the project's folder counts by its name alone.
    """
    digest = hashlib.sha256(repr((settings.file.tools, sorted(settings.file.mcp))).encode())
    paths = sorted(settings.chains.glob("[!.]*.py"))
    for source in settings.file.tools:
        module = source.replace(".", "/")
        names = [source] if source.endswith(".py") else [f"{module}.py", f"{module}/__init__.py"]
        paths += [settings.root / os.path.expanduser(name) for name in names]
    for path in paths:
        with suppress(OSError):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def chain_files(settings: Settings) -> list[str]:
    """Return the names of the project's YAML chains, which a worker reads anew for every run."""
    return sorted(path.stem for path in settings.chains.glob("[!.]*") if path.suffix.lower() in SUFFIXES)


def of_project(settings: Settings) -> str:
    """Return a digest of the project's code and of the names of its chains, as they are on disk now."""
    return ids.digest(of_code(settings), chain_files(settings))[:16]
