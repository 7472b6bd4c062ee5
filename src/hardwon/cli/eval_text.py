"""Formats the list of evals and an eval's report as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hardwon.cli.output import table
from hardwon.evals.report import CaseResult, EvalReport, EvalSummary, VariantResult, shorten_middle
from hardwon.util.formatting import count, dollars, duration
from hardwon.util.text import shorten

_LISTED = 10
_WIDTH = 100
_VERDICTS = {"better": "better", "worse": "worse", "unclear": "no clear difference"}


def listing(evals: Sequence[EvalSummary]) -> str:
    rows = [("ID", "STATUS", "STARTED (UTC)", "RUNS", "SCORER", "DATA")]
    for one in evals:
        started, runs = one.start_time[:19].replace("T", " "), f"{one.finished:,} of {one.runs:,}"
        rows.append((one.id, one.status, started, runs, shorten(one.scorer, 30), shorten(one.source, 50)))
    return table(rows)


def report(found: EvalReport) -> str:
    title = f"{found.id} {found.status}: {count(len(found.cases), 'case')} of {shorten(found.source, 60)}"
    if not found.cases:
        return title
    rows = [("VARIANT", "PASSED", "RATE", "95% INTERVAL", "FAILED RUNS", "TOKENS", "COST", "MEDIAN TIME")]
    parts = [f"{title}, scored by {found.scorer}", table(rows + [_row(variant) for variant in found.variants])]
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
            kinds = ", ".join(f"{number:,} {shorten(kind, 40)}" for kind, number in variant.errors.items())
            yield f"Failed runs of {variant.name}: {kinds}."


def _misses(found: EvalReport) -> Iterator[str]:
    """List each variant's regressions. If there is only one variant, list the cases that it failed."""
    alone = len(found.variants) == 1
    for index, variant in enumerate(found.variants):
        missed = [c for c in found.cases if not c.results[index].passed and (alone or c.results[0].passed)]
        if missed:
            lines = [line for case in missed[:_LISTED] for line in _miss(case, index)]
            if len(missed) > _LISTED:
                lines.append(f"  and {len(missed) - _LISTED:,} more, which --json lists")
            yield "\n".join(["Not passed:" if alone else f"Regressions of {variant.name}:", *lines])


def _miss(case: CaseResult, index: int) -> Iterator[str]:
    result = case.results[index]
    yield f"  case {shorten(case.id, 40)}: {shorten(case.request or '(erased)', _WIDTH)}"
    if case.expected is not None:
        yield f"    expected  {shorten(case.expected, _WIDTH)}"
    if result.error:
        yield f"    failed    {shorten(result.error, _WIDTH)}"
    elif result.answer is not None:
        yield f"    answered  {shorten_middle(' '.join(result.answer.split()), _WIDTH)}"
    if case.request is not None:
        yield f"    see       hardwon show {result.run}"
