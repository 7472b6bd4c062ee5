"""Which failures are the same fault, and what experience says of a fault's lesson."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hardwon.core import ids
from hardwon.core.records import Failure
from hardwon.learning.lessons import mask
from hardwon.util.statistics import wilson

_VARIABLE = re.compile(
    r"""(?P<status>\b(?:HTTP|status|code|answered)\W{1,3}[1-5]\d\d\b)
    | \w{1,20}://[^\s'"]+                                              # a URL
    | (?<![\w/\\])(?:[A-Za-z]:|~|\.{1,2})?[/\\][^\s'":,]+              # an absolute path
    | (?<![\w./-])[\w-]+(?:/[\w.-]+)+\.\w{1,5}\b                       # a relative one
    | (?<![\w.:/-])[\w.:/-]*\d[\w.:/-]*(?<![.:])                       # a number, a date or an id
    """,
    re.VERBOSE | re.IGNORECASE,
)
_RETIRED_ABOVE = 0.8


def signature(message: str, arguments: Iterable[object] = ()) -> str:
    """Return an error's message without what differs between occurrences: ids, numbers, paths, echoed input."""
    text = message[:2000]
    for value in sorted({v for v in arguments if isinstance(v, str) and 0 < len(v) < 500}, key=len, reverse=True):
        # A short value may be one of the message's own words, unless it is quoted.
        before, after = (r"(?<!\w)", r"(?!\w)") if len(value) >= 4 else ("(?<=['\"`])", "(?=['\"`])")
        text = re.sub(before + re.escape(value) + after, "…", text)
    return _VARIABLE.sub(lambda found: found["status"] or "…", mask(text, 400).replace("[email]", "…"))


def cluster_id(project: str, scope: str, tool: str | None, failure: Failure, signed: str) -> str:
    return f"cluster-{ids.digest(project, scope, tool, failure.type, failure.teaches, signed)[:16]}"


@dataclass(frozen=True)
class Evidence:
    """Of the steps that had a lesson and the occasion to make its mistake, how many made it all the same."""

    tested: int
    recurred: int
    withdrawn: bool = False
    """Whether a person has retired the lesson."""

    @property
    def helps(self) -> float:
        """The chance that the lesson prevents its failure, which is a half until anything is known."""
        return (self.tested - self.recurred + 1) / (self.tested + 2)

    @property
    def retired(self) -> bool:
        """Whether the failure comes back over four times in five, at 95% confidence (Wilson). That takes 16 steps."""
        return self.withdrawn or wilson(self.recurred, self.tested)[0] > _RETIRED_ABOVE
