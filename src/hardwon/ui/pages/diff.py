"""Two runs side by side."""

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
"""Pieces of a text, each with whether the other text lacks it."""


async def page(site: Site, request: Request) -> Response:
    names = [request.query_params.get(side, "").strip() for side in "ab"]
    if not all(names):
        return site.render(request, "diff", asked=False, found=None, ended=True)
    a, b = [(await site.find(name))[0] for name in names]
    ended = all([await run.get(RUN_END, RunEnd) for run in (a, b)])

    async def work() -> tuple[Comparison, tuple[Marked, Marked]]:
        found = await compare((a, await need_tree(a)), (b, await need_tree(b)))
        sides = (found.parting.a, found.parting.b) if found.parting else (None, None)
        return found, _marked(*(side.text if side else "" for side in sides))

    found, marked = await site.slow.get(("diff", a.execution, b.execution, ended), work, final=ended) or (None, None)
    return site.render(request, "diff", asked=True, found=found, marked=marked, ended=ended)


def _marked(a: str, b: str) -> tuple[Marked, Marked]:
    old, new = (re.findall(r" ?\w+|\W", text) for text in (a, b))
    edits = SequenceMatcher(None, old, new).get_opcodes()
    return (
        [("".join(old[start:stop]), edit != "equal") for edit, start, stop, _, _ in edits if stop > start],
        [("".join(new[start:stop]), edit != "equal") for edit, _, _, start, stop in edits if stop > start],
    )
