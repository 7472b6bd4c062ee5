"""Taking the text of forgotten runs out of the records of other runs, which were given it by lessons or `past_runs`."""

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
from hardwon.core.position import RUN_END, RUN_START, Position
from hardwon.core.records import Lesson, ModelCall, Record, RunEnd, RunStart, StepBegin, Text, ToolCall, WrittenLesson
from hardwon.graph import deletion
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.run_tree import salvage
from hardwon.journal.sharing import PAST_RUNS
from hardwon.learning.lessons import mask

ERASED = "[erased]"

_QUOTED_REQUEST = 300
"""How much of a request `past_runs` shows."""
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_SHORTEST_CUT = 8
"""A quotation that was cut short is recognised from this many characters on."""
_SHORTEST_HEAD = 500
"""No text is cut without an ellipsis at fewer characters than this."""


class Sources(Record):
    """What tells a quotation of some runs. It holds digests of their text, as it outlives them."""

    executions: frozenset[str]
    scopes: frozenset[str] | None
    """None if any of them has an unknown scope."""
    may_have_taught: bool
    worded: frozenset[str]
    """The lessons that a model wrote from them, which are given under the id of any failure of the cluster."""
    shown: frozenset[str]
    """Their requests and lessons, as `past_runs` shows them."""
    unknown_since: float | None = None
    """The start of the first whose request or lessons are gone. Any later result of `past_runs` may quote those."""

    def gave(self, lesson: Lesson) -> bool:
        """Return whether a lesson quotes the sources. One without values holds nothing of theirs."""
        theirs = lesson.execution_id in self.executions or _digest(lesson.lesson) in self.worded
        return theirs and lesson.has_values

    def may_be_quoted_in(self, start: RunStart) -> bool:
        in_scope = self.scopes is None or start.scope in self.scopes or sets_scopes(start)
        return in_scope and (self.may_have_taught or PAST_RUNS in start.tools)


def sets_scopes(start: RunStart) -> bool:
    return any(step.scope for chain in (start.chain, *start.chains.values()) for step in chain.steps)


async def describe(
    journal: Journal, graph: Graph | None, executions: Collection[str], once_ran: Collection[str]
) -> Sources:
    """Read what some runs can have told others. `once_ran` are known to have run, even if nothing of them is left."""
    scopes: set[str] = set()
    requests: dict[str, set[str]] = {}
    lessons: dict[str, set[str]] = {}
    worded: set[str] = set()
    taught: set[str] = set()
    may_have_taught = False
    for execution in executions:
        entries, damaged = await salvage(journal.run(execution))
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


@dataclass
class Redaction:
    """The quotations in one run, and their removal."""

    run: RunJournal
    sources: Sources
    entries: Mapping[Position, Record]
    _quotations: set[str] = field(default_factory=set)
    _given_at: set[str] = field(default_factory=set)
    """The positions at which the run was given them. It may have passed them on to others."""
    _blobs: set[str] = field(default_factory=set)

    async def find(self) -> bool:
        """Return whether the run holds any."""
        for position, entry in self.entries.items():
            if found := await self._given(entry):
                self._given_at.add(position)
                self._quotations.update(found)
        if self._given_at:
            self._quotations.update(self._copied())
        self._quotations |= {json.dumps(text, ensure_ascii=False)[1:-1] for text in self._quotations}
        self._quotations.discard("")
        return bool(self._given_at)

    async def changes_result(self) -> bool:
        end = self.entries[RUN_END]
        return isinstance(end, RunEnd) and await self._cleaned(end) != end

    async def apply(self, graph: Graph | None, start: RunStart) -> None:
        """Rewrite the run. It can be repeated: the entries by which quotations are found go last."""
        begun = start.redactions | 1  # odd until all is done
        await self.run.replace(RUN_START, start.model_copy(update={"redactions": begun}))
        if graph:
            await deletion.redact(graph, self.run.execution, self._clean)
        for position in sorted(self.entries, key=self._given_at.__contains__):
            if (
                position != RUN_START
                and (cleaned := await self._cleaned(self.entries[position])) != self.entries[position]
            ):
                await self.run.replace(position, cleaned)
        await self.run.discard_blobs(but=self._blobs | {start.request.blob or "", start.inputs.blob or ""})
        await self.run.replace(RUN_START, start.model_copy(update={"redactions": begun + 1}))

    async def _given(self, entry: Record) -> list[str]:
        if isinstance(entry, StepBegin):
            return [lesson.lesson for lesson in entry.lessons if self.sources.gave(lesson)]
        if not isinstance(entry, ToolCall):
            return []
        if entry.lesson and self.sources.gave(entry.lesson):
            return [entry.lesson.lesson]
        if entry.name != PAST_RUNS or entry.failure:
            return []
        since = self.sources.unknown_since
        return [
            line
            for line in (await self.run.text(entry.output)).split("\n")
            if (quoted := _JSON_STRING.search(line))
            if ids.digest(quoted[0]) in self.sources.shown or (since is not None and entry.ended > since)
        ]

    def _copied(self) -> Iterator[str]:
        """A reply that was dropped for repeating a lesson's values holds them too."""
        for entry in self.entries.values():
            if isinstance(entry, ModelCall) and entry.failure and entry.failure.type == FailureKind.COPIED_FROM_LESSON:
                yield entry.failure.message

    async def _cleaned(self, value: Any) -> Any:
        match value:
            case str():
                return self._clean(value)
            case Text():
                whole = await self.run.text(value)
                text = value if (cleaned := self._clean(whole)) == whole else await self.run.keep(cleaned)
                self._blobs.add(text.blob or "")
                return text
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
                kept = [member for member in value if not (isinstance(member, Lesson) and self.sources.gave(member))]
                return [await self._cleaned(member) for member in kept]
            case dict():
                return {key: await self._cleaned(member) for key, member in value.items()}
        return value

    def _clean(self, text: str) -> str:
        longest_first = sorted(self._quotations, key=len, reverse=True)
        for quotation in longest_first:
            text = text.replace(quotation, ERASED)
        for quotation in longest_first:
            text = _without_cut(text, quotation)
        return text


def _without_cut(text: str, quotation: str) -> str:
    """Replace each start of a quotation that ends in an ellipsis, or with a text that may have been cut."""
    at = -1
    while (at := text.find(quotation[:_SHORTEST_CUT], at + 1)) >= 0:
        end = at + sum(takewhile(bool, map(eq, text[at : at + len(quotation)], quotation)))
        if text[end : end + 1] == "…" or end == len(text) >= _SHORTEST_HEAD:
            text = text[:at] + ERASED + text[end:]
    return text


def _digest(text: str) -> str:
    return ids.digest(json.dumps(text, ensure_ascii=False))
