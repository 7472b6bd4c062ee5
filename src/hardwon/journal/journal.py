"""A project's journal: typed, scrubbed, cached entries on top of a store.

store.json                               the store's id and format
<project>/runs/<execution>/<position>    entries, as JSON; `blob.<hash>` holds long text
<project>/open/<execution>               runs that housekeeping has yet to see ended
<project>/ids/<digest>                   the run that has a workflow id, which Temporal forgets sooner
<project>/uploads/<execution>            inputs too large for Temporal, until their run starts
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from cachetools import LRUCache
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from hardwon.core import ids, limits
from hardwon.core.errors import HardwonError, UsageError
from hardwon.core.records import FORMAT, Entry, Record, RunStart, Text
from hardwon.core.secrets import Scrubber
from hardwon.core.text import map_strings
from hardwon.journal.store import Store, StoreUnavailable

R = TypeVar("R", bound=Record)
T = TypeVar("T")
Listener = Callable[[str, str, Record], None]
"""Told the execution, the position and the entry after each write."""

_CACHE_BYTES = 64 * 1024 * 1024
_OBJECT_OVERHEAD = 3000
"""About what an entry's Python objects take beyond its JSON."""

log = logging.getLogger("hardwon")


class JournalDamaged(HardwonError):
    """An entry that must be there is missing or unreadable."""


class Journal:
    def __init__(self, store: Store, project: str, scrub: Scrubber) -> None:
        self.store = store
        self.project = project
        self.scrub = scrub
        self.listeners: list[Listener] = []
        self.patient = False
        """A worker's journal keeps trying a write, as giving up would lose a call that was paid for."""
        self._identity: str | None = None
        self._cache: LRUCache[str, tuple[Any, int]] = LRUCache(_CACHE_BYTES, getsizeof=lambda item: item[1])

    async def identity(self) -> str:
        """Return what tells this store and project from any other. A new store is set up here."""
        if self._identity is None:
            if (data := await self.store.read("store.json")) is None:
                await self.store.create("store.json", json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode())
                return await self.identity()
            marker = json.loads(data)
            self._check_format(marker["format"])
            self._identity = f"{marker['id'][:12]}/{self.project}"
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

    async def mark_settled(self, execution: str) -> None:
        await self.store.delete(self._key("open", execution))

    async def note_id(self, start: RunStart) -> None:
        """A retry takes the id over, as it will be pruned later than the run that it stands for."""
        if start.workflow_id != start.execution:
            if start.derivation == "retry":
                await self._release_id(start.workflow_id, start.derived_from or "")
            await self._create(self._id_key(start.workflow_id), start.execution.encode())

    async def run_with_id(self, workflow_id: str) -> RunStart | None:
        execution = await self.store.read(self._id_key(self.scrub(workflow_id)))
        return await self.run(execution.decode()).get(ids.RUN_START, RunStart, fresh=True) if execution else None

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
        prefix = self._key("runs", execution)
        with suppress(JournalDamaged):
            if (start := await self.run(execution).get(ids.RUN_START, RunStart)) and start.workflow_id != execution:
                await self._release_id(start.workflow_id, execution)
        # Without its start the rest is not a run, so an erasure that is cut short shows no half record.
        await self.store.delete(f"{prefix}/{ids.RUN_START}")
        self._cache.pop(f"{prefix}/{ids.RUN_START}", None)
        await self.store.delete_under(prefix)

    def _key(self, area: str, execution: str) -> str:
        if not ids.is_execution_id(execution):
            raise UsageError(f"{execution[:80]!r} is not an execution id. `hardwon list` shows them.")
        return f"{self.project}/{area}/{execution}"

    def _id_key(self, workflow_id: str) -> str:
        return f"{self.project}/ids/{ids.digest(workflow_id)}"

    async def _release_id(self, workflow_id: str, execution: str) -> None:
        if await self.store.read(key := self._id_key(workflow_id)) == execution.encode():
            await self.store.delete(key)

    async def _listed(self, area: str) -> list[str]:
        return [name for name in await self.store.names(f"{self.project}/{area}") if ids.is_execution_id(name)]

    async def _load(self, key: str, decode: Callable[[bytes], Any], *, fresh: bool = False) -> Any:
        if not fresh and (cached := self._cache.get(key)):
            return cached[0]
        if (data := await self.store.read(key)) is None:
            return None
        return self._remember(key, decode(data), len(data))

    def _remember(self, key: str, value: Any, size: int) -> Any:
        if size < _CACHE_BYTES // 2:
            self._cache[key] = (value, size + _OBJECT_OVERHEAD)
        return value

    async def _create(self, key: str, data: bytes) -> bool:
        while True:
            try:
                return await self.store.create(key, data)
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
        """Return the entry at a position. `fresh` asks the store, to learn whether it has been erased."""
        entry = await self.journal._load(f"{self._prefix}/{position}", self._decode, fresh=fresh)
        return cast("R | None", entry)

    async def need(self, position: str, kind: type[R]) -> R:
        if (entry := await self.get(position, kind)) is None:
            raise JournalDamaged(f"The journal of {self.execution} lacks its entry {position!r}. Start a new run.")
        return entry

    async def start(self) -> RunStart:
        return await self.need(ids.RUN_START, RunStart)

    async def claim(self, position: str, entry: Record) -> bool:
        """Create an entry. Return False if the position was taken."""
        fields = map_strings(entry.stored(), self.journal.scrub)
        key, data = f"{self._prefix}/{position}", to_json(fields, inf_nan_mode="null")
        stored = type(entry).model_validate(fields)
        # A write that reported an error may have landed all the same.
        if not await self.journal._create(key, data) and await self.journal.store.read(key) != data:
            return False
        self.journal._remember(key, stored, len(data))
        for listener in self.journal.listeners:
            listener(self.execution, position, stored)
        return True

    async def put(self, position: str, entry: R) -> R:
        """Create an entry, and return the one that holds the position: the first writer wins."""
        await self.claim(position, entry)
        return await self.need(position, type(entry))

    async def names(self) -> list[str]:
        return [name for name in await self.journal.store.names(self._prefix) if not name.startswith("blob.")]

    async def positions(self) -> list[str]:
        return sorted(await self.names(), key=ids.in_order)

    async def keep(self, text: str) -> Text:
        """Store text of any length."""
        return await self._keep(self.journal.scrub(text))

    async def keep_value(self, value: Any) -> Text:
        return await self._keep(json.dumps(map_strings(value, self.journal.scrub), ensure_ascii=False))

    async def value(self, text: Text) -> Any:
        """Return what a text holds as JSON. It is shared, as every item of a fan-out reads the same list."""
        if text.blob is None:
            return json.loads(text.head)

        async def parse() -> tuple[Any, int]:
            return json.loads(await self.text(text)), text.size

        return await self.cached(f"value.{text.blob}", parse)

    async def cached(self, name: str, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Keep something that is made from entries among them in the cache. `make` returns it and its size."""
        key = f"{self._prefix}/{name}"
        found = self.journal._cache.get(key)
        return cast(T, found[0] if found else self.journal._remember(key, *await make()))

    async def _keep(self, text: str) -> Text:
        if len(text) <= limits.HEAD:
            return Text(head=text, size=len(text))
        data = text.encode()
        blob = hashlib.sha256(data).hexdigest()[:32]
        await self.journal._create(f"{self._prefix}/blob.{blob}", data)
        return Text(head=text[: limits.HEAD], size=len(text), blob=blob)

    async def text(self, text: Text) -> str:
        if text.blob is None:
            return text.head
        if (whole := await self.journal._load(f"{self._prefix}/blob.{text.blob}", bytes.decode)) is None:
            raise JournalDamaged(f"The journal of {self.execution} lacks its text {text.blob}. Start a new run.")
        return cast(str, whole)

    def _decode(self, data: bytes) -> Record:
        try:
            entry = _entries().validate_json(data, extra="ignore")  # a newer hardwon may have added fields
        except ValidationError as error:
            raise JournalDamaged(
                f"An entry in the journal of {self.execution} cannot be read ({error.errors()[0]['msg']}). "
                "If a newer hardwon wrote it, upgrade."
            ) from None
        if isinstance(entry, RunStart):
            self.journal._check_format(entry.format)
        return entry


@cache
def _entries() -> TypeAdapter[Record]:
    return TypeAdapter(Entry)
