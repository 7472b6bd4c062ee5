"""Scores a paused eval's answers again if its scorer has changed, so that a report never mixes two scorers."""

from __future__ import annotations

from collections.abc import Callable

from hardwon.core.evals import Trial
from hardwon.evals.runs import in_parallel
from hardwon.evals.scoring import Scoring


async def rescore(scoring: Scoring, say: Callable[[str], None]) -> dict[int, Trial]:
    """Return the finished trials, each with the current scorer's score. Raises HardwonError if scoring must pause."""
    record, design = scoring.runs.record, scoring.design
    trials = await record.trials(await record.finished())
    scored = {number: trial for number, trial in trials.items() if trial.error is None or trial.practice}
    stale = [number for number, trial in scored.items() if trial.scorer != design.scorer.code]

    async def rescore_trial(number: int) -> None:
        if revised := await scoring.rescore(number, trials[number]):
            trials[number] = revised
            await record.revise(number, revised)
        else:
            case, _ = design.input(scoring.plan, number)
            say(f"{case.where} keeps its earlier score, as its run was erased.")

    if stale:
        say(f"The scorer may have changed, so the answers so far ({len(stale):,}) are scored again.")
    await in_parallel(rescore_trial, stale, scoring.plan.concurrency)
    return trials
