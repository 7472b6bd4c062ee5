"""The attempt protocol, which keeps two workers from making the same call at once.

Before it makes a call, a worker writes an `Attempt` at the call's next free attempt position, and only one worker can
write there. Other workers wait until the call has a result, the attempt records an error, or its worker is gone.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from typing import TypeVar

from hardwon.core.position import Position
from hardwon.core.records import Attempt, AttemptError, ContextWindow, Failure, Record
from hardwon.journal.journal import RunJournal

R = TypeVar("R", bound=Record)

_POLL = 0.2
_GRACE = 5.0
"""Seconds that an attempt gets beyond its timeout, to write its result."""


@dataclass
class NextAttempt:
    """A free slot: the call has no result and no worker is making it. `number` is the next attempt's number."""

    number: int = 0
    errors: int = 0
    """How many earlier attempts met a transient error."""
    interrupted: Attempt | None = None
    """The latest attempt that began and recorded neither a result nor an error."""


async def wait_for_result_or_slot(
    run: RunJournal, position: Position, kind: type[R], owner: str, *, repeatable: bool
) -> R | NextAttempt:
    """Wait until no attempt is under way. Return the call's entry if it has one, and otherwise the free slot.

    `owner` is the calling worker. A worker runs one task for each position, so any earlier attempt of its own is over.
    """
    slot = NextAttempt()
    while True:
        # Either read may come first. A free slot is returned only if every earlier attempt was over before both.
        attempt, entry = await asyncio.gather(run.get(position.attempt(slot.number), Attempt), run.get(position, kind))
        if entry:
            return entry
        if attempt is None:
            return slot
        if await run.get(position.attempt(slot.number).error, AttemptError):
            slot.errors += 1
        elif await _is_under_way(run, attempt, owner, repeatable):
            await asyncio.sleep(_POLL)
            continue
        else:
            slot.interrupted = attempt
        slot.number += 1


async def begin(
    run: RunJournal,
    position: Position,
    slot: NextAttempt,
    owner: str,
    timeout: float,
    workflow: str | None = None,
    view: ContextWindow | None = None,
) -> Attempt | None:
    """Claim a free slot. Return None if another worker claimed it first."""
    attempt = Attempt(time=time.time(), owner=owner, timeout=timeout, workflow=workflow, view=view)
    return attempt if await run.claim(position.attempt(slot.number), attempt) else None


async def fail(run: RunJournal, position: Position, slot: NextAttempt, failure: Failure) -> None:
    """Record that the attempt in a slot met a transient error, which lets the next attempt begin."""
    await run.claim(position.attempt(slot.number).error, AttemptError(time=time.time(), failure=failure))


async def _is_under_way(run: RunJournal, attempt: Attempt, owner: str, repeatable: bool) -> bool:
    """Return whether another worker may still be making an attempt.

    A silent worker may only be frozen. A call that is not safe to repeat is therefore left to it until the timeout.
    """
    if attempt.owner == owner or time.time() > attempt.time + attempt.timeout + _GRACE:
        return False
    liveness = await run.journal.store.liveness(attempt.owner)
    return liveness == "alive" or (liveness == "silent" and not repeatable)


async def history(run: RunJournal, position: Position) -> list[tuple[Attempt, AttemptError | None]]:
    """Return a call's attempts, each with the transient error that it met."""
    found: list[tuple[Attempt, AttemptError | None]] = []
    while attempt := await run.get(position.attempt(len(found)), Attempt):
        found.append((attempt, await run.get(position.attempt(len(found)).error, AttemptError)))
    return found
