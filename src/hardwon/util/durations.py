"""Parses durations such as `30d`."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
LONGEST_WAIT = 3650 * 86400
"""The seconds that a wait with no timeout lasts."""
_DURATION = re.compile(
    r"(\d{1,9}(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)"
)


def seconds(value: Any) -> float:
    """Return the seconds in a duration such as `30d`.

    There is no unit for months. A capital M is refused, because it could mean months or minutes.
    """
    found = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if found is None:
        raise ValueError(f'{value!r} is not a duration. Write a number and s, m, h, d or w, as in "30d"')
    return float(found[1]) * _UNITS[found[2][0]]


_WRITTEN_OR_SECONDS = BeforeValidator(lambda value: seconds(value) if isinstance(value, str) else value)

Duration = Annotated[float, BeforeValidator(seconds)]
Seconds = Annotated[float, _WRITTEN_OR_SECONDS, Field(gt=0, le=86400)]
LongWait = Annotated[float, _WRITTEN_OR_SECONDS, Field(gt=0, le=LONGEST_WAIT)]
