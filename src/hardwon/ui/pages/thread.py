"""The page that shows a run's thread as a conversation."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from hardwon.client.threads import Thread
from hardwon.journal.threads import ThreadRecord
from hardwon.ui import inputs
from hardwon.ui.pages.run import heading
from hardwon.ui.site import Site

_DEFAULT_MESSAGES = 60
_MOST_MESSAGES = 5000
_LONGEST = 4000
"""The characters that are shown of one message."""


async def page(site: Site, request: Request) -> Response:
    run, start = await site.find(request.path_params["id"])
    about, _ = await heading(site, request, run, start)
    last = min(inputs.number(request.query_params, "last") or _DEFAULT_MESSAGES, _MOST_MESSAGES)
    messages = await Thread(run.execution, site.journal, site.locks).messages(limit=last + 1)
    return site.render(
        request,
        "thread",
        **about,
        messages=messages[-last:],
        earlier=last * 4 if len(messages) > last and last < _MOST_MESSAGES else None,
        queued=await (await ThreadRecord.named(site.journal, run.execution)).queue(),
        longest=_LONGEST,
    )
