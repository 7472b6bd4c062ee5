"""When a model's maker shuts it down, as far as the installed libraries know."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from hardwon.settings.providers import maker

NOTICE = timedelta(days=90)
"""How long before its retirement a model is reported."""

_SNAPSHOT = re.compile(r"-\d{4}-?\d\d-?\d\d$")


@dataclass(frozen=True)
class Retirement:
    day: date
    replacement: str | None


def retirement(name: str) -> Retirement | None:
    """Return the day on which a model is shut down and its replacement, or None if no day is known."""
    # The providers' public profiles hold the same dates, but need each SDK imported and know no bare names.
    from pydantic_ai.providers import _model_deprecations as tables

    listed = {
        "openai": tables.OPENAI_MODEL_DEPRECATIONS,
        "anthropic": tables.ANTHROPIC_MODEL_DEPRECATIONS,
        "google": tables.GEMINI_API_MODEL_DEPRECATIONS,
    }[maker(name)]
    # A name with no date, such as gpt-4o, ends with the last of its snapshots.
    snapshots = [name] if name in listed else [other for other in listed if _SNAPSHOT.sub("", other) == name]
    if name not in listed and snapshots and maker(name) == "openai":
        from openai.types import ChatModel

        snapshots += [other for other in get_args(ChatModel) if other != name and _SNAPSHOT.sub("", other) == name]
    known = [
        Retirement(entry.retirement_date, entry.replacement)
        for snapshot in snapshots
        if (entry := listed.get(snapshot)) and entry.retirement_date
    ]
    return max(known, key=lambda found: found.day) if known and len(known) == len(snapshots) else None


def notice(name: str, today: date | None = None) -> str | None:
    """Return a warning if the model is retired or soon will be."""
    today = today or datetime.now(UTC).date()
    if (found := retirement(name)) is None or found.day - today > NOTICE:
        return None
    when = f"was retired on {found.day}" if found.day <= today else f"will be retired on {found.day}"
    advice = f", such as {found.replacement}" if found.replacement and not retirement(found.replacement) else ""
    return f"The model {name} {when}. Choose another{advice}."
