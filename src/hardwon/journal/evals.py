"""Stores the records of a project's evals and batches. Like a run's entries, each is written once.

<project>/evals/<eval>/plan, end     what the eval compares, and how it ended
<project>/evals/<eval>/trial.<n>     a finished trial's run and score
<project>/evals/<eval>/revised.<n>   the trial again, after a changed scorer has scored it or a batch has retried it
<project>/evals/<eval>/open/<id>     the workflow id of a run that may be under way
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TypeVar

from hardwon.core import evals, ids
from hardwon.core.evals import EvalEnd, EvalPlan, Trial
from hardwon.core.records import Record
from hardwon.journal.encoding import JournalDamaged, decode, encode
from hardwon.journal.journal import Journal
from hardwon.util.concurrency import gather_in_batches

R = TypeVar("R", bound=Record)

_TRIAL = "trial."
_REVISED = "revised."
_AT_ONCE = 64
_KEEP_UNFINISHED_FOR = 30 * 86400
"""Seconds to keep an eval that has not ended, however short the retention, because it can still be resumed."""

log = logging.getLogger("hardwon")


class EvalJournal:
    """Reads and writes the records of one eval."""

    def __init__(self, journal: Journal, id: str) -> None:
        assert evals.is_id(id)
        self.id = id
        self._journal = journal
        self._prefix = f"{journal.project}/evals/{id}"

    async def plan(self) -> EvalPlan | None:
        return await self._read("plan", EvalPlan)

    async def ending(self) -> EvalEnd | None:
        return await self._read("end", EvalEnd)

    async def finished(self) -> set[int]:
        """Return the numbers of the trials that have finished."""
        names = await self._journal.store.names(self._prefix)
        return {int(name.removeprefix(_TRIAL)) for name in names if name.startswith(_TRIAL)}

    async def trials(self, numbers: Iterable[int]) -> dict[int, Trial]:
        """Return the finished trials among `numbers`, each with its latest score."""
        wanted = sorted(numbers)
        found = await gather_in_batches(self._trial, wanted, _AT_ONCE)
        return {number: trial for number, trial in zip(wanted, found, strict=True) if trial}

    async def begin(self, plan: EvalPlan) -> None:
        await self._journal.identity()
        await self._write("plan", plan)

    async def record(self, number: int, trial: Trial) -> None:
        await self._write(f"{_TRIAL}{number}", trial)

    async def revise(self, number: int, trial: Trial) -> None:
        """Store a trial's new score. Its first entry is kept, so the trial stays finished if this is interrupted."""
        await self._journal.store.delete(f"{self._prefix}/{_REVISED}{number}")
        await self._write(f"{_REVISED}{number}", trial)

    async def mark_open(self, workflow_id: str) -> None:
        await self._journal.store.create(f"{self._prefix}/open/{workflow_id}", b"")

    async def mark_closed(self, workflow_id: str) -> None:
        await self._journal.store.delete(f"{self._prefix}/open/{workflow_id}")

    async def open_runs(self) -> list[str]:
        """Return the workflow ids of the runs that were started and have not been seen to end."""
        return await self._journal.store.names(f"{self._prefix}/open")

    async def end(self, ending: EvalEnd) -> None:
        await self._write("end", ending)

    async def erase(self) -> None:
        await self._journal.store.delete(f"{self._prefix}/plan")
        await self._journal.store.delete_under(self._prefix)

    async def _trial(self, number: int) -> Trial | None:
        first = await self._read(f"{_TRIAL}{number}", Trial)
        if first is None:
            return None
        return await self._read(f"{_REVISED}{number}", Trial) or first

    async def _read(self, name: str, kind: type[R]) -> R | None:
        data = await self._journal.store.read(f"{self._prefix}/{name}")
        return None if data is None else decode(self.id, name, data, kind.model_validate_json)

    async def _write(self, name: str, entry: Record) -> None:
        await self._journal.store.create(f"{self._prefix}/{name}", encode(name, entry.stored()))


async def listed(journal: Journal, kind: evals.Kind = "eval") -> list[EvalJournal]:
    """Return the project's evals or batches, newest first. One with a damaged plan or end is logged and left out."""
    readable = []
    for record in await _all(journal):
        if evals.kind_of(record.id) != kind:
            continue
        try:
            await record.plan()
            await record.ending()
        except JournalDamaged as error:
            log.warning("%s", error)
        else:
            readable.append(record)
    return readable


async def prune(journal: Journal, before: float, now: float) -> None:
    """Delete the evals that ended before a time, and old ones that never ended."""
    for record in await _all(journal):
        if (began := ids.started_ms(record.id) / 1000) >= before:
            continue
        try:
            ending = await record.ending()
        except JournalDamaged:
            ending = None
        is_expired = ending.time < before if ending else began < now - _KEEP_UNFINISHED_FOR
        if is_expired:
            await record.erase()


async def _all(journal: Journal) -> list[EvalJournal]:
    names = filter(evals.is_id, await journal.store.names(f"{journal.project}/evals"))
    return [EvalJournal(journal, name) for name in sorted(names, key=ids.started_ms, reverse=True)]
