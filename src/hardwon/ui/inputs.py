"""Reads and validates the query parameters and forms that a browser sends."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.requests import Request

from hardwon.errors import UsageError, suggest
from hardwon.util.text import shorten

T = TypeVar("T")

PERIODS = ("7", "14", "30", "90")

_LARGEST_FORM = 2_000_000


@dataclass(frozen=True)
class Period:
    """The last few days in UTC, today included, of one scope or of all."""

    days: tuple[str, ...]
    scope: str | None

    @property
    def since(self) -> str:
        return self.days[0]


def period(request: Request) -> Period:
    """Read the `days` and `scope` parameters. The default is 30 days of every scope."""
    length, today = int(choice(request.query_params, "days", PERIODS) or 30), datetime.now(UTC).date()
    days = tuple(str(today - timedelta(days=back)) for back in reversed(range(length)))
    return Period(days, request.query_params.get("scope", "").strip() or None)


def choice(values: Mapping[str, str], name: str, valid: Sequence[str]) -> str | None:
    """Return a parameter that must be one of `valid`, or None if it is empty."""
    if (value := values.get(name)) and value not in valid:
        raise UsageError(f"The {name} cannot be {shorten(value, 40)!r}. {suggest(value, valid)}")
    return value or None


def number(values: Mapping[str, str], name: str) -> int | None:
    """Return a parameter that must be a positive integer, or None if it is empty."""
    if (value := values.get(name, "").strip()) and not re.fullmatch(r"[1-9][0-9]{0,8}", value):
        raise UsageError(f"The {name} cannot be {shorten(value, 40)!r}. Give a whole number from 1 up.")
    return int(value) if value else None


def one_page(request: Request, items: Sequence[T], size: int, default: int = 1) -> tuple[Sequence[T], int, int]:
    """Return the items of the page that the `page` parameter asks for, that page's number, and the number of pages."""
    pages = max(1, math.ceil(len(items) / size))
    chosen = min(pages, number(request.query_params, "page") or default)
    return items[(chosen - 1) * size : chosen * size], chosen, pages


async def form(request: Request) -> dict[str, str]:
    """Read a URL-encoded form, with its line endings normalised to LF."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise UsageError(f"The form has over {_LARGEST_FORM:,} bytes. Shorten it, or use the command line.")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}
