"""Scores a paused eval's answers again if its scorer has changed, so that a report never mixes two scorers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator

from hardwon.core.evals import EvalPlan, Trial
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd
from hardwon.evals.design import Design
from hardwon.journal.evals import EvalJournal
from hardwon.journal.journal import Journal


async def rescore(journal: Journal, design: Design, plan: EvalPlan, say: Callable[[str], None]) -> dict[int, Trial]:
    """Return the finished trials, each with the current scorer's verdict. Raises ScorerFailed."""
    record, scorer = EvalJournal(journal, plan.id), design.scorer
    trials = await record.trials(await record.finished())
    stale = [number for number, trial in trials.items() if trial.error is None and trial.scorer != scorer.code]

    async def judge(numbers: Iterator[int]) -> None:
        for number in numbers:
            run, case = journal.run(trials[number].execution), design.data.cases[plan.place(number)[0]]
            if (end := await run.get(RUN_END, RunEnd, fresh=True)) is None:
                say(f"{case.where} keeps its earlier score, as its run was erased.")
                continue
            passed = await scorer.passes(await run.text(end.answer) if end.answer else "", case)
            trials[number] = trials[number].model_copy(update={"passed": passed, "scorer": scorer.code})
            await record.revise(number, trials[number])

    if stale:
        say(f"The scorer may have changed, so the answers so far ({len(stale):,}) are scored again.")
    shared = iter(stale)
    try:
        async with asyncio.TaskGroup() as judges:
            for _ in range(plan.concurrency):
                judges.create_task(judge(shared))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return trials
