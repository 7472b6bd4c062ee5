"""Shows an eval's progress: a bar on a terminal, or else a line after each twentieth of the runs."""

from __future__ import annotations

import sys
from typing import Any, Self

from tqdm import tqdm

from hardwon.core.evals import EvalPlan
from hardwon.util.text import printable

_LINES = 20
_BAR = "{percentage:3.0f}% |{bar}| {n_fmt} of {total_fmt} runs{postfix} [{elapsed}, {remaining} left]"


class Progress:
    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._part = -1

    def show(self, plan: EvalPlan, finished: int, passed: int) -> None:
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(total=plan.trials, initial=finished, bar_format=_BAR, leave=False, dynamic_ncols=True)
            self._bar.set_postfix_str(f"{passed} passed", refresh=False)
            self._bar.update(finished - self._bar.n)
        elif (part := finished * _LINES // plan.trials) != self._part:
            self._part = part
            self.note(f"{finished:,} of {plan.trials:,} runs finished, {passed:,} passed")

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
