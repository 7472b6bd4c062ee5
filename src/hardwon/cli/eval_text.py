"""Formats the list of evals and an eval's report as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from hardwon.cli.output import table
from hardwon.evals.report import CaseResult, EvalReport, EvalSummary, VariantResult, shorten_middle
from hardwon.evals.scorers import BUILT_IN
from hardwon.util.formatting import count, date_and_time, dollars, duration
from hardwon.util.text import shorten

_LISTED = 10
_WIDTH = 100
_VERDICTS = {"better": "better", "worse": "worse", "unclear": "no clear difference"}


def listing(evals: Sequence[EvalSummary]) -> str:
    rows = [("ID", "STATUS", "STARTED (UTC)", "RUNS", "SCORER", "DATA")]
    for one in evals:
        started, runs = date_and_time(one.start_time), f"{one.finished:,} of {one.runs:,}"
        rows.append((one.id, one.status, started, runs, shorten(one.scorer, 30), shorten(one.source, 50)))
    return table(rows)


def report(found: EvalReport) -> str:
    title = f"{found.id} {found.status}: {count(len(found.cases), 'case')} of {shorten(found.source, 60)}"
    if not found.cases:
        return title
    rows: list[tuple[str, ...]] = [
        ("VARIANT", "PASSED", "RATE", "95% INTERVAL", "FAILED RUNS", "TOKENS", "COST", "MEDIAN TIME")
    ]
    rows += map(_row, found.variants)
    if any(0 < result.score < 1 for case in found.cases for result in case.results):
        means = ["MEAN SCORE", *(f"{variant.mean_score:.2f}" for variant in found.variants)]
        rows = [(*row[:4], mean, *row[4:]) for row, mean in zip(rows, means, strict=True)]
    parts = [f"{title}, scored by {found.scorer}", table(rows)]
    return "\n\n".join(filter(None, [*parts, "\n".join(_findings(found)), *_misses(found)]))


def _row(variant: VariantResult) -> tuple[str, str, str, str, str, str, str, str]:
    return (
        variant.name,
        f"{variant.passed:,}/{variant.cases:,}",
        f"{variant.rate:.1%}",
        "{:.1%} to {:.1%}".format(*variant.interval),
        f"{sum(variant.errors.values()):,}",
        f"{variant.usage.total_tokens:,}",
        dollars(variant.cost),
        duration(variant.median_ms),
    )


def _findings(found: EvalReport) -> Iterator[str]:
    for variant in found.variants:
        if change := variant.change:
            difference, low, high = (f"{100 * share:+.1f}" for share in (change.difference, *change.interval))
            yield (
                f"{variant.name} against {found.variants[0].name}: {difference} points ({low} to {high}), "
                f"{_VERDICTS[change.verdict]}. Fixed {len(change.fixes):,}, regressed {len(change.regressions):,}."
            )
    for variant in found.variants:
        if variant.errors:
            yield f"Failed runs of {variant.name}: {by_type(variant.errors)}."
        if judging := variant.judging:
            yield f"Judging {variant.name}: {judging.usage.total_tokens:,} tokens, cost {dollars(judging.cost)}."
            if judging.errors:
                yield f"Answers of {variant.name} that the judge gave no score: {by_type(judging.errors)}."
        if practice := variant.practice:
            yield (
                f"Practice: {practice.passed:,} of {count(practice.cases, 'case')} passed with a hint, in "
                f"{count(practice.runs, 'run')}: {practice.usage.total_tokens:,} tokens, cost {dollars(practice.cost)}."
            )
    if any(variant.judging or variant.practice for variant in found.variants):
        yield f"Cost in all: {dollars(found.cost)}."
    if seen := [case.id for case in found.cases if case.seen]:
        yield (
            f"The stored examples already had {len(seen):,} of {count(len(found.cases), 'case')}, so the scores with "
            f"lessons are too high: {shorten(', '.join(seen), _WIDTH)}."
        )


def by_type(errors: Mapping[str, int]) -> str:
    """Return counts of failures, as in "2 BadKey, 1 AgentStuck"."""
    return ", ".join(f"{number:,} {shorten(kind, 40)}" for kind, number in errors.items())


def _misses(found: EvalReport) -> Iterator[str]:
    """List each variant's regressions. If there is only one variant, list the cases that it failed."""
    alone = len(found.variants) == 1
    for index, variant in enumerate(found.variants):
        missed = [c for c in found.cases if not c.results[index].passed and (alone or c.results[0].passed)]
        if missed:
            lines = [line for case in missed[:_LISTED] for line in _miss(case, index, found.scorer not in BUILT_IN)]
            if len(missed) > _LISTED:
                lines.append(f"  and {len(missed) - _LISTED:,} more, which --json lists")
            yield "\n".join(["Not passed:" if alone else f"Regressions of {variant.name}:", *lines])


def _miss(case: CaseResult, index: int, with_reason: bool) -> Iterator[str]:
    result = case.results[index]
    yield f"  case {shorten(case.id, 40)}: {shorten(case.request or '(erased)', _WIDTH)}"
    if case.expected is not None:
        yield f"    expected  {shorten(case.expected, _WIDTH)}"
    if result.error:
        yield f"    failed    {shorten(result.error, _WIDTH)}"
    elif result.answer is not None:
        yield f"    answered  {shorten_middle(' '.join(result.answer.split()), _WIDTH)}"
    if result.reason and with_reason:
        yield f"    reason    {shorten(result.reason, _WIDTH)}"
    if case.request is not None:
        yield f"    see       hardwon show {result.run}"
