"""Groups failures with the same cause into clusters, and measures whether a cluster's lesson helps."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hardwon.core import ids
from hardwon.core.records import Failure
from hardwon.learning.lesson_text import mask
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

WRITTEN_BY_A_PERSON = "(written by a person)"
"""The signature of a cluster that holds a person's lesson and no error."""


def signature(message: str, arguments: Iterable[object] = ()) -> str:
    """Return an error's message without what differs between occurrences: ids, numbers, paths, echoed input."""
    text = message[:2000]
    for value in sorted({v for v in arguments if isinstance(v, str) and 0 < len(v) < 500}, key=len, reverse=True):
        # A short value may be one of the message's own words, unless it is quoted.
        before, after = (r"(?<!\w)", r"(?!\w)") if len(value) >= 4 else ("(?<=['\"`])", "(?=['\"`])")
        text = re.sub(before + re.escape(value) + after, "…", text)
    return _VARIABLE.sub(lambda found: found["status"] or "…", mask(text, 400).replace("[email]", "…"))


def cluster_id(project: str, scope: str, tool: str | None, failure: Failure, message_signature: str) -> str:
    """Return the id that all failures with the same scope, tool, type and signature share."""
    return f"cluster-{ids.digest(project, scope, tool, failure.type, failure.teaches, message_signature)[:16]}"


@dataclass(frozen=True)
class Evidence:
    """Counts how often a lesson was put to the test, and how often its failure happened anyway."""

    tested: int
    """The number of steps that were given the lesson and had a chance to make its mistake."""
    recurred: int
    withdrawn: bool = False
    """Whether a person has retired the lesson."""

    @property
    def helps(self) -> float:
        """Return the estimated chance that the lesson prevents its failure. It is 0.5 before any test."""
        return (self.tested - self.recurred + 1) / (self.tested + 2)

    @property
    def retired(self) -> bool:
        """Return whether the lesson should no longer be given.

        A lesson is retired by a person, or when its failure recurs in over 80% of tests at 95% confidence (Wilson's
        interval). That takes at least 16 tests.
        """
        return self.withdrawn or wilson(self.recurred, self.tested)[0] > _RETIRED_ABOVE
