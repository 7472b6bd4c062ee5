"""Reads verified examples from a data set, for `hardwon teach --from`."""

from __future__ import annotations

import json
from typing import Any

from hardwon.errors import UsageError
from hardwon.evals import datasets
from hardwon.evals.cases import Case, Columns, is_blank
from hardwon.util.text import as_text


def read(data: datasets.Data, columns: Columns, limit: int | None = None) -> tuple[str, list[dict[str, Any]]]:
    """Return a data set's name, and its cases as the examples that `client.memory.teach` takes."""
    found = datasets.read(data, columns, limit)
    return found.name, [_example(case) for case in found.cases]


def _example(case: Case) -> dict[str, Any]:
    if case.expected is None:
        raise UsageError(
            f"{case.where} has no answer. Fill in `expected`, or choose the answers' column with --expected-column."
        )
    calls = None if is_blank(case.fields.get("calls")) else case.fields["calls"]
    try:
        calls = json.loads(calls) if isinstance(calls, str) else calls
    except (ValueError, RecursionError):
        raise UsageError(f"{case.where}: `calls` is not JSON. Correct it, or leave it empty.") from None
    return {
        "request": case.request,
        "answer": as_text(case.expected),
        "inputs": case.inputs,
        "calls": calls,
        "scope": case.scope,
        "where": case.where,
    }
