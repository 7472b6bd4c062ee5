"""What an eval that learns may tell a model about a case that did not pass: a correction, and a hint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hardwon import limits
from hardwon.agent import prompts
from hardwon.core.inputs import RunInput
from hardwon.core.records import Example
from hardwon.evals.cases import Case, is_blank
from hardwon.evals.scorers import Score, ToolUse
from hardwon.learning import copy_guard
from hardwon.util.text import as_text

COPIES_FROM_HINT = "A call used a value that only the hint gave. Look such a value up with a tool first."


@dataclass(frozen=True)
class Practice:
    attempts: int = 1
    """The most runs of a case, counting the first."""
    thumbs_only: bool = False
    """Whether only scores are learnt from. The expected answer and the scorer's reason then reach no model."""
    share: bool = False
    """Whether every scope of the project is given the examples."""

    def correction(self, case: Case) -> str | None:
        """Return a case's expected answer, if it may be used and is not too long for a correction."""
        if self.thumbs_only or case.expected is None or len(text := as_text(case.expected)) > limits.HEAD:
            return None
        return text

    def hint(self, case: Case, last: Score) -> str:
        """Return the text that follows the request in a further attempt. A case's own `hint` replaces its answer."""
        own = case.fields.get("hint")
        return "\n\n" + prompts.render(
            "hint",
            hint=None if is_blank(own) else as_text(own),
            correction=self.correction(case),
            reason="" if self.thumbs_only else last.reason,
        )


def copies_from_hint(hint: str, given: RunInput, calls: Sequence[ToolUse]) -> bool:
    """Return whether a call took an id or an amount from the hint.

    An example leaves the hint out, so such a call would teach a model to guess.
    """
    source = [Example(id="", scope="", request="", answer=hint)]
    prompts_given = [given.request, as_text(given.inputs), as_text(given.chain)]
    answered: list[tuple[str, str]] = []
    for call in calls:
        copied = [] if call.failed else copy_guard.copied_values(call.arguments, source, [])
        if copied and copy_guard.refusal(call.name, copied, prompts_given, answered):
            return True
        answered.append((as_text(call.arguments), call.result))
    return False
