"""Judging a paused eval's answers again once its scorer has changed, so that a report never mixes two scorers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from hardwon.core import ids
from hardwon.core.evals import Plan, Trial
from hardwon.core.records import RunEnd
from hardwon.evals.design import Design
from hardwon.journal.evals import EvalJournal
from hardwon.journal.journal import Journal


async def rescore(journal: Journal, design: Design, plan: Plan, say: Callable[[str], None]) -> dict[int, Trial]:
    """Return the finished trials, with the present scorer's verdicts. Raises ScorerFailed."""
    record, scorer, room = EvalJournal(journal, plan.id), design.scorer, asyncio.Semaphore(plan.concurrency)
    trials = await record.trials(await record.finished())
    stale = [number for number, trial in trials.items() if trial.error is None and trial.scorer != scorer.code]

    async def judge(number: int) -> None:
        async with room:
            run = journal.run(trials[number].execution)
            if end := await run.get(ids.RUN_END, RunEnd, fresh=True):  # an erased run has no answer to judge
                case = design.data.cases[plan.place(number)[0]]
                passed = await scorer.passes(await run.text(end.answer) if end.answer else "", case)
                trials[number] = trials[number].model_copy(update={"passed": passed, "scorer": scorer.code})
                await record.revise(number, trials[number])

    if stale:
        say("The scorer has changed, so the answers so far are scored again.")
    for fault in filter(None, await asyncio.gather(*map(judge, stale), return_exceptions=True)):
        raise fault
    return trials
