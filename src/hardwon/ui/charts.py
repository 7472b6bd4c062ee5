"""Prepares daily series for the templates that draw charts."""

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
    """The CSS class that gives the series its colour."""
    values: Sequence[float | None]
    """One value for each day. None stands for a day without data."""


@dataclass(frozen=True)
class Chart:
    days: Sequence[str]
    series: Sequence[Series]
    format_value: Callable[[Any], str]
    stacked: bool
    """Whether the series are drawn as stacked bars. Otherwise they are lines."""
    grid: Sequence[float]
    """The value at each grid line, from 0 up."""

    @property
    def top(self) -> float:
        return self.grid[-1]

    @property
    def is_empty(self) -> bool:
        return all(value is None for series in self.series for value in series.values)

    @property
    def dates(self) -> list[tuple[int, str]]:
        """The index and label of each day that is named on the axis. The last day always is."""
        indexes = range(len(self.days) - 1, -1, -math.ceil(len(self.days) / _DATES))
        days = {index: date.fromisoformat(self.days[index]) for index in indexes}
        return [(index, f"{day:%b} {day.day}") for index, day in days.items()]

    def tooltip(self, index: int) -> str:
        values = [(series.name, series.values[index]) for series in self.series]
        known = [f"{name} {self.format_value(value)}" for name, value in values if value is not None]
        return f"{self.days[index]}: {', '.join(known) or 'none'}"


def chart(
    days: Sequence[str],
    series: Mapping[tuple[str, str], Mapping[str, float | None]],
    format_value: Callable[[Any], str] = "{:,}".format,
    *,
    stacked: bool = True,
    whole: bool = True,
) -> Chart:
    """Build a chart. `series` maps a name and a colour tone to values by day. `whole` keeps grid lines on integers."""
    lines = [Series(name, tone, [values.get(day) for day in days]) for (name, tone), values in series.items()]
    columns = [[value or 0 for value in column] for column in zip(*(line.values for line in lines), strict=True)]
    highest = max(sum(column) if stacked else max(column) for column in columns) or 1
    unit = 10 ** math.floor(math.log10(highest / _GRID_LINES))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * _GRID_LINES >= highest)
    step = max(1, round(step)) if whole else step
    return Chart(days, lines, format_value, stacked, [step * line for line in range(math.ceil(highest / step) + 1)])


def compact(number: float) -> str:
    """Write a number briefly, such as 1.5k or 2M."""
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return f"{number:.0f}"
