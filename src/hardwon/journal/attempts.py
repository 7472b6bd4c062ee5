"""Deciding who may make a call, so that two workers never make it at once."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from typing import TypeVar

from hardwon.core.position import Position
from hardwon.core.records import Attempt, AttemptError, Failure, Record
from hardwon.journal.journal import RunJournal

R = TypeVar("R", bound=Record)

_POLL = 0.2
_GRACE = 5.0
"""Seconds that an attempt gets beyond its timeout, to write its result."""


@dataclass
class NextAttempt:
    """No one is making the call. `number` is the attempt that comes next."""

    number: int = 0
    errors: int = 0
    interrupted: Attempt | None = None
    """The last attempt that began and never reported back."""


async def wait_for_result_or_slot(
    run: RunJournal, position: Position, kind: type[R], me: str, *, repeatable: bool
) -> R | NextAttempt:
    """Wait for any attempt under way. Return the call's entry, or the opening for a new attempt.

    The caller holds the position within its own process, so an attempt of `me` is over.
    """
    opening = NextAttempt()
    while True:
        attempt = await run.get(position.attempt(opening.number), Attempt)
        if attempt is None:
            return await run.get(position, kind) or opening
        if entry := await run.get(position, kind):
            return entry
        if await run.get(position.attempt(opening.number).error, AttemptError):
            opening.errors += 1
        elif await _under_way(run, attempt, me, repeatable):
            await asyncio.sleep(_POLL)
            continue
        else:
            opening.interrupted = attempt
        opening.number += 1


async def begin(run: RunJournal, position: Position, opening: NextAttempt, me: str, timeout: float) -> Attempt | None:
    """Take an opening. Return None if another worker was first."""
    attempt = Attempt(time=time.time(), owner=me, timeout=timeout)
    return attempt if await run.claim(position.attempt(opening.number), attempt) else None


async def fail(run: RunJournal, position: Position, opening: NextAttempt, failure: Failure) -> None:
    await run.claim(position.attempt(opening.number).error, AttemptError(time=time.time(), failure=failure))


async def _under_way(run: RunJournal, attempt: Attempt, me: str, repeatable: bool) -> bool:
    if attempt.owner == me or time.time() > attempt.time + attempt.timeout + _GRACE:
        return False
    liveness = await run.journal.store.liveness(attempt.owner)
    return liveness == "alive" or (liveness == "silent" and not repeatable)


async def history(run: RunJournal, position: Position) -> list[tuple[Attempt, AttemptError | None]]:
    """Return a call's attempts, each with the transient error that it met."""
    found: list[tuple[Attempt, AttemptError | None]] = []
    while attempt := await run.get(position.attempt(len(found)), Attempt):
        found.append((attempt, await run.get(position.attempt(len(found)).error, AttemptError)))
    return found
