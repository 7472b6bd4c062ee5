"""The activity `judge`: turning a reviewer's output into a verdict on an agent's answer."""

from __future__ import annotations

import time
from typing import Any

from hardwon.activities.step_context import output_of
from hardwon.agent import prompts
from hardwon.chains import templates
from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Failure, StepEnd, Verdict
from hardwon.journal.journal import RunJournal

_LONGEST_REASONS = 4000


async def judge(run: RunJournal, reviewer: Position) -> payloads.ReviewResult:
    """Record the verdict of the review at a position unless the journal has it, and return what it says."""
    position = reviewer.parent_frame.verdict(reviewer.turn)
    verdict = await run.get(position, Verdict) or await run.put(position, await _verdict(run, reviewer))
    return payloads.ReviewResult(sent_back=verdict.feedback is not None, reused=bool(verdict.reused_from))


async def _verdict(run: RunJournal, reviewer: Position) -> Verdict:
    end = await run.need(reviewer.end, StepEnd)
    if end.failure:
        message = f"The check could not be made. {end.failure.message}"
        return Verdict(time=time.time(), failure=end.failure.model_copy(update={"message": message}))
    if (reasons := _objections(await output_of(run, end))) is None:
        return Verdict(time=time.time())
    failure = Failure(type=FailureKind.REVIEW_REJECTED, message=reasons[:_LONGEST_REASONS])
    return Verdict(time=time.time(), failure=failure, feedback=prompts.render("rejected", reasons=failure.message))


def _objections(value: Any) -> str | None:
    """Return a reviewer's reasons against an answer, or None if the answer passes.

    The outputs that pass are true, null, empty text, an empty list and `{"passed": true}`.
    """
    if value is True or value is None or value in ("", []) or (isinstance(value, dict) and value.get("passed") is True):
        return None
    reasons = value.get("reasons", value) if isinstance(value, dict) else value
    if isinstance(reasons, list):
        reasons = "\n".join(reason if isinstance(reason, str) else templates.as_json(reason) for reason in reasons)
    if not reasons:
        return "The reviewer gave no reasons."
    return reasons if isinstance(reasons, str) else templates.as_json(reasons)
