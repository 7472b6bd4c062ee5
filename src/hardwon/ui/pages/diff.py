"""The page that compares two runs side by side."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from starlette.requests import Request
from starlette.responses import Response

from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd
from hardwon.ui.site import Site
from hardwon.views.diff import Comparison, compare
from hardwon.views.listing import need_tree

Marked = list[tuple[str, bool]]
"""A text in pieces. Each piece has a flag that is true if the other run's text lacks it."""


async def page(site: Site, request: Request) -> Response:
    names = [request.query_params.get(side, "").strip() for side in "ab"]
    if not all(names):
        return site.render(request, "diff", asked=False, found=None, ended=True)
    (a, start_a), (b, start_b) = [await site.find(name) for name in names]
    ended = all([await run.get(RUN_END, RunEnd) for run in (a, b)])

    async def work() -> tuple[Comparison, tuple[Marked, Marked]]:
        found = await compare((a, await need_tree(a)), (b, await need_tree(b)), site.locks)
        sides = (found.parting.a, found.parting.b) if found.parting else (None, None)
        return found, _mark_differences(*(side.text if side else "" for side in sides))

    key, version = ("diff", a.execution, b.execution, ended), (start_a.redactions, start_b.redactions)
    found, marked = await site.cache.get(key, work, final=ended, version=version) or (None, None)
    return site.render(request, "diff", asked=True, found=found, marked=marked, ended=ended)


def _mark_differences(a: str, b: str) -> tuple[Marked, Marked]:
    """Compare two texts word by word, and flag in each the pieces that the other lacks."""
    old, new = (re.findall(r" ?\w+|\W", text) for text in (a, b))
    edits = SequenceMatcher(None, old, new).get_opcodes()
    return (
        [("".join(old[start:stop]), edit != "equal") for edit, start, stop, _, _ in edits if stop > start],
        [("".join(new[start:stop]), edit != "equal") for edit, _, _, start, stop in edits if stop > start],
    )
