"""The text of a reply while it is being streamed."""

from __future__ import annotations

from collections.abc import Callable

_CHECK_EVERY = 200
"""The fewest characters between two checks. The gap grows with the reply, which keeps their total cost linear."""


class Draft:
    """Collects a streamed reply's text, and decides when to close the stream early.

    `is_enough` is given the text now and then, and says whether the rest of the reply is of no use.
    """

    def __init__(self, is_enough: Callable[[str], bool] | None = None) -> None:
        self.abandoned = False
        self._is_enough = is_enough
        self._pieces: list[str] = []
        self._length = 0
        self._next_check = _CHECK_EVERY

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)

    def text(self) -> str:
        return "".join(self._pieces)

    def abandon_if_enough(self) -> bool:
        """Return whether the stream should be closed here."""
        if self._is_enough and self._length >= self._next_check:
            self._next_check = self._length + max(_CHECK_EVERY, self._length // 4)
            self.abandoned = self._is_enough(self.text())
        return self.abandoned
