"""Removes the text of erased runs from other runs, which received it in a lesson, an example or `past_runs`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any

from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.messages import FilePart
from hardwon.core.position import RUN_END, RUN_START, Position
from hardwon.core.records import (
    Example,
    Lesson,
    ModelCall,
    Record,
    RunEnd,
    RunStart,
    StepBegin,
    Text,
    ToolCall,
    WrittenLesson,
)
from hardwon.core.teachings import SHARED, feedback_id
from hardwon.graph import deletion
from hardwon.graph.graph import KINDS, Graph
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.run_tree import salvage
from hardwon.journal.sharing import PAST_RUNS
from hardwon.learning.lesson_text import mask
from hardwon.util.concurrency import NESTED_BATCH, map_in_batches
from hardwon.util.text import map_strings

ERASED = "[erased]"

_QUOTED_REQUEST = 300
"""How much of a request `past_runs` shows."""
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_SHORTEST_CUT = 8
"""The fewest characters by which a truncated quotation is recognised."""
_SHORTEST_HEAD = 500
"""Text that is truncated without an ellipsis is always at least this long."""


class Sources(Record):
    """Identifies quotations of the runs being erased.

    It outlives those runs, so it holds only digests of their text.
    """

    executions: frozenset[str]
    scopes: frozenset[str] | None
    """The scopes of the runs, or None if they are not known."""
    may_have_taught: bool
    """Whether any of the runs had a failure, or is too damaged to tell."""
    worded: frozenset[str]
    """Digests of the lessons that a model wrote from the runs.

    Such a lesson may be given under the id of any failure in its cluster, so the id does not identify it.
    """
    shown: frozenset[str]
    """Digests of the runs' requests and lessons, in the form that `past_runs` shows."""
    unknown_since: float | None = None
    """The start time of the earliest run whose request or lessons can no longer be read.

    Any later result of `past_runs` may quote that run.
    """
    clusters: frozenset[str] = frozenset()
    """The clusters whose lessons are being erased themselves, in every wording."""
    items: frozenset[str] = frozenset()
    """The ids of the examples, the written lessons and the records of feedback that are being erased."""

    @property
    def ids(self) -> frozenset[str]:
        """Every id by which a quotation may name its source."""
        return self.executions | self.clusters | self.items

    def gave_example(self, example: Example) -> bool:
        """Return whether an example is being erased, or was made from an erased run."""
        return example.execution_id in self.executions or self._is_item(example)

    def _is_item(self, given: Example | Lesson) -> bool:
        return given.id in self.items or feedback_id(given.execution_id) in self.items

    def gave(self, lesson: Lesson) -> bool:
        """Return whether a lesson is being erased, or quotes an erased run. One without values quotes no run."""
        is_written = lesson.is_comment or not lesson.execution_id
        if lesson.cluster in self.clusters or (is_written and self._is_item(lesson)):
            return True
        from_sources = lesson.execution_id in self.executions or _digest(lesson.lesson) in self.worded
        return from_sources and (lesson.has_values or lesson.is_comment)

    def may_be_quoted_in(self, start: RunStart) -> bool:
        """Return whether a run could have received a quotation, judging by its start entry alone."""
        in_scope = self.scopes is None or start.scope in self.scopes or sets_scopes(start)
        return in_scope and (self.may_have_taught or PAST_RUNS in start.tools or start.has_functions)


NO_SOURCES = Sources(
    executions=frozenset(), scopes=frozenset(), may_have_taught=False, worded=frozenset(), shown=frozenset()
)


def sets_scopes(start: RunStart) -> bool:
    """Return whether any step of a run sets a scope of its own, or may do so."""
    return start.has_functions or any(step.scope for step in start.all_steps)


async def describe(
    journal: Journal, graph: Graph | None, executions: Collection[str], once_ran: Collection[str]
) -> Sources:
    """Collect what other runs may have been shown of these executions.

    `once_ran` lists those that are known to have run, even if no record of them is left.
    """
    scopes: set[str] = set()
    requests: dict[str, set[str]] = {}
    lessons: dict[str, set[str]] = {}
    worded: set[str] = set()
    taught: set[str] = set()
    may_have_taught = False

    async def read(execution: str) -> tuple[str, dict[Position, Record], list[Position]]:
        return execution, *await salvage(journal.run(execution))

    async for execution, entries, damaged in map_in_batches(read, executions, NESTED_BATCH):
        may_have_taught |= bool(damaged) or RUN_START not in entries
        for entry in entries.values():
            may_have_taught |= getattr(entry, "failure", None) is not None
            if isinstance(entry, RunStart | StepBegin):
                scopes.add(entry.scope)
            if isinstance(entry, RunStart):
                requests[execution] = {entry.request.head}
            elif isinstance(entry, WrittenLesson):
                worded.add(entry.text)
            elif isinstance(entry, ToolCall) and entry.failure and entry.failure.teaches and not entry.reused_from:
                taught.add(execution)
    for row in await graph.run("quotable", ids=list(executions)) if graph else ():
        scopes.add(row["scope"] or "")
        requests.setdefault(row["execution"], set()).add(row["request"] or "")
        if row["lesson"]:
            lessons.setdefault(row["execution"], set()).add(row["lesson"])
        if row["worded"]:
            worded.add(row["worded"])
    shown = {mask(request, _QUOTED_REQUEST) for versions in requests.values() for request in versions}
    unknown = (set(once_ran) - requests.keys()) | (taught - lessons.keys() if graph else set())
    return Sources(
        executions=frozenset(executions),
        scopes=frozenset(scopes) if scopes else None,
        may_have_taught=may_have_taught,
        worded=frozenset(map(_digest, worded)),
        shown=frozenset(map(_digest, shown.union(worded, *lessons.values()))),
        unknown_since=min((ids.started_ms(execution) / 1000 for execution in unknown), default=None),
    )


async def describe_lesson(graph: Graph, id: str) -> Sources | None:
    """Collect what runs may have been shown of a lesson or an approach. Return None if the graph has no such id."""
    query = ["patterns_of_lesson", "quotable_lesson"]
    rows = [row for kind in KINDS for row in await graph.run_parts(query, kind, id=id)]
    if not rows:
        return None
    scopes = frozenset(row["scope"] for row in rows)
    return Sources(
        executions=frozenset(),
        clusters=frozenset(row["cluster"] for row in rows if row["cluster"]),
        scopes=None if SHARED in scopes else scopes,
        may_have_taught=True,
        worded=frozenset(),
        shown=frozenset(_digest(wording) for row in rows for wording in row["wordings"] if wording),
    )


@dataclass
class QuotationRemover:
    """Finds and removes the quotations of erased runs in one other run."""

    run: RunJournal
    sources: Sources
    entries: Mapping[Position, Record]
    _quotations: set[str] = field(default_factory=set)
    _given_at: set[str] = field(default_factory=set)
    """The positions at which the run received a quotation. The run may have copied it to other positions."""
    _blobs: set[str] = field(default_factory=set)

    async def find(self) -> bool:
        """Collect the run's quotations, and return whether there are any."""
        for position, entry in self.entries.items():
            found = await self._quotations_in(entry)
            if found or (isinstance(entry, StepBegin) and any(map(self._is_erased, entry.examples))):
                self._given_at.add(position)
                self._quotations.update(found)
        if self._given_at:
            self._quotations.update(self._copied_values())
        self._quotations |= {json.dumps(text, ensure_ascii=False)[1:-1] for text in self._quotations}
        self._quotations.discard("")
        return bool(self._given_at)

    async def changes_result(self) -> bool:
        """Return whether the run's result holds a quotation. If so, its Temporal history holds one too."""
        end = self.entries[RUN_END]
        return isinstance(end, RunEnd) and await self._cleaned(end) != end

    async def apply(self, graph: Graph | None, start: RunStart) -> None:
        """Rewrite the run without the quotations.

        An interrupted rewrite can be repeated, because the entries that identify the quotations are rewritten last.
        """
        begun = start.redactions | 1  # the count is odd while a rewrite is unfinished
        await self.run.replace(RUN_START, start.model_copy(update={"redactions": begun}))
        if graph:
            await deletion.redact(graph, self.run.execution, self._clean)
        for position in sorted(self.entries, key=self._given_at.__contains__):
            if position == RUN_START:
                continue
            cleaned = await self._cleaned(self.entries[position])
            if cleaned != self.entries[position]:
                await self.run.replace(position, cleaned)
        self._blobs.update(file.blob for file in start.files)
        self._blobs.update(text.blob or "" for text in (start.request, start.inputs, start.history) if text)
        await self.run.discard_blobs(but=self._blobs)
        await self.run.replace(RUN_START, start.model_copy(update={"redactions": begun + 1}))

    async def _quotations_in(self, entry: Record) -> list[str]:
        if isinstance(entry, StepBegin):
            return [_quotation(lesson) for lesson in entry.lessons if self.sources.gave(lesson)]
        if not isinstance(entry, ToolCall):
            return []
        if entry.lesson and self.sources.gave(entry.lesson):
            return [_quotation(entry.lesson)]
        if entry.name != PAST_RUNS or entry.failure:
            return []
        since = self.sources.unknown_since
        return [
            line
            for line in (await self.run.text(entry.output)).split("\n")
            if (quoted := _JSON_STRING.search(line))
            if ids.digest(quoted[0]) in self.sources.shown or (since is not None and entry.ended > since)
        ]

    def _copied_values(self) -> Iterator[str]:
        """Yield the messages about replies that release 0.1 dropped for copying a lesson.

        Those messages quote the values too.
        """
        for entry in self.entries.values():
            if isinstance(entry, ModelCall) and entry.failure and entry.failure.type == FailureKind.COPIED_FROM_LESSON:
                yield entry.failure.message

    async def _cleaned(self, value: Any) -> Any:
        """Return a copy of an entry, or of any value within one, with the quotations removed."""
        match value:
            case str():
                return self._clean(value)
            case Text():
                whole = await self.run.text(value)
                text = value if (cleaned := self._clean(whole)) == whole else await self.run.keep(cleaned)
                self._blobs.add(text.blob or "")
                return text
            case FilePart():
                self._blobs.add(value.blob)
            case Lesson():
                return None if self.sources.gave(value) else value
            case ModelCall(failure=failure) if (
                failure and failure.type == FailureKind.COPIED_FROM_LESSON and self._given_at
            ):
                blank = {"content": Text(head=ERASED, size=len(ERASED)), "said": ""}
                return value.model_copy(update=blank | {"failure": await self._cleaned(failure)})
            case Record():
                return value.model_copy(update={name: await self._cleaned(member) for name, member in value})
            case list():
                kept = [member for member in value if not self._is_erased(member)]
                return [await self._cleaned(member) for member in kept]
            case dict():
                return {key: await self._cleaned(member) for key, member in value.items()}
        return value

    def _is_erased(self, value: object) -> bool:
        if isinstance(value, Example):
            return self.sources.gave_example(value)
        return isinstance(value, Lesson) and self.sources.gave(value)

    def is_quoted_in(self, record: Record) -> bool:
        """Return whether a record that was made from this run holds one of the run's quotations."""
        return bool(map_strings(fields := record.model_dump(), self._clean) != fields)

    def _clean(self, text: str) -> str:
        longest_first = sorted(self._quotations, key=len, reverse=True)
        for quotation in longest_first:
            text = text.replace(quotation, ERASED)
        for quotation in longest_first:
            text = _erase_truncated(text, quotation)
        return text


def _quotation(lesson: Lesson) -> str:
    """Return the text to remove for a lesson.

    A person's lesson may be a single word, which could also be part of an id or a status. Such a word is removed only
    after the "> " that quotes it in a prompt.
    """
    is_one_word = re.fullmatch(r"[\w.-]+", lesson.lesson, re.ASCII)
    return f"> {lesson.lesson}" if is_one_word else lesson.lesson


def _erase_truncated(text: str, quotation: str) -> str:
    """Erase truncated copies of a quotation: those followed by an ellipsis, and those at the end of a long text."""
    start = -1
    while (start := text.find(quotation[:_SHORTEST_CUT], start + 1)) >= 0:
        end = start + sum(takewhile(bool, map(eq, text[start : start + len(quotation)], quotation)))
        if text[end : end + 1] == "…" or end == len(text) >= _SHORTEST_HEAD:
            text = text[:start] + ERASED + text[end:]
    return text


def _digest(text: str) -> str:
    return ids.digest(json.dumps(text, ensure_ascii=False))
