"""A project's journal: typed, scrubbed, cached entries on top of a store.

store.json                               the store's id and format
<project>/runs/<execution>/<position>    entries, as JSON; `blob.<hash>` holds long text
<project>/open/<execution>               runs that housekeeping has yet to see ended
<project>/ids/<digest>                   the run that has a workflow id, which Temporal forgets sooner
<project>/uploads/<execution>            inputs too large for Temporal, until their run starts
<project>/heirs/<execution>/<heir>       the runs that hold copies of one that cleanup has deleted
<project>/erasing/<id>                   what a `forget` has set out to erase, until all of it is gone
<project>/erased/<execution>             a tombstone: when a run was forgotten. It stops late writes
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

from cachetools import TTLCache
from pydantic import BaseModel, TypeAdapter, ValidationError

from hardwon import limits
from hardwon.core import ids, nesting
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import FORMAT, Entry, Record, RunStart, Text
from hardwon.errors import HardwonError, UsageError
from hardwon.journal.cache import Cache
from hardwon.journal.encoding import JournalDamaged as JournalDamaged, decode, encode
from hardwon.journal.stores.base import Store, StoreUnavailable
from hardwon.util.secrets import Scrubber
from hardwon.util.text import map_strings

R = TypeVar("R", bound=Record)
T = TypeVar("T")
Listener = Callable[[str, Position, Record], None]
"""Told the execution, the position and the entry after each write."""

_BLOB = "blob."
_TOO_DEEP = f"A value is nested too deep to be stored. Keep it within {nesting.DEEPEST} levels, or give it as text."

log = logging.getLogger("hardwon")


class RunErased(HardwonError):
    """A write came after its run was forgotten."""


class _StoreMarker(BaseModel, defer_build=True):
    format: int
    id: str


class Journal:
    def __init__(self, store: Store, project: str, scrub: Scrubber) -> None:
        self.store = store
        self.project = project
        self.scrub = scrub
        self.listeners: list[Listener] = []
        self.patient = False
        """A worker's journal keeps trying a write, as giving up would lose a call that was paid for."""
        self._identity: str | None = None
        self._cache = Cache()
        self._redactions: dict[str, int] = {}
        """By prefix, for the runs that `forget` has rewritten. It is part of their keys in the cache."""
        self._not_erased: TTLCache[str, bool] = TTLCache(10_000, ttl=1)

    async def identity(self) -> str:
        """Return what tells this store and project from any other. A new store is set up here."""
        if self._identity is None:
            if (data := await self.store.read("store.json")) is None:
                await self.store.create("store.json", json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode())
                return await self.identity()
            try:
                marker = _StoreMarker.model_validate_json(data)
            except ValidationError:
                raise JournalDamaged(
                    f"store.json in the journal at {self.store.location} is damaged. Restore it from a backup, or "
                    "delete it: ended runs stay readable, but unfinished ones cannot go on."
                ) from None
            self._check_format(marker.format)
            self._identity = f"{marker.id[:12]}/{self.project}"
        return self._identity

    def run(self, execution: str) -> RunJournal:
        return RunJournal(self, self._key("runs", execution), execution)

    async def executions(self) -> list[str]:
        """Return every run's id, newest first."""
        return sorted(await self._listed("runs"), key=ids.started_ms, reverse=True)

    async def open_executions(self) -> list[str]:
        return await self._listed("open")

    async def mark_open(self, execution: str) -> None:
        await self._create(self._key("open", execution), b"")

    async def mark_reconciled(self, execution: str) -> None:
        await self.store.delete(self._key("open", execution))

    async def note_id(self, start: RunStart) -> None:
        """A retry takes the id over, as it will be pruned later than the run that it stands for."""
        if start.workflow_id != start.execution:
            if start.derivation == "retry":
                await self._release_id(start.workflow_id, start.derived_from or "")
            await self._create(self._id_key(start.workflow_id), start.execution.encode())

    async def run_with_id(self, workflow_id: str) -> RunStart | None:
        if (data := await self.store.read(key := self._id_key(self.scrub(workflow_id)))) is None:
            return None
        if not ids.is_execution_id(execution := data.decode(errors="replace")):
            raise JournalDamaged(
                f"{key} in the journal at {self.store.location} is damaged, so the run with the id {workflow_id!r} "
                "is not known. Restore it from a backup, or delete it to let that id start a new run."
            )
        return await self.run(execution).get(RUN_START, RunStart, fresh=True)

    async def upload(self, execution: str, data: bytes) -> None:
        await self.identity()
        await self._create(self._key("uploads", execution), data)

    async def uploaded(self, execution: str) -> bytes | None:
        return await self.store.read(self._key("uploads", execution))

    async def uploads(self) -> list[str]:
        return await self._listed("uploads")

    async def discard_upload(self, execution: str) -> None:
        await self.store.delete(self._key("uploads", execution))

    async def erase(self, execution: str) -> None:
        run = self.run(execution)
        try:
            if (start := await run.get(RUN_START, RunStart)) and start.workflow_id != execution:
                await self._release_id(start.workflow_id, execution)
        except JournalDamaged:
            for name in await self.store.names(f"{self.project}/ids"):
                if await self.store.read(key := f"{self.project}/ids/{name}") == execution.encode():
                    await self.store.delete(key)
        # Without its start the rest is not a run, so an erasure that is cut short shows no half record.
        await self.store.delete(f"{run._prefix}/{RUN_START}")
        self._cache.drop(run._cache_key(RUN_START))
        await self.store.delete_under(run._prefix)

    async def mark_erased(self, execution: str) -> None:
        await self._create(self._key("erased", execution), b"%d" % time.time())

    async def is_erased(self, execution: str) -> bool:
        return await self.store.read(self._key("erased", execution)) is not None

    async def tombstones(self) -> dict[str, int]:
        """Return when each forgotten run was erased. A tombstone that is damaged counts from the run's start."""
        found = {}
        for execution in await self._listed("erased"):
            data = await self.store.read(self._key("erased", execution))
            found[execution] = int(data) if data and data.isdigit() else ids.started_ms(execution) // 1000
        return found

    async def remove_tombstone(self, execution: str) -> None:
        await self.store.delete(self._key("erased", execution))

    async def note_heirs(self, execution: str) -> None:
        """Keep the ids of the runs that hold copies of one, so that `forget` finds them once it is deleted."""
        for heir in await self.run(execution).derived_runs():
            await self._create(f"{self._key('heirs', execution)}/{heir}", b"")

    async def noted_heirs(self) -> dict[str, list[str]]:
        return {run: await self._listed(f"heirs/{run}") for run in await self._listed("heirs")}

    async def discard_heirs(self, execution: str) -> None:
        await self.store.delete_under(self._key("heirs", execution))

    def _key(self, area: str, execution: str) -> str:
        if not ids.is_execution_id(execution):
            raise UsageError(f"{execution[:80]!r} is not an execution id. `hardwon list` shows them.")
        return f"{self.project}/{area}/{execution}"

    def _id_key(self, workflow_id: str) -> str:
        return f"{self.project}/ids/{ids.digest(workflow_id)}"

    async def _release_id(self, workflow_id: str, execution: str) -> None:
        holder = await self.store.read(key := self._id_key(workflow_id))
        if holder == execution.encode() or not (holder is None or ids.is_execution_id(holder.decode(errors="replace"))):
            await self.store.delete(key)

    async def _listed(self, area: str) -> list[str]:
        return [name for name in await self.store.names(f"{self.project}/{area}") if ids.is_execution_id(name)]

    async def _create(self, key: str, data: bytes) -> bool:
        return await self._patiently(lambda: self.store.create(key, data))

    async def _patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await work()
            except StoreUnavailable as error:
                if not self.patient:
                    raise
                log.warning("%s Trying again.", error)
                await asyncio.sleep(2)

    def _check_format(self, found: int) -> None:
        if found > FORMAT:
            raise UsageError(
                f"The journal at {self.store.location} has format {found}, and this hardwon reads up to "
                f"{FORMAT}. Upgrade hardwon."
            )


class RunJournal:
    """The entries of one execution."""

    def __init__(self, journal: Journal, prefix: str, execution: str) -> None:
        self.journal = journal
        self.execution = execution
        self._prefix = prefix

    async def get(self, position: str, kind: type[R], *, fresh: bool = False) -> R | None:
        """Return the entry at a position. `fresh` asks the store, to learn whether it has been erased or redacted."""
        key = self._cache_key(position)
        if fresh or (entry := self.journal._cache.get(key)) is None:
            if (data := await self.stored(position)) is None:
                return None
            entry = decode(self.execution, position, data, _parse_entry)
            if isinstance(entry, RunStart):
                self.journal._check_format(entry.format)
                if entry.redactions:
                    self.journal._redactions[self._prefix] = entry.redactions
            self.journal._cache.put(key, entry, len(data))
        if not isinstance(entry, kind):
            problem = f"its entry {position!r} is a {type(entry).__name__} where a {kind.__name__} belongs"
            raise JournalDamaged.of(self.execution, problem)
        return entry

    async def need(self, position: str, kind: type[R]) -> R:
        if (entry := await self.get(position, kind)) is None:
            raise JournalDamaged.of(self.execution, f"it lacks its entry {position!r}")
        return entry

    async def stored(self, position: str) -> bytes | None:
        """Return an entry's bytes, unverified."""
        return await self.journal.store.read(f"{self._prefix}/{position}")

    async def start(self) -> RunStart:
        return await self.need(RUN_START, RunStart)

    async def claim(self, position: str, entry: Record) -> bool:
        """Create an entry. Return False if the position was taken."""
        data, stored = self._encode(position, entry)
        # A write that reported an error may have landed all the same.
        if not await self._create(position, data) and await self.stored(position) != data:
            return False
        self.journal._cache.put(self._cache_key(position), stored, len(data))
        if position == RUN_END:
            self.journal._cache.drop_large(self._prefix)
        if isinstance(position, Position):
            for listener in self.journal.listeners:
                listener(self.execution, position, stored)
        return True

    async def put(self, position: str, entry: R) -> R:
        """Create an entry, and return the one that holds the position: the first writer wins."""
        await self.claim(position, entry)
        return await self.need(position, type(entry))

    async def replace(self, position: str, entry: Record) -> None:
        """Overwrite an entry of a run that has ended. Only redaction does."""
        await self.journal.store.replace(f"{self._prefix}/{position}", self._encode(position, entry)[0])
        self.journal._cache.drop(self._cache_key(position))

    async def discard_blobs(self, but: set[str]) -> None:
        for name in await self.journal.store.names(self._prefix):
            if name.startswith(_BLOB) and name.removeprefix(_BLOB) not in but:
                await self.journal.store.delete(f"{self._prefix}/{name}")

    async def names(self) -> list[str]:
        return [name for name in await self.journal.store.names(self._prefix) if not name.startswith(_BLOB)]

    async def positions(self) -> set[Position]:
        """Return the positions that have an entry, leaving out any that only a later release knows."""
        return {position for name in await self.names() if (position := Position.parse(name))}

    async def derived_runs(self) -> list[str]:
        """Return the runs that hold a copy of this one."""
        named = (position.name for position in await self.positions() if position.kind is Kind.DERIVED)
        return sorted(filter(ids.is_execution_id, named))

    async def keep(self, text: str) -> Text:
        """Store text of any length."""
        return await self._keep(self.journal.scrub(text))

    async def keep_value(self, value: Any) -> Text:
        try:
            text = json.dumps(map_strings(value, self.journal.scrub), ensure_ascii=False)
        except RecursionError:
            raise UsageError(_TOO_DEEP) from None
        return await self._keep(text)

    async def text(self, text: Text) -> str:
        if text.blob is None:
            return text.head

        async def read() -> tuple[str, int]:
            return await self._read_blob(text), text.size

        return await self.cached(f"{_BLOB}{text.blob}", read)

    async def value(self, text: Text) -> Any:
        """Return what a text holds as JSON. It is shared, as every item of a fan-out reads the same list."""
        if text.blob is None:
            return self._parse(text.head)

        async def read() -> tuple[Any, int]:
            return self._parse(await self._read_blob(text)), text.size

        return await self.cached(f"value.{text.blob}", read)

    async def cached(self, name: str, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Keep something that is made from entries among them in the cache. `make` returns it and its size."""
        return await self.journal._cache.get_or_make(self._cache_key(name), make)

    def _cache_key(self, name: str) -> str:
        return f"{self._prefix}/{name}#{self.journal._redactions.get(self._prefix, 0)}"

    def _encode(self, position: str, entry: Record) -> tuple[bytes, Record]:
        """Return an entry's bytes and what a reader gets from them. One that could not be read is refused."""
        try:
            data = encode(position, map_strings(entry.stored(), self.journal.scrub))
            return data, type(entry).model_validate_json(data)
        except (ValueError, RecursionError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else type(error).__name__
            raise UsageError(
                f"The entry {position!r} of {self.execution} was not written, as it could not be read back "
                f"({reason}). Keep lists and objects within {nesting.DEEPEST} levels."
            ) from None

    async def _create(self, name: str, data: bytes) -> bool:
        """Write, unless the run was forgotten.

        `forget` writes the tombstone and then deletes. So either it deletes this write, or the check after the write
        finds the tombstone. The check before it keeps a worker that wakes from writing the text at all.
        """
        if self.execution not in self.journal._not_erased:
            await self._refuse_if_erased()
        created = await self.journal._create(f"{self._prefix}/{name}", data)
        await self._refuse_if_erased()
        return created

    async def _refuse_if_erased(self) -> None:
        journal = self.journal
        if self._prefix != f"{journal.project}/runs/{self.execution}":
            return
        if await journal._patiently(lambda: journal.is_erased(self.execution)):
            await journal.erase(self.execution)
            raise RunErased(f"{self.execution} has been erased. Start a new run.")
        journal._not_erased[self.execution] = True

    async def _keep(self, text: str) -> Text:
        if len(text) <= limits.HEAD:
            return Text(head=text, size=len(text))
        data = text.encode()
        blob = _blob_name(data)
        await self._create(f"{_BLOB}{blob}", data)
        return Text(head=text[: limits.HEAD], size=len(text), blob=blob)

    async def _read_blob(self, text: Text) -> str:
        name = f"{_BLOB}{text.blob}"
        if (data := await self.stored(name)) is None:
            raise JournalDamaged.of(self.execution, f"it lacks its text {name!r}")
        if _blob_name(data) != text.blob or len(whole := data.decode()) != text.size:
            raise JournalDamaged.of(self.execution, f"its text {name!r} was cut or changed")
        return whole

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise JournalDamaged.of(self.execution, "a value that was stored as JSON cannot be read") from None


def _blob_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _entries() -> TypeAdapter[Record]:
    return TypeAdapter(Entry)


def _parse_entry(data: bytes) -> Record:
    return _entries().validate_json(data, extra="ignore")  # a newer hardwon may have added fields
