"""Stands in for the people and the systems that a run waits for, so that a test never waits for them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from hardwon.client.handle import RunHandle
from hardwon.journal import inbox
from hardwon.journal.waits import Wait
from hardwon.runner.foreground import WaitHandler
from hardwon.temporal.answers import AlreadyDecided, NotWaiting, Reply

Approve = bool | Callable[[Wait], bool | Mapping[str, Any]]
"""Whether to approve each request. A function may instead return the corrected arguments."""
Answers = Sequence[Any] | Callable[[Wait], Any]
"""The answers to a run's questions in order, or a function that gives each. None declines a question."""
Events = Mapping[str, Any] | Sequence[tuple[str, Any]]
"""The events that a run is sent as it begins, by name or as pairs of a name and a value."""

_POLL = 0.05
_BY = "test"


@contextmanager
def answering(approve: Approve, answers: Answers, events: Events) -> Iterator[WaitHandler]:
    """Yield a function that ends each wait of a run. A wait that has no answer or event left times out at once.

    If a test's function raises an error or gives a value that does not fit, the error is raised when the run has ended.
    """
    faults: list[BaseException] = []

    async def end(handle: RunHandle, wait: Wait, unused: list[Any]) -> None:
        if wait.kind == "approval":
            verdict = approve(wait) if callable(approve) else approve
            if isinstance(verdict, Mapping):
                await handle.approve(wait.call, arguments=verdict, by=_BY)
            else:
                await (handle.approve if verdict else handle.reject)(wait.call, by=_BY)
        elif wait.kind == "question" and (callable(answers) or unused):
            answer = answers(wait) if callable(answers) else unused.pop(0)
            await (handle.reject(wait.call, by=_BY) if answer is None else handle.answer(answer, wait.call, by=_BY))
        elif not await _may_get_event(handle, wait):
            await _time_out(handle, wait)

    async def attend(handle: RunHandle) -> None:
        unused = [] if callable(answers) else [answers] if isinstance(answers, str) else list(answers)
        for name, value in events.items() if isinstance(events, Mapping) else events:
            with _noting(faults):
                await handle.send(name, value, by=_BY)
        while True:
            for wait in await handle.waits():
                earlier = len(faults)
                with _noting(faults):
                    await end(handle, wait, unused)
                if len(faults) > earlier:
                    await _time_out(handle, wait)
            await asyncio.sleep(_POLL)

    yield attend
    if faults:
        raise faults[0]


@contextmanager
def _noting(faults: list[BaseException]) -> Iterator[None]:
    """Keep an error for later. A wait that has just ended by itself is no error."""
    try:
        yield
    except (AlreadyDecided, NotWaiting):
        pass
    except asyncio.CancelledError:
        raise
    except BaseException as fault:  # pytest's own failures are not Exceptions
        faults.append(fault)


async def _may_get_event(handle: RunHandle, wait: Wait) -> bool:
    """Return whether the run's inbox has an event that a wait can still take, or is taking."""
    return any(
        item.taken is None or (item.taken.frame == wait.call and not item.taken.refusal)
        for item in await inbox.read(handle._recipient.run)
        if item.event.name == wait.event
    )


async def _time_out(handle: RunHandle, wait: Wait) -> None:
    with suppress(AlreadyDecided, NotWaiting):
        await handle._recipient.reply(Reply("timed out", by=_BY, reason="the test gave it nothing"), wait.call)
