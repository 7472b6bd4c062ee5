"""Stores what people and scorers teach. The keys in the store are:

<project>/taught/<id>          one record of `core/teachings.py`, which is replaced when it changes
<project>/unprojected/<name>   the ids of records whose change the graph may not have yet
"""

from __future__ import annotations

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import cache

from pydantic import TypeAdapter

from hardwon.core import teachings
from hardwon.core.teachings import Taught, Teaching
from hardwon.journal.encoding import JournalDamaged, decode, encode
from hardwon.journal.journal import Journal
from hardwon.util.concurrency import gather_in_batches
from hardwon.util.text import map_strings

BATCH = 100
"""How many records are read, written or projected at a time."""

log = logging.getLogger("hardwon")


class TeachingStore:
    """Reads and writes the taught records of one project."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._store = journal.store
        self._records = f"{journal.project}/taught"
        self._markers = f"{journal.project}/unprojected"

    async def ids(self) -> list[str]:
        return sorted(filter(teachings.is_id, await self._store.names(self._records)))

    async def get(self, id: str) -> Taught | None:
        """Return a record, or None if there is none. Raises JournalDamaged."""
        data = await self._store.read(f"{self._records}/{id}") if teachings.is_id(id) else None
        return None if data is None else decode(id, id, data, _adapter().validate_json)

    async def feedback_on(self, execution: str) -> Teaching | None:
        """Return the record of the feedback on a run, if it has a readable one."""
        id = teachings.feedback_id(execution)
        record = (await self.get_many([id])).get(id)
        return record if isinstance(record, Teaching) else None

    async def get_many(self, ids: Sequence[str]) -> dict[str, Taught | None]:
        """Return records by id, with None for those that do not exist. Damaged ones are logged and left out."""
        found: dict[str, Taught | None] = {}

        async def read(id: str) -> None:
            try:
                found[id] = await self.get(id)
            except JournalDamaged as error:
                log.warning("%s", error)

        await gather_in_batches(read, ids, BATCH)
        return found

    async def all(self) -> AsyncIterator[Taught]:
        """Yield every readable record."""
        for batch in batches(await self.ids()):
            for record in filter(None, (await self.get_many(batch)).values()):
                yield record

    async def write(self, changes: Mapping[str, Taught | None]) -> str:
        """Store records by id, and delete those that are None. Return a marker to clear once the graph has them."""
        await self.journal.identity()
        marker = f"{int(time.time())}-{uuid.uuid4().hex}"
        await self._store.create(f"{self._markers}/{marker}", " ".join(changes).encode())
        await asyncio.gather(*(self._write(id, record) for id, record in changes.items()))
        return marker

    async def create(self, record: Taught) -> None:
        """Store a record that the graph already reflects, unless the journal has one with its id."""
        await self._store.create(f"{self._records}/{record.id}", self._encode(record))

    async def unprojected(self, older_than: float) -> AsyncIterator[tuple[str, list[str]]]:
        """Yield each marker that is older than some seconds, with the ids in it."""
        for marker in sorted(await self._store.names(self._markers)):
            written = marker.partition("-")[0]
            if written.isdigit() and int(written) <= time.time() - older_than:
                data = await self._store.read(f"{self._markers}/{marker}") or b""
                yield marker, list(filter(teachings.is_id, data.decode(errors="replace").split()))

    async def clear(self, marker: str) -> None:
        await self._store.delete(f"{self._markers}/{marker}")

    async def _write(self, id: str, record: Taught | None) -> None:
        key = f"{self._records}/{id}"
        if record is None:
            await self._store.delete(key)
        elif not await self._store.create(key, data := self._encode(record)):
            await self._store.replace(key, data)

    def _encode(self, record: Taught) -> bytes:
        return encode(record.id, map_strings(record.stored(), self.journal.scrub))


def batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[offset : offset + BATCH] for offset in range(0, len(ids), BATCH))


@cache
def _adapter() -> TypeAdapter[Taught]:
    return TypeAdapter(Taught)
