"""Builds an eval's report. The scores come from the eval's record, and all text comes from its runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from hardwon import limits
from hardwon.core import evals
from hardwon.core.evals import EvalPlan, Trial
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.core.result import Tokens
from hardwon.errors import HardwonError
from hardwon.evals.design import SHOWN
from hardwon.journal.evals import EvalJournal, listed
from hardwon.journal.journal import Journal
from hardwon.journal.locks import RunLocks
from hardwon.journal.teachings import TeachingStore
from hardwon.util.concurrency import gather_in_batches
from hardwon.util.statistics import Interval, paired_difference, wilson
from hardwon.util.text import as_text, iso

_AT_ONCE = 64


@dataclass(frozen=True)
class Scored:
    """The result of one case under one variant."""

    run: str
    passed: bool
    answer: str | None
    error: str | None
    score: float
    reason: str | None
    """What the scorer said about the answer."""
    tokens: int
    duration_ms: int
    practice: list[str]
    """The runs of the further attempts, which do not count towards the score."""


@dataclass(frozen=True)
class CaseResult:
    """The results of one case under every variant."""

    id: str
    request: str | None
    """None if the case's runs were erased. `id` is then the case's number."""
    expected: str | None
    results: list[Scored]
    """One result for each variant, in the order of the variants."""
    seen: bool = False
    """Whether the request was among the stored examples when one of its runs began."""


@dataclass(frozen=True)
class Change:
    """How a variant differs from the baseline."""

    difference: float
    interval: Interval
    verdict: str
    """`better` or `worse` if the interval excludes 0, and otherwise `unclear`."""
    regressions: list[str]
    fixes: list[str]


@dataclass(frozen=True)
class Judging:
    """What a judge used on one variant's answers."""

    usage: Tokens
    cost: float | None
    errors: dict[str, int]
    """The number of answers that the judge gave no score, by type of failure."""


@dataclass(frozen=True)
class PracticeTotals:
    """The further attempts at the cases that a variant did not pass."""

    cases: int
    passed: int
    """The number of those cases that passed with a hint."""
    runs: int
    usage: Tokens
    cost: float | None


@dataclass(frozen=True)
class VariantResult:
    """The totals of one variant over the cases that every variant has finished."""

    name: str
    passed: int
    cases: int
    rate: float
    interval: Interval
    errors: dict[str, int]
    """The number of runs that did not complete, by type of failure."""
    usage: Tokens
    cost: float | None
    median_ms: int
    change: Change | None
    mean_score: float
    judging: Judging | None
    practice: PracticeTotals | None


@dataclass(frozen=True)
class EvalSummary:
    """An eval's status and progress, as `hardwon evals` lists them."""

    id: str
    status: str
    """running, paused, completed or cancelled."""
    source: str
    scorer: str
    start_time: str
    runs: int
    finished: int


@dataclass(frozen=True)
class EvalReport(EvalSummary):
    """An eval's results, by variant and by case."""

    variants: list[VariantResult]
    """The first variant is the baseline."""
    cases: list[CaseResult]
    """The cases that every variant has finished."""
    cost: float | None
    """The cost of every finished trial, with its judging and its practice."""

    def problems(self, *, min_pass: float | None = None, max_regressions: int | None = None) -> list[str]:
        """Return the reasons for which CI should fail.

        The limits apply to every variant except the baseline, or to the baseline if it is the only variant.
        """
        if self.status != "completed":
            return [f"{self.id} is {self.status}, with {self.finished:,} of {self.runs:,} runs finished."]
        found = [
            f"The judge gave no score to {sum(variant.judging.errors.values()):,} of the answers of {variant.name}."
            for variant in self.variants
            if variant.judging and variant.judging.errors
        ]
        for variant in self.variants[1:] or self.variants:
            name, change = variant.name, variant.change
            if sum(variant.errors.values()) == variant.cases:
                found.append(f"No run of {name} completed.")
            if change and change.verdict == "worse":
                found.append(f"{name} is worse than {self.variants[0].name}, at 95% confidence.")
            if min_pass is not None and variant.rate < min_pass:
                found.append(f"{name} passed {variant.passed} of {variant.cases}, which is below {min_pass:g}.")
            if change and max_regressions is not None and len(change.regressions) > max_regressions:
                found.append(f"{name} regressed on {len(change.regressions)}, and the limit is {max_regressions}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def shorten_middle(answer: str, width: int) -> str:
    """Shorten an answer by cutting out its middle, because the conclusion is usually at the end."""
    return answer if len(answer) <= width else f"{answer[: width // 2 - 2]} … {answer[1 - width // 2 :]}"


async def find_plan(journal: Journal, id: str) -> EvalPlan:
    if not evals.is_id(id) or (plan := await EvalJournal(journal, id).plan()) is None:
        raise HardwonError(f"This project has no eval {id[: limits.NAME]!r}. `hardwon evals` lists them.")
    return plan


async def summaries(journal: Journal, locks: RunLocks, limit: int) -> list[EvalSummary]:
    """Return the project's newest evals."""
    records = (await listed(journal))[:limit]
    plans = [(record, await record.plan()) for record in records]
    return [await _summary(record, plan, locks, len(await record.finished())) for record, plan in plans if plan]


async def read_report(journal: Journal, locks: RunLocks, id: str) -> EvalReport:
    plan, record = await find_plan(journal, id), EvalJournal(journal, id)
    trials, width = await record.trials(await record.finished()), len(plan.variants)
    rows = []
    for case in range(plan.cases):
        row = [trials[number] for number in range(case * width, (case + 1) * width) if number in trials]
        if len(row) == width:
            rows.append((case + 1, row))
    cases = await gather_in_batches(lambda row: _case(journal, *row), rows, _AT_ONCE)
    variants = [
        _variant(name, [row[index] for _, row in rows], _change(cases, index) if index else None)
        for index, name in enumerate(plan.variants)
    ]
    spent = (u for t in trials.values() for u in (t.usage, t.judging, *(run.usage for run in t.practice)) if u)
    summary = await _summary(record, plan, locks, len(trials))
    return EvalReport(**vars(summary), variants=variants, cases=cases, cost=Usage.sum(spent).cost)


async def _summary(record: EvalJournal, plan: EvalPlan, locks: RunLocks, finished: int) -> EvalSummary:
    if ended := await record.ending():
        status: str = ended.status
    else:
        status = "paused" if locks.is_paused(plan.id) else "running"
    return EvalSummary(plan.id, status, plan.source, plan.scorer, iso(plan.time), plan.trials, finished)


async def _case(journal: Journal, number: int, trials: Sequence[Trial]) -> CaseResult:
    start, results, seen = None, [], False
    for trial in trials:
        run = journal.run(trial.execution)
        if own_start := await run.get(RUN_START, RunStart, fresh=True):
            start, seen = start or own_start, seen or "seen" in own_start.metadata
        end = await run.get(RUN_END, RunEnd, fresh=True)
        answer = shorten_middle(await run.text(end.answer), SHOWN) if end and end.answer else None
        taught = await TeachingStore(journal).feedback_on(trial.execution)
        results.append(
            Scored(
                run=trial.execution,
                passed=trial.passed,
                answer=answer,
                error=trial.error,
                score=_score(trial),
                reason=taught.feedback.reason or None if taught and taught.feedback else None,
                tokens=trial.usage.total_tokens,
                duration_ms=trial.duration_ms,
                practice=[attempt.execution for attempt in trial.practice],
            )
        )
    if start is None:
        return CaseResult(str(number), None, None, results)
    expected = start.metadata.get("expected")
    return CaseResult(
        str(start.metadata.get("case", number)),
        start.request.head[:SHOWN],
        None if expected is None else as_text(expected),
        results,
        seen,
    )


def _score(trial: Trial) -> float:
    return float(trial.passed) if trial.score is None else trial.score


def _variant(name: str, trials: Sequence[Trial], change: Change | None) -> VariantResult:
    passed, usage = sum(trial.passed for trial in trials), Usage.sum(trial.usage for trial in trials)
    return VariantResult(
        name=name,
        passed=passed,
        cases=len(trials),
        rate=passed / max(1, len(trials)),
        interval=wilson(passed, len(trials)),
        errors=dict(Counter(trial.error for trial in trials if trial.error).most_common()),
        usage=Tokens.of(usage),
        cost=usage.cost,
        median_ms=round(median([trial.duration_ms for trial in trials] or [0])),
        change=change,
        mean_score=sum(map(_score, trials)) / max(1, len(trials)),
        judging=_judging(trials),
        practice=_practice(trials),
    )


def _judging(trials: Sequence[Trial]) -> Judging | None:
    if not (parts := [trial.judging for trial in trials if trial.judging]):
        return None
    usage, errors = Usage.sum(parts), Counter(trial.judge_error for trial in trials if trial.judge_error)
    return Judging(Tokens.of(usage), usage.cost, dict(errors.most_common()))


def _practice(trials: Sequence[Trial]) -> PracticeTotals | None:
    if not (cases := [trial.practice for trial in trials if trial.practice]):
        return None
    usage = Usage.sum(run.usage for runs in cases for run in runs)
    passed = sum(any(run.passed for run in runs) for runs in cases)
    return PracticeTotals(len(cases), passed, sum(map(len, cases)), Tokens.of(usage), usage.cost)


def _change(cases: Sequence[CaseResult], index: int) -> Change:
    """Compare the variant at `index` with the baseline, case by case."""
    lost, gained = (
        [case.id for case in cases if (case.results[0].passed, case.results[index].passed) == outcome]
        for outcome in ((True, False), (False, True))
    )
    low, high = paired_difference(len(lost), len(gained), len(cases))
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    else:
        verdict = "unclear"
    return Change((len(gained) - len(lost)) / max(1, len(cases)), (low, high), verdict, lost, gained)
