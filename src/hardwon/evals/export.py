"""Exports past runs as the cases of a data set."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hardwon.core import ids
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.evals import cells
from hardwon.evals.design import SHOWN
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.util.text import as_text
from hardwon.views import listing

Row = dict[str, Any]

_FIELDS = ("id", "request", "expected", "inputs", "scope", "error")


async def matching(graph: Graph | None, journal: Journal, filters: listing.Filters, chain: str | None) -> list[Row]:
    """Return a row for each of the newest runs that match, without repeating a request.

    Follow-ups are left out, because they make no sense without the earlier run. The runs of evals are left out unless
    the filters name an eval.
    """
    rows: dict[str, Row] = {}
    for found in await listing.list_runs(
        graph, journal, replace(filters, limit=2**31 - 1, with_recovered=filters.status == "failed")
    ):
        is_case = "eval" in filters.metadata and "started_by" not in found.metadata  # neither a judge nor practice
        if chain not in (None, found.chain) or ("eval" in found.metadata and not is_case):
            continue
        start = await journal.run(found.id).get(RUN_START, RunStart)
        if start and not await _follows_up(journal, start):
            row = await _row(journal, start)
            rows.setdefault(ids.digest(row["request"], row["inputs"], row["scope"]), row)
        if len(rows) == filters.limit:
            break
    return list(rows.values())


async def named(graph: Graph | None, journal: Journal, names: Iterable[str]) -> list[Row]:
    """Return a row for each run that is named by its execution id or workflow id."""
    rows = {}
    for name in names:
        start = await listing.need_start(graph, journal, name)
        rows[start.execution] = await _row(journal, start)
    return list(rows.values())


def as_jsonl(rows: Sequence[Row]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows: Sequence[Row]) -> str:
    """Return the rows as CSV, with a byte order mark so that Excel reads the file as UTF-8."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerow(_FIELDS)
    writer.writerows(
        [cells.guard("" if row[name] in (None, {}) else as_text(row[name])) for name in _FIELDS] for row in rows
    )
    return "\ufeff" + text.getvalue()


async def _follows_up(journal: Journal, start: RunStart | None) -> bool:
    """Return whether a run is a follow-up, or a retry or fork of one."""
    if start and (start.previous or start.history):
        return True
    while start and start.derived_from and start.derivation != "follow-up":
        start = await journal.run(start.derived_from).get(RUN_START, RunStart)
    return start is not None and start.derivation == "follow-up"


async def _row(journal: Journal, start: RunStart) -> Row:
    run = journal.run(start.execution)
    end, defaults = await run.get(RUN_END, RunEnd), start.chain.inputs
    inputs = await run.value(start.inputs)
    expected = start.metadata.get("expected") if "eval" in start.metadata else None
    return {
        "id": start.execution,
        "request": await run.text(start.request),
        "expected": expected if len(as_text(expected)) < SHOWN else None,  # a longer value was stored cut short
        # Inputs that equal the chain's defaults are left out, because a variant may have other defaults.
        "inputs": {name: value for name, value in inputs.items() if name not in defaults or defaults[name] != value},
        "scope": start.scope if start.shares_text(start.scope) else None,
        "error": f"{end.failure.type}: {end.failure.message[:500]}" if end and end.failure else None,
    }
