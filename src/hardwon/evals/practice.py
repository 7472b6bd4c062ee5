"""What an eval that learns may tell a model about a case that did not pass: a correction, and a hint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hardwon.agent import prompts
from hardwon.evals.cases import Case, as_text, is_blank
from hardwon.evals.scorers import Score


@dataclass(frozen=True)
class Practice:
    attempts: int = 1
    """The most runs of a case, counting the first."""
    thumbs_only: bool = False
    """Whether only scores are learnt from. The expected answer and the scorer's reason then reach no model."""
    share: bool = False
    """Whether every scope of the project is given the examples."""

    def correction(self, case: Case) -> Any:
        return None if self.thumbs_only else case.expected

    def hint(self, case: Case, last: Score) -> str:
        """Return the text that follows the request in a further attempt. A case's own `hint` replaces its answer."""
        own, correction = case.fields.get("hint"), self.correction(case)
        return "\n\n" + prompts.render(
            "hint",
            hint=None if is_blank(own) else as_text(own),
            correction=None if correction is None else as_text(correction),
            reason="" if self.thumbs_only else last.reason,
        )
