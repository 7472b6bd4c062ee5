"""A journal store in an S3 bucket, for workers that share no disk."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import obstore
from obstore import exceptions
from obstore.store import S3Store as Bucket

from hardwon.errors import UsageError
from hardwon.journal.stores.base import BEAT, SILENCE, Liveness, StoreUnavailable
from hardwon.util.concurrency import gather_in_batches
from hardwon.util.text import shorten

_ABANDONED_AFTER = timedelta(days=2)
"""The age at which a heartbeat is deleted. It exceeds any call's timeout, as a missing one means the worker is dead."""


class S3Store:
    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        """Open the bucket at `url`. The client reads the AWS_* variables itself."""
        self.location = url
        self._own_heartbeat: str | None = None
        endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL") or env.get("AWS_ENDPOINT") or ""
        allow_http = endpoint.startswith("http://")
        try:
            self._bucket = Bucket.from_url(
                url,
                client_options={"allow_http": allow_http, "timeout": timedelta(minutes=2)},
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            )
        except (exceptions.BaseError, ValueError) as error:
            raise UsageError(
                f"HARDWON_STORE={url} cannot be used: {_brief(error)}. Write s3://bucket/prefix."
            ) from None

    async def read(self, key: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError, exceptions.NotFoundError):
            return bytes(await (await obstore.get_async(self._bucket, key)).bytes_async())
        return None

    async def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        return await gather_in_batches(self.read, keys)

    async def create(self, key: str, data: bytes) -> bool:
        with self._errors():
            try:
                await obstore.put_async(self._bucket, key, data, mode="create", use_multipart=False)
            except exceptions.AlreadyExistsError:
                # S3 gives the same error while another write of the key is in progress, and that write may fail. So
                # check that the object really exists.
                await obstore.head_async(self._bucket, key)
                return False
        return True

    async def replace(self, key: str, data: bytes) -> None:
        with self._errors():
            await obstore.put_async(self._bucket, key, data, use_multipart=False)

    async def names(self, prefix: str) -> list[str]:
        with self._errors():
            listed = await obstore.list_with_delimiter_async(self._bucket, prefix)
        return [
            path.rpartition("/")[2] for path in (*listed["common_prefixes"], *(o["path"] for o in listed["objects"]))
        ]

    async def delete(self, key: str) -> None:
        with self._errors(), suppress(FileNotFoundError, exceptions.NotFoundError):
            await obstore.delete_async(self._bucket, key)

    async def delete_under(self, prefix: str) -> None:
        with self._errors():
            async for objects in obstore.list(self._bucket, prefix, chunk_size=1000):
                await obstore.delete_async(self._bucket, [found["path"] for found in objects])
        await self.delete(prefix)  # a server with real folders would still list the empty folder

    @asynccontextmanager
    async def presence(self, owner: str) -> AsyncIterator[None]:
        """Write a heartbeat object regularly. S3 has no locks, so a killed worker appears silent rather than dead."""
        key, stop = f"_workers/{owner}", threading.Event()
        await self.create(key, b"")  # which is False if a reply was lost and the client's retry found the object
        if await self.create(key, b""):
            raise UsageError(
                f"The server of {self.location} ignores conditional writes (If-None-Match), so a call could be "
                "made twice. Use one that honours them."
            )

        def beat() -> None:
            while not stop.wait(BEAT):
                with suppress(exceptions.BaseError, OSError):
                    obstore.put(self._bucket, key, uuid.uuid4().bytes)

        self._own_heartbeat = key
        threading.Thread(target=beat, name="hardwon-presence", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            with suppress(StoreUnavailable, TimeoutError):
                await asyncio.wait_for(self.delete(key), 1)

    async def liveness(self, owner: str) -> Liveness:
        with self._errors():
            # For a worker both times are the server's, so the workers' clocks do not matter.
            own = self._own_heartbeat
            now = (await obstore.head_async(self._bucket, own))["last_modified"] if own else datetime.now(UTC)
            with suppress(FileNotFoundError, exceptions.NotFoundError):
                seen = (await obstore.head_async(self._bucket, f"_workers/{owner}"))["last_modified"]
                return "alive" if (now - seen).total_seconds() < SILENCE else "silent"
        return "dead"

    async def sweep(self) -> None:
        with self._errors():
            for prefix in ("_workers", "_scratch"):
                async for objects in obstore.list(self._bucket, prefix):
                    old = [o["path"] for o in objects if datetime.now(UTC) - o["last_modified"] > _ABANDONED_AFTER]
                    await asyncio.gather(*map(self.delete, old))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError) as error:
            raise StoreUnavailable(
                f"The journal at {self.location} cannot be used: {_brief(error)}. "
                "Check that the bucket exists, and the AWS_* variables."
            ) from None


def _brief(error: Exception) -> str:
    """Return the first paragraph of a client error. The rest is a dump of the client's state."""
    return shorten(str(error).partition("\n\n")[0], 400)
