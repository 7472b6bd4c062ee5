"""Reads and writes one run's entries, which are typed, scrubbed of secrets, verified and cached."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from hardwon import limits
from hardwon.core import ids, validation
from hardwon.core.files import File
from hardwon.core.messages import FilePart
from hardwon.core.position import ROOT, RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Entry, Record, RunEnd, RunStart, StepBegin, Text
from hardwon.core.result import Result
from hardwon.errors import HardwonError, UsageError
from hardwon.journal.cache import Key
from hardwon.journal.encoding import JournalDamaged, decode, encode
from hardwon.util.pdf import count_pages
from hardwon.util.text import map_strings

if TYPE_CHECKING:
    from hardwon.journal.journal import Journal

R = TypeVar("R", bound=Record)
T = TypeVar("T")

_BLOB = "blob."
_TOO_DEEP = f"A value is nested too deep to be stored. Keep it within {validation.DEEPEST} levels, or give it as text."


class RunErased(HardwonError):
    """A write was refused because its run has been erased."""


class RunJournal:
    """Reads and writes the entries of one execution."""

    def __init__(self, journal: Journal, prefix: str, execution: str) -> None:
        self.journal = journal
        self.execution = execution
        self._prefix = prefix

    async def get(self, position: str, kind: type[R], *, fresh: bool = False) -> R | None:
        """Return the entry at a position, or None.

        With `fresh`, the cache is bypassed, to see whether the entry has been erased or redacted.
        """
        key = self._cache_key(position)
        if fresh or (entry := self.journal.cache.get(key)) is None:
            if (data := await self.stored(position)) is None:
                return None
            entry = decode(self.execution, position, data, _parse_entry)
            if isinstance(entry, RunStart):
                self.journal.check_format(entry.format)
                if entry.redactions:
                    self.journal.redaction_counts[self._prefix] = entry.redactions
            self._remember(key, entry, len(data))
        if not isinstance(entry, kind):
            problem = f"its entry {position!r} is a {type(entry).__name__} where a {kind.__name__} belongs"
            raise JournalDamaged.of(self.execution, problem)
        return entry

    def remembered(self, position: str) -> Record | None:
        """Return the entry at a position if the cache has it."""
        entry: Record | None = self.journal.cache.get(self._cache_key(position))
        return entry

    async def need(self, position: str, kind: type[R]) -> R:
        """Return the entry at a position. Raise JournalDamaged if there is none."""
        if (entry := await self.get(position, kind)) is None:
            raise JournalDamaged.of(self.execution, f"it lacks its entry {position!r}")
        return entry

    async def stored(self, position: str) -> bytes | None:
        """Return an entry's bytes, without verifying them."""
        return await self.journal.store.read(f"{self._prefix}/{position}")

    async def need_all(self, positions: Sequence[str], kind: type[R]) -> list[R]:
        """Return the entries at some positions, as `need` does. It reads them together and does not cache them."""
        stored = await self.journal.store.read_all([f"{self._prefix}/{position}" for position in positions])
        entries = []
        for position, data in zip(positions, stored, strict=True):
            entry = None if data is None else decode(self.execution, position, data, _parse_entry)
            entries.append(entry if isinstance(entry, kind) else await self.need(position, kind))
        return entries

    async def start(self, within: Position = ROOT) -> RunStart:
        """Return the run's snapshot, with what the calls of chains' functions add to it around a position."""
        start = await self.need(RUN_START, RunStart)
        if Kind.FUNCTION_CALL in within.kinds:
            for frame in reversed([within.frame, *within.frame.ancestors]):
                if frame.kind is Kind.FUNCTION_CALL and (added := (await self.need(frame.begin, StepBegin)).snapshot):
                    start = start.with_snapshot(added)
        return start

    async def result(self, start: RunStart, end: RunEnd) -> Result:
        """Return the result of a run that has ended, with the whole of its answer."""
        return Result.of(start, end, await self.text(end.answer) if end.answer else None)

    async def claim(self, position: str, entry: Record) -> bool:
        """Create an entry. Return False if the position was taken."""
        data, stored = self._encode(position, entry)
        if isinstance(position, Position):
            for prepare in self.journal.before_write:
                await prepare(self, position, stored)
        # A write that reported an error may have succeeded, and its retry then finds the position taken by itself.
        if not await self._create(position, data) and await self.stored(position) != data:
            return False
        self._remember(self._cache_key(position), stored, len(data))
        if position == RUN_END:
            self.journal.cache.drop_large(self._prefix)
        if isinstance(position, Position):
            for listener in self.journal.listeners:
                listener(self.execution, position, stored)
        return True

    async def put(self, position: str, entry: R) -> R:
        """Create an entry if the position is free, and return whichever entry is there. The first writer wins."""
        await self.claim(position, entry)
        return await self.need(position, type(entry))

    async def replace(self, position: str, entry: Record) -> None:
        """Overwrite an entry of a run that has ended. Only `forget` does this, to remove a quotation."""
        await self.journal.store.replace(f"{self._prefix}/{position}", self._encode(position, entry)[0])
        self.journal.cache.drop(self._cache_key(position))

    async def delete(self) -> None:
        """Delete all the run's entries and blobs."""
        # The start entry goes first. Without it the run is not shown, so an interruption leaves no partial run.
        await self.journal.store.delete(f"{self._prefix}/{RUN_START}")
        self.journal.cache.drop(self._cache_key(RUN_START))
        await self.journal.store.delete_under(self._prefix)

    async def discard_blobs(self, but: set[str]) -> None:
        """Delete the run's blobs, except those whose hashes are in `but`."""
        for name in await self.journal.store.names(self._prefix):
            if name.startswith(_BLOB) and name.removeprefix(_BLOB) not in but:
                await self.journal.store.delete(f"{self._prefix}/{name}")

    async def names(self) -> list[str]:
        """Return the names of the run's entries, without its blobs."""
        return [name for name in await self.journal.store.names(self._prefix) if not name.startswith(_BLOB)]

    async def positions(self) -> set[Position]:
        """Return the positions that have an entry, leaving out any that only a later release knows."""
        return {position for name in await self.names() if (position := Position.parse(name))}

    async def derived_runs(self) -> list[str]:
        """Return the runs that hold a copy of this one."""
        named = (position.name for position in await self.positions() if position.kind is Kind.DERIVED)
        return sorted(filter(ids.is_execution_id, named))

    async def keep(self, text: str) -> Text:
        """Scrub a text of any length and return a reference to it. A long text is stored as a blob."""
        return await self._keep(self.journal.scrub(text))

    async def keep_value(self, value: Any) -> Text:
        """Store a value as JSON text, as `keep` does."""
        try:
            text = json.dumps(map_strings(value, self.journal.scrub), ensure_ascii=False)
        except RecursionError:
            raise UsageError(_TOO_DEEP) from None
        return await self._keep(text)

    async def keep_file(self, file: File) -> FilePart:
        """Store a file's bytes as a blob and return a reference to it. Equal bytes are stored once in a run."""
        blob = await asyncio.to_thread(_blob_name, file.data)
        await self._create(f"{_BLOB}{blob}", file.data)
        pages = await asyncio.to_thread(count_pages, file.data) if file.media_type == "application/pdf" else 1
        name = self.journal.scrub(file.name)
        return FilePart(name=name, media_type=file.media_type, size=len(file.data), blob=blob, pages=pages)

    async def file_data(self, file: FilePart) -> bytes:
        """Return a file's bytes. Raise JournalDamaged if they are missing or do not match their hash."""

        async def read() -> tuple[bytes, int]:
            name = f"{_BLOB}{file.blob}"
            if (data := await self.stored(name)) is None:
                start = await self.get(RUN_START, RunStart)
                if start and (earlier := start.file_runs.get(file.blob)):
                    return await self.journal.run(earlier).file_data(file), file.size
                raise JournalDamaged.of(self.execution, f"it lacks its file {name!r}")
            if await asyncio.to_thread(_blob_name, data) != file.blob:
                raise JournalDamaged.of(self.execution, f"its file {name!r} was cut or changed")
            return data, len(data)

        return await self.cached(f"file.{file.blob}", read)

    async def text(self, text: Text) -> str:
        """Return the whole of a text, reading its blob if it has one."""
        if text.blob is None:
            return text.head

        async def read() -> tuple[str, int]:
            return await self._read_blob(text), text.size

        return await self.cached(f"{_BLOB}{text.blob}", read)

    async def value(self, text: Text) -> Any:
        """Parse a text as JSON. A large value is cached and shared, as every item of a fan-out reads the same list."""
        if text.blob is None:
            return self._parse(text.head)

        async def read() -> tuple[Any, int]:
            return self._parse(await self._read_blob(text)), text.size

        return await self.cached(f"value.{text.blob}", read)

    async def cached(self, name: str, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Return a value that is derived from this run's entries, and cache it. `make` returns it with its size."""
        return await self.journal.cache.get_or_make(self._cache_key(name), make)

    def _cache_key(self, name: str) -> Key:
        return Key(self._prefix, name, self.journal.redaction_counts.get(self._prefix, 0))

    def _remember(self, key: Key, entry: Record, size: int) -> None:
        """Cache an entry. A run that has ended leaves the cache, unless later messages of its thread will read it."""
        cache = self.journal.cache
        cache.put(key, entry, size)
        if key.name == RUN_END and not ((start := cache.get(self._cache_key(RUN_START))) and start.thread):
            cache.retire(self._prefix)

    def _encode(self, position: str, entry: Record) -> tuple[bytes, Record]:
        """Return an entry's bytes, and the entry that a reader would get from them.

        An entry that could not be read back is refused.
        """
        try:
            data = encode(position, map_strings(entry.stored(), self.journal.scrub))
            return data, type(entry).model_validate_json(data)
        except (ValueError, RecursionError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else type(error).__name__
            raise UsageError(
                f"The entry {position!r} of {self.execution} was not written, as it could not be read back "
                f"({reason}). Keep lists and objects within {validation.DEEPEST} levels."
            ) from None

    async def _create(self, name: str, data: bytes) -> bool:
        """Write a key of this run, unless the run has been erased.

        `forget` writes the tombstone and then deletes the run. So either it deletes this write, or the check after the
        write finds the tombstone. The check before the write keeps a frozen worker that wakes from storing the text at
        all.
        """
        if self.execution not in self.journal.recently_not_erased:
            await self._refuse_if_erased()
        key = f"{self._prefix}/{name}"
        created = await self.journal.retry_outages(lambda: self.journal.store.create(key, data))
        await self._refuse_if_erased()
        return created

    async def _refuse_if_erased(self) -> None:
        journal = self.journal
        if self._prefix != f"{journal.project}/runs/{self.execution}":
            return  # a family's records are kept under another prefix, and have no tombstone
        if await journal.retry_outages(lambda: journal.is_erased(self.execution)):
            await journal.erase(self.execution)
            raise RunErased(f"{self.execution} has been erased. Start a new run.")
        journal.recently_not_erased[self.execution] = True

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
