"""Shows the progress of an eval or a batch: a bar on a terminal, or else a line after each twentieth of the runs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Self

from tqdm import tqdm

from hardwon.util.text import printable

Watch = Callable[[int, int, str], None]
"""A progress callback. It gets the number of runs, how many have finished, and a few words on the results so far."""

_LINES = 20
_BAR = "{percentage:3.0f}% |{bar}| {n_fmt} of {total_fmt} runs{postfix} [{elapsed}, {remaining} left]"


class Progress:
    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._part = -1

    def show(self, total: int, finished: int, so_far: str) -> None:
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(total=total, initial=finished, bar_format=_BAR, leave=False, dynamic_ncols=True)
            self._bar.set_postfix_str(so_far, refresh=False)
            self._bar.update(finished - self._bar.n)
        elif (part := finished * _LINES // total) != self._part:
            self._part = part
            self.note(f"{finished:,} of {total:,} runs finished, {so_far}")

    def note(self, line: str) -> None:
        """Print a line without breaking the bar."""
        tqdm.write(printable(line), file=sys.stderr)
        sys.stderr.flush()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
