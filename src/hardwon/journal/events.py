"""Reads a run's events, in an order that is the same for every reader.

Steps write in parallel, on several machines, so the journal has no order of its own. The first reader to see new
entries stores their events as the next page, and every other reader reads that page. No pages are written for a run
whose events nobody reads.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from hardwon import limits
from hardwon.core.events import RUN_ENDED, Event, EventBuilder, EventFields
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import EventPage, ModelCall, Partial, Record, RunEnd, RunStart, StepBegin, StepEnd
from hardwon.core.result import Result
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import is_part_of_step, read_many
from hardwon.util.text import iso

_OTHER_KINDS = (Kind.START, Kind.END, Kind.PARTIAL, Kind.ATTEMPT_ERROR)
"""The kinds of entry that produce events, besides the kinds that form a step."""
_PAGE = 500
_EVENT_FIELDS = {known.name for known in fields(Event)}


@dataclass
class EventReader:
    """Reads one run's events page by page. `count` is the number of events read so far."""

    run: RunJournal
    count: int = 0
    _page: int = 0
    _paged: set[str] = field(default_factory=set)
    _builder: EventBuilder = field(default_factory=EventBuilder)

    async def more(self) -> list[Event]:
        """Return the next events, or none if there is nothing new."""
        while page := await self.run.get(Position.events(self._page), EventPage) or await self._write_pages():
            first = self.count + 1
            self._page += 1
            self.count += len(page.events)
            self._paged.update(page.positions)
            for event in page.events:
                self._builder.apply(event)
            if page.events:
                known = [{key: event[key] for key in event.keys() & _EVENT_FIELDS} for event in page.events]
                return [Event(id=number, **event) for number, event in enumerate(known, first)]
        return []

    async def _write_pages(self) -> EventPage | None:
        """Store the events of new entries as pages. Return the next page, which another reader may have won."""
        new = await self._new_entries()
        if not new or await self.run.get(RUN_START, RunStart, fresh=True) is None:
            return None
        builder = EventBuilder(dict(self._builder.shown))
        for number, offset in enumerate(range(0, len(new), _PAGE), self._page):
            batch, events = new[offset : offset + _PAGE], []
            for moment, position, entry in batch:
                for event in await self._events_of(builder, position, entry):
                    events.append(event | {"time": iso(moment)})
                    builder.apply(event)
            page = EventPage(positions=[position for _, position, _ in batch], events=events)
            if not await self.run.claim(Position.events(number), page):
                break
        return await self.run.need(Position.events(self._page), EventPage)

    async def _new_entries(self) -> list[tuple[float, Position, Record]]:
        """Return the entries that are on no page yet, each with its time, in the order of their events."""
        if not (seen := await self._unpaged()):
            return []
        # A listing can include an entry and miss one that was written just before it. A second listing has both.
        entries, found = await read_many(self.run, await self._unpaged()), []
        for position, entry in entries.items():
            frame = position.frame
            begin = await self.run.get(frame.begin, StepBegin) if frame else None
            if begin or not frame:
                moment: float = getattr(entry, "ended", None) or getattr(entry, "time", 0)
                found.append((max(moment, begin.time if begin else 0), position, entry))
        newest = max((moment for moment, position, _ in found if position in seen), default=0)
        has_ended = RUN_END in seen
        found = [item for item in found if has_ended or (item[0] <= newest and item[1] != RUN_END)]
        return sorted(found, key=lambda item: _order(*item))

    async def _unpaged(self) -> list[Position]:
        return [at for at in await self.run.positions() - self._paged if is_part_of_step(at) or at.kind in _OTHER_KINDS]

    async def _events_of(self, builder: EventBuilder, position: Position, entry: Record) -> list[EventFields]:
        if isinstance(entry, RunStart):
            return [{"type": "run_started", "data": {"id": entry.execution, "chain": entry.chain.name}}]
        if isinstance(entry, RunEnd):
            inline = entry.answer and entry.answer.size <= limits.INLINE_ANSWER
            answer = await self.run.text(entry.answer) if entry.answer and inline else None
            return [{"type": RUN_ENDED, "data": Result.of(await self.run.start(), entry, answer).to_dict()}]
        if isinstance(entry, Partial) and position.subject in self._paged:
            return []  # the call's whole answer has been sent already
        if getattr(entry, "reused_from", None) and not isinstance(entry, StepBegin | StepEnd):
            return []
        begin = await self.run.need(position.frame.begin, StepBegin)
        answer = await self.run.text(entry.answer) if isinstance(entry, ModelCall) and entry.answer else None
        step = {"step": begin.label, "position": position.frame}
        return [event | step for event in builder.build(begin, position, entry, answer)]


def _order(moment: float, position: Position, entry: Record) -> tuple[object, ...]:
    """Return a key that sorts entries by time, with the run's start first and its end last, as clocks can differ."""
    is_start, is_end = isinstance(entry, RunStart), isinstance(entry, RunEnd)
    return not is_start, is_end, moment, not isinstance(entry, StepBegin), position.order
