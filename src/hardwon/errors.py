"""The exceptions that reach users. Each message names the cause and the next step."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from hardwon import limits


class HardwonError(Exception):
    """An operation failed. The command line prints the message and exits with status 1."""


class UsageError(HardwonError):
    """The input, a chain or the settings are wrong. The command line exits with status 2."""


class NotDefinedHere(UsageError):
    """A run names a tool, a parameter or a chain that this process lacks. A newer worker may have it."""


class RunNotFound(HardwonError):
    """The project has no run with the given id."""

    def __init__(self, id: str) -> None:
        super().__init__(f"This project has no run {id[: limits.NAME]!r}. `hardwon list` shows its runs.")
        self.id = id


class StackError(HardwonError):
    """A local service could not be installed, started or stopped."""


class ToolError(Exception):
    """Raise this in a tool to tell the model what was wrong with its call."""


class TransientToolError(ToolError):
    """Raise this in a tool when trying again later may work. An idempotent tool is then retried."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else all of them."""
    names = sorted(valid)
    if nearest := get_close_matches(name[:200].lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
