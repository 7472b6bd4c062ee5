"""Stores the verified examples that a person imports."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import JsonValue

from hardwon import limits
from hardwon.core.chain import Name, Strict
from hardwon.core.records import DEFAULT_SCOPE, Example, ExampleCall
from hardwon.core.teachings import SHARED, Teaching
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal
from hardwon.learning import examples, teachings
from hardwon.learning.feedback import audience
from hardwon.learning.index import Index
from hardwon.util.formatting import count
from hardwon.util.text import as_text, map_strings


class _Call(Strict):
    tool: Name
    arguments: dict[str, JsonValue] = {}
    result: JsonValue = "Done."


class _Given(Strict):
    """An example as a caller gives it."""

    request: str
    answer: JsonValue
    inputs: dict[str, JsonValue] = {}
    calls: list[_Call] | None = None
    scope: Name | None = None


@dataclass(frozen=True)
class Destination:
    """Which steps imported examples are for. Without a `step`, they are for the step that gives a run's answer."""

    scope: str | None
    share: bool
    chain: str | None
    step: str | None


@dataclass(frozen=True)
class Imported:
    """What an import stored."""

    source: str | None
    examples: list[str]
    """The ids of the examples. Rows with the same request make one example, from the last of them."""
    seen_by: str
    """A sentence that says which runs will see them."""


async def store(
    index: Index, journal: Journal, rows: Iterable[Mapping[str, Any]], source: str | None, destination: Destination
) -> Imported:
    """Check every row, and then store them all. A row's `where` names it in an error."""
    if any(len(name or "") > limits.NAME for name in (source, destination.scope, destination.chain, destination.step)):
        raise UsageError(f"A source, a scope, a chain and a step have names of at most {limits.NAME} characters.")
    records, now = {}, time.time()
    for number, row in enumerate(rows, 1):
        fields = map_strings(dict(row), journal.scrub)
        where = fields.pop("where", f"Example {number}")
        given = _checked(fields, where)
        origin = given.scope or destination.scope or DEFAULT_SCOPE
        example = _example(journal.project, given, SHARED if destination.share else origin, destination, where)
        records[example.id] = Teaching(
            id=example.id, time=now, scopes=[origin], source=source, was_shared=destination.share, examples=[example]
        )
    if not records:
        raise UsageError("There is no example to import. Give at least one, with a `request` and an `answer`.")
    await teachings.save(index, journal, records)
    scopes = sorted({example.scope for record in records.values() for example in record.examples})
    who = "Runs that have no scope" if scopes == [DEFAULT_SCOPE] else audience(scopes)
    return Imported(source, list(records), f"{who} may be shown {count(len(records), 'example')}.")


def _checked(fields: Mapping[str, Any], where: str) -> _Given:
    return validate(_Given, fields, lambda _: where)


def _example(project: str, given: _Given, scope: str, destination: Destination, where: str) -> Example:
    request, answer = given.request.strip(), as_text(given.answer).strip()
    if not request or not answer or given.answer is None:
        raise UsageError(f"{where} needs both a request and an answer. Fill them in, or remove it.")
    task = f"{request}\n{as_text(given.inputs)}" if given.inputs else None
    mask = partial(examples.masked, shared=scope == SHARED)
    calls = [
        ExampleCall(tool=call.tool, arguments=mask(call.arguments), result=examples.clipped(mask(as_text(call.result))))
        for call in given.calls or ()
    ]
    example = Example(
        id=examples.imported_id(project, scope, destination.chain, destination.step, task or request),
        scope=scope,
        chain=destination.chain,
        step=destination.step,
        request=mask(request),
        task=mask(task),
        calls=None if given.calls is None else calls,
        answer=mask(answer),
    )
    if example.size > examples.LONGEST:
        raise UsageError(f"{where} is over the limit of {examples.LONGEST:,} characters for an example. Shorten it.")
    return example
