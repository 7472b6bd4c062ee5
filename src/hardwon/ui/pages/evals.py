"""The pages that list evals, and show one eval's variants and cases."""

from __future__ import annotations

from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from hardwon.core import evals
from hardwon.evals.report import CaseResult, read_report, summaries
from hardwon.journal.evals import EvalJournal
from hardwon.ui import inputs
from hardwon.ui.site import Site

_MOST_EVALS = 100
_CASES_PER_PAGE = 50
_SELECTIONS: dict[str, Callable[[list[bool]], bool]] = {
    "regressions": lambda passed: passed[0] and not all(passed),
    "fixes": lambda passed: not passed[0] and any(passed),
    "not passed": lambda passed: not all(passed),
    "all": lambda passed: True,
}
"""Which cases each selection has, going by whether each variant passed. The first variant is the baseline."""


async def page(site: Site, request: Request) -> Response:
    found = await summaries(site.journal, site.locks, _MOST_EVALS)
    return site.render(request, "evals", evals=found, most=_MOST_EVALS)


async def report(site: Site, request: Request) -> Response:
    id = request.path_params["id"]
    if not evals.is_id(id) or await EvalJournal(site.journal, id).plan() is None:
        raise HTTPException(404, "This project has no such eval. Cleanup deletes an eval when it deletes its runs.")
    found = await read_report(site.journal, site.locks, id)
    names = list(_SELECTIONS) if len(found.variants) > 1 else ["not passed", "all"]
    selections = {name: [case for case in found.cases if _is_in(name, case)] for name in names}
    first_with_cases = next((name for name in names if selections[name]), "all")
    chosen = inputs.choice(request.query_params, "cases", names) or first_with_cases
    cases, number, pages = inputs.one_page(request, selections[chosen], _CASES_PER_PAGE)
    counts = {name: len(selected) for name, selected in selections.items()}
    values = {"counts": counts, "chosen": chosen, "cases": cases, "number": number, "pages": pages}
    is_graded = any(0 < result.score < 1 for case in found.cases for result in case.results)
    return site.render(request, "eval", report=found, is_graded=is_graded, **values)


def _is_in(selection: str, case: CaseResult) -> bool:
    return _SELECTIONS[selection]([result.passed for result in case.results])
