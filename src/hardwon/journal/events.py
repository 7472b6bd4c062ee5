"""Giving a run's events one order.

Steps write in parallel, on several machines, so the journal has no order of its own. The first reader to see new
entries writes them down as the next page, and every other reader follows that. A run that nobody watches pays nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from hardwon import limits
from hardwon.core.events import RUN_ENDED, Event, EventBuilder, Told
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import EventPage, ModelCall, Partial, Record, RunEnd, RunStart, StepBegin, StepEnd
from hardwon.core.result import Result
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import is_part_of_step, read_many
from hardwon.util.text import iso

_ALSO_TOLD = (Kind.START, Kind.END, Kind.PARTIAL, Kind.ATTEMPT_ERROR)
"""The entries that give events, beside those that form a step."""
_PAGE = 500
_EVENT_FIELDS = {known.name for known in fields(Event)}


@dataclass
class EventReader:
    run: RunJournal
    count: int = 0
    _page: int = 0
    _told: set[str] = field(default_factory=set)
    _narrator: EventBuilder = field(default_factory=EventBuilder)

    async def more(self) -> list[Event]:
        """Return the next events, or none if there is nothing new."""
        while page := await self.run.get(Position.events(self._page), EventPage) or await self._write_pages():
            first, self._page, self.count = self.count + 1, self._page + 1, self.count + len(page.events)
            self._told.update(page.positions)
            for told in page.events:
                self._narrator.hear(told)
            if page.events:
                known = [{key: told[key] for key in told.keys() & _EVENT_FIELDS} for told in page.events]
                return [Event(id=number, **told) for number, told in enumerate(known, first)]
        return []

    async def _write_pages(self) -> EventPage | None:
        new = await self._new_entries()
        if not new or await self.run.get(RUN_START, RunStart, fresh=True) is None:
            return None
        narrator = EventBuilder(dict(self._narrator.shown))
        for number, offset in enumerate(range(0, len(new), _PAGE), self._page):
            some, events = new[offset : offset + _PAGE], []
            for moment, position, entry in some:
                for told in await self._tell(narrator, position, entry):
                    events.append(told | {"time": iso(moment)})
                    narrator.hear(told)
            page = EventPage(positions=[position for _, position, _ in some], events=events)
            if not await self.run.claim(Position.events(number), page):
                break
        return await self.run.need(Position.events(self._page), EventPage)

    async def _new_entries(self) -> list[tuple[float, Position, Record]]:
        if not (seen := await self._untold()):
            return []
        # A listing can hold an entry and miss one that was written just before it. A second one has that too.
        entries, found = await read_many(self.run, await self._untold()), []
        for position, entry in entries.items():
            frame = position.frame
            begin = await self.run.get(frame.begin, StepBegin) if frame else None
            if begin or not frame:
                moment: float = getattr(entry, "ended", None) or getattr(entry, "time", 0)
                found.append((max(moment, begin.time if begin else 0), position, entry))
        newest = max((moment for moment, position, _ in found if position in seen), default=0)
        over = RUN_END in seen
        found = [item for item in found if over or (item[0] <= newest and item[1] != RUN_END)]
        return sorted(found, key=lambda item: _order(*item))

    async def _untold(self) -> list[Position]:
        return [at for at in await self.run.positions() - self._told if is_part_of_step(at) or at.kind in _ALSO_TOLD]

    async def _tell(self, narrator: EventBuilder, position: Position, entry: Record) -> list[Told]:
        if isinstance(entry, RunStart):
            return [{"type": "run_started", "data": {"id": entry.execution, "chain": entry.chain.name}}]
        if isinstance(entry, RunEnd):
            inline = entry.answer and entry.answer.size <= limits.INLINE_ANSWER
            answer = await self.run.text(entry.answer) if entry.answer and inline else None
            return [{"type": RUN_ENDED, "data": Result.of(await self.run.start(), entry, answer).to_dict()}]
        late = isinstance(entry, Partial) and position.subject in self._told
        if late or (getattr(entry, "reused_from", None) and not isinstance(entry, StepBegin | StepEnd)):
            return []
        frame = position.frame
        begin = await self.run.need(frame.begin, StepBegin)
        answer = await self.run.text(entry.answer) if isinstance(entry, ModelCall) and entry.answer else None
        about = {"step": begin.label, "position": frame}
        return [told | about for told in narrator.tell(frame, begin, position, entry, answer)]


def _order(moment: float, position: Position, entry: Record) -> tuple[object, ...]:
    """By time. Machines' clocks differ a little, so the two ends of the run are put in their places."""
    rank = -1 if isinstance(entry, RunStart) else isinstance(entry, RunEnd)
    return rank, moment, not isinstance(entry, StepBegin), position.order
