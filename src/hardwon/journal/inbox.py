"""A run's inbox: the events that it was sent, each kept until one wait takes it.

Events of one name form a queue of numbered entries. A sender claims the next number, and a wait claims the first
event that no other wait has. A retry or a fork has a second queue for each name, with the events of its origin.
A third queue has the events that a function's wait took just as it was cancelled, such as the loser of a race.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from hardwon import limits
from hardwon.core import ids, payloads
from hardwon.core.position import RUN_START, Kind, Position
from hardwon.core.records import Ask, Decision, Handover, RunStart, SentEvent, StepEnd, Taken, Text
from hardwon.errors import UsageError
from hardwon.journal import values, waits
from hardwon.journal.journal import RunJournal
from hardwon.util.text import shorten

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class Item:
    """An event in an inbox, with the claim of the wait that took it."""

    event: SentEvent
    taken: Taken | None


@dataclass
class _Cursor:
    """How many events of a queue are known to be dealt with. It saves a worker from reading them for each wait."""

    passed: int = 0


def check_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= limits.NAME):
        raise UsageError(
            f"{shorten(repr(name), 60)} cannot name an event. Use 1 to {limits.NAME} printable characters."
        )
    return name


async def checked(
    run: RunJournal, name: object, value: Any, by: str, signal: payloads.Signal | None = None
) -> SentEvent:
    """Return the entry for an event. Raises UsageError if the event fits none of the types that are known for it."""
    name, value = run.journal.scrub(check_name(name)), values.as_json(value)
    problems = [await values.misfit(schema, value) for schema in await _known_schemas(run, name)]
    if problems and all(problems):
        raise UsageError(f"The value does not fit the event {name!r}, so it was not sent: {problems[0]}")
    return SentEvent(
        time=signal.seen if signal else time.time(),
        name=name,
        value=await run.keep_value(value),
        by=by,
        signal=signal.id if signal else None,
    )


async def add(run: RunJournal, event: SentEvent) -> Position:
    """Put an event at the end of its queue, marked as not yet signalled."""
    queue = _queue(event.name)
    for number in count(await _length(run, queue)):
        position = Position.inbox(queue, number)
        await waits.expect_signal(run, position)
        if await run.claim(position, event):
            break
    return position


async def find(run: RunJournal, event: SentEvent) -> Position | None:
    """Return where an earlier attempt put the event of the same Temporal signal, if one did."""
    queue = _queue(event.name)
    for number in reversed(range(await _length(run, queue))):
        if (await run.need(position := Position.inbox(queue, number), SentEvent)).signal == event.signal:
            return position
    return None


async def count_returned(run: RunJournal, name: str) -> int:
    """Return how many events of a name have been given back."""
    return await _length(run, _returned_queue(name))


async def give_back(run: RunJournal, event: SentEvent, counted: int) -> None:
    """Offer a cancelled wait's event to the other waits. A repeat with the same `count_returned` adds nothing."""
    for number in count(counted):
        stored = await run.put(Position.inbox(_returned_queue(event.name), number), event)
        if stored.returned_by == event.returned_by:
            return


async def take(run: RunJournal, frame: Position, ask: Ask) -> Decision | None:
    """Take the oldest event that a wait asks for, and record it as the wait's decision. Return None if there is none.

    An event that does not fit the wait's type is passed over, and one that was sent after the timeout is left.
    """
    if decided := await run.get(frame.decision, Decision):
        return decided
    name = str(ask.event)
    for queue in (_returned_queue(name), _queue(name, inherited=True), _queue(name)):
        cursor = await run.cached(f"cursor.{queue}", _new_cursor)
        for number in count(cursor.passed):
            position = Position.inbox(queue, number)
            if (event := await run.get(position, SentEvent)) is None:
                break
            taken = await run.get(position.taken, Taken)
            # A signal that no worker saw until after the timeout may have been sent in time.
            if taken is None and event.time > ask.until and not event.signal:
                return None
            taken = taken or await _claim(run, position, event, frame, ask)
            if taken.frame == frame and not taken.refusal:
                decision = Decision(time=time.time(), wants="event", status="received", by=event.by, value=event.value)
                return await run.put(frame.decision, decision)
            # A wait that crashed between its claim and its decision must find its event again.
            if number == cursor.passed and (taken.refusal or await run.get(Position(taken.frame).decision, Decision)):
                cursor.passed += 1
    return None


async def why_none_came(run: RunJournal, frame: Position, name: str) -> str:
    """Return the reason for the timeout of a wait, which includes the last event that the wait passed over."""
    queue = _queue(name)
    length = await _length(run, queue)
    last = await run.get(Position.inbox(queue, length - 1).taken, Taken) if length else None
    if last and last.frame == frame and last.refusal:
        return f"the last {name!r} did not fit: {last.refusal}"
    return f"no {name!r} came"


async def read(run: RunJournal) -> list[Item]:
    """Return every event that a run has, queue by queue, in the order in which waits take them."""
    items = []
    for position in sorted(position for position in await run.positions() if position.kind is Kind.INBOX):
        items.append(Item(await run.need(position, SentEvent), await run.get(position.taken, Taken)))
    return sorted(items, key=lambda item: (item.event.returned_by is None, item.event.reused_from is None))


async def inherit(origin: RunJournal, target: RunJournal, copy_text: Callable[[Text], Awaitable[Text]]) -> None:
    """Copy a run's events to its retry or fork. An event stays taken only if its wait was copied too."""
    numbers: dict[str, int] = {}
    for item in await read(origin):
        event, taken = item.event, item.taken
        if event.returned_in and not await _has_handover(target, Position(event.returned_in)):
            continue  # the new run decides anew whether the wait is cancelled
        number = numbers[event.name] = numbers.get(event.name, -1) + 1
        position = Position.inbox(_queue(event.name, inherited=True), number)
        copied = {"value": await copy_text(event.value), "reused_from": event.reused_from or origin.execution}
        await target.claim(position, event.model_copy(update=copied))
        if taken and await target.get(Position(taken.frame).decision, Decision):
            await target.claim(position.taken, taken)


async def _has_handover(run: RunJournal, handover: Position) -> bool:
    """Return whether a derived run has taken a handover over: by itself, or with the whole of its function step."""
    return bool(await run.get(handover, Handover) or await run.get(handover.parent.end, StepEnd))


async def _claim(run: RunJournal, position: Position, event: SentEvent, frame: Position, ask: Ask) -> Taken:
    refusal = await values.misfit(ask.value_schema, await run.value(event.value)) or ""
    if refusal:
        log.warning("Step %s of %s passed over an event %r: %s", ask.step, run.execution, event.name, refusal)
    return await run.put(position.taken, Taken(frame=frame, refusal=refusal))


async def _known_schemas(run: RunJournal, name: str) -> list[dict[str, Any] | None]:
    """Return the schema of each open wait for an event or, if none is open, of each step that names the event."""
    if open_waits := [wait.schema for wait in await waits.waiting(run) if wait.event == name]:
        return open_waits
    if (start := await run.get(RUN_START, RunStart)) is None:
        return []
    return [step.output_schema for step in start.all_steps if step.wait == name]


async def _length(run: RunJournal, queue: str) -> int:
    """Return how many events a queue has, by a binary search, as its numbers have no gaps."""

    async def has(length: int) -> bool:
        return await run.get(Position.inbox(queue, length - 1), SentEvent) is not None

    low, high = 0, 1
    while await has(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if await has(middle) else (low, middle)
    return low


def _queue(name: str, *, inherited: bool = False) -> str:
    return ids.digest(name, inherited)


def _returned_queue(name: str) -> str:
    return ids.digest(name, "returned")


async def _new_cursor() -> tuple[_Cursor, int]:
    return _Cursor(), 100
