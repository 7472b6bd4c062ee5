"""Series by day, scaled for the templates that draw them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

_GRID_LINES = 4
_DATES = 5


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    values: Sequence[float | None]
    """One for each day. None is a day without data."""


@dataclass(frozen=True)
class Chart:
    days: Sequence[str]
    series: Sequence[Series]
    write: Callable[[Any], str]
    stacked: bool
    grid: Sequence[float]

    @property
    def top(self) -> float:
        return self.grid[-1]

    @property
    def is_empty(self) -> bool:
        return all(value is None for series in self.series for value in series.values)

    @property
    def dates(self) -> list[tuple[int, str]]:
        """The days that are named on the axis, today among them."""
        places = range(len(self.days) - 1, -1, -math.ceil(len(self.days) / _DATES))
        return [(place, f"{(day := date.fromisoformat(self.days[place])):%b} {day.day}") for place in places]

    def says(self, place: int) -> str:
        values = [(series.name, series.values[place]) for series in self.series]
        known = [f"{name} {self.write(value)}" for name, value in values if value is not None]
        return f"{self.days[place]}: {', '.join(known) or 'none'}"


def chart(
    days: Sequence[str],
    series: Mapping[tuple[str, str], Mapping[str, float | None]],
    write: Callable[[Any], str] = "{:,}".format,
    *,
    stacked: bool = True,
    whole: bool = True,
) -> Chart:
    """`series` maps a name and a tone to values by day. With `whole`, the grid lies on whole numbers."""
    lines = [Series(name, tone, [values.get(day) for day in days]) for (name, tone), values in series.items()]
    columns = [[value or 0 for value in column] for column in zip(*(line.values for line in lines), strict=True)]
    highest = max(sum(column) if stacked else max(column) for column in columns) or 1
    unit = 10 ** math.floor(math.log10(highest / _GRID_LINES))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * _GRID_LINES >= highest)
    step = max(1, round(step)) if whole else step
    return Chart(days, lines, write, stacked, [step * line for line in range(math.ceil(highest / step) + 1)])


def compact(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return f"{number:.0f}"
