"""Sets up the Jinja templates and their filters."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request

from hardwon.core.position import Position
from hardwon.core.result import milliseconds
from hardwon.util import formatting
from hardwon.util.text import iso, printable, shorten


def templates() -> Environment:
    env = Environment(
        loader=PackageLoader("hardwon.ui"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    env.filters |= {
        "counted": formatting.count,
        "dollars": formatting.dollars,
        "duration": formatting.duration,
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
        "shorten": shorten,
        "moment": _moment,
        "pretty": _pretty,
        "editable": _editable,
    }
    env.globals |= {"change": formatting.change, "dollars": formatting.dollars, "duration": formatting.duration}
    env.globals |= {"milliseconds": milliseconds, "link": link, "subject": lambda call: Position(call).subject}
    for name in env.list_templates():
        env.get_template(name)  # compile it now, so that the first request is not slow
    return env


def link(request: Request, **changes: object) -> str:
    """Return this page's address with some of its query changed. None removes a key."""
    query = urlencode({key: value for key, value in {**request.query_params, **changes}.items() if value})
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


def _visible(value: Any) -> Any:
    """Spell out characters that would hide or reorder text, as in a call that someone is about to approve."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(time: str | float) -> Markup:
    """Return a <time> element that shows UTC. The page's script converts it to the reader's time zone."""
    stamp = time if isinstance(time, str) else iso(time)
    shown = f"{datetime.fromisoformat(stamp):%b %d, %H:%M:%S} UTC"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(stamp, shown)


def _pretty(value: Any) -> str:
    """Indent a value, or text that holds JSON."""
    try:
        return json.dumps(json.loads(value) if isinstance(value, str) else value, indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return str(value)


def _editable(value: Any) -> str:
    """Return a value as JSON that reads back the same. Only the characters that cannot be shown are escaped."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    hidden = {ord(each): json.dumps(each)[1:-1] for each in set(text) if printable(each) != each}
    return text.translate(hidden)
