"""Connects to Neo4j and runs queries. A server that hangs causes an error, and never blocks the caller."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeVar

from hardwon.errors import HardwonError, UsageError
from hardwon.util.http import without_login

if TYPE_CHECKING:
    from neo4j import AsyncDriver

T = TypeVar("T")
Row = dict[str, Any]

FORMAT = 1
"""The version of the labels, properties and indexes."""

_PING_AFTER = 0.5
"""Seconds that a query may take before the server is pinged."""
_PING_TIMEOUT = 2.0
_QUERY_TIMEOUT = 60.0
_QUERIES_AT_ONCE = 8


class GraphUnavailable(HardwonError):
    """Neo4j cannot be used for now."""


class GraphTooNew(GraphUnavailable, UsageError):
    """A newer hardwon has written to this database."""


@dataclass(frozen=True)
class GraphAddress:
    uri: str
    username: str
    password: str = field(repr=False)
    database: str | None = None


@cache
def queries() -> dict[str, str]:
    """Return the queries in `queries/` by name. Each starts at a `// name:` line."""
    text = "\n".join(path.read_text() for path in files("hardwon.graph").joinpath("queries").iterdir())
    parts = re.split(r"^// name: (\w+)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


class Connection:
    """A connection to Neo4j that detects a hung server.

    A slow query is waited for as long as the server answers pings. A hung server is detected within three seconds.
    After that, every query fails at once until a ping succeeds.
    """

    def __init__(self, locate: Callable[[], GraphAddress]) -> None:
        """Prepare to connect. `locate` is called until it gives an address, as a local Neo4j may be installed later."""
        self._locate = locate
        self._address = locate()
        self._driver: AsyncDriver | None = None
        self._slots = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._ping: asyncio.Task[bool] | None = None
        self._recovery: asyncio.Task[None] | None = None
        """While the server is hung, the task that pings it until it answers."""
        self._preparing = asyncio.Lock()
        self._prepared = False

    async def run(self, query: str, /, **parameters: Any) -> list[Row]:
        """Run a query that is safe to repeat. Raises GraphUnavailable."""

        async def work() -> list[Row]:
            await self._prepare()
            async with self._slots:
                return await self._execute([query], parameters)

        return await self._unless_server_hangs(work())

    async def prepare(self) -> None:
        """Check the graph's format, and create its constraints and indexes if they are missing."""
        await self._unless_server_hangs(self._prepare())

    async def close(self) -> None:
        for task in (self._ping, self._recovery):
            if task:
                task.cancel()
        if self._driver:
            await self._driver.close()

    async def _prepare(self) -> None:
        async with self._preparing:
            if self._prepared:
                return
            (found,) = await self._execute([queries()["version"]], {})
            if (version := found["version"] or 0) > FORMAT:
                raise GraphTooNew(
                    f"{self._server_name} has format {version}, and this hardwon reads up to {FORMAT}. Upgrade hardwon."
                )
            # An older release works with more indexes than it knows, so a new index needs no new format.
            statements = queries()["schema"].split(";")
            if (found["indexes"] or 0) < len(statements):
                await self._execute(statements, {})
                await self._execute([queries()["mark_version"]], {"version": FORMAT, "indexes": len(statements)})
            self._prepared = True

    async def _execute(self, statements: list[str], parameters: Row, tries: int = 3) -> list[Row]:
        from neo4j import Query, exceptions

        driver = self._connect()
        try:
            bookmarks = driver.execute_query_bookmark_manager
            async with driver.session(database=self._address.database, bookmark_manager=bookmarks) as session:
                if len(statements) == 1:  # this takes one round trip, and an explicit transaction takes three
                    return await (await session.run(Query(statements[0], timeout=_QUERY_TIMEOUT), parameters)).data()
                async with await session.begin_transaction(timeout=_QUERY_TIMEOUT) as transaction:
                    for statement in statements:
                        await (await transaction.run(statement, parameters)).consume()
                return []
        except exceptions.AuthError as error:
            raise GraphUnavailable(
                f"{self._server_name} refused the login. Check NEO4J_USERNAME and NEO4J_PASSWORD."
            ) from error
        except (exceptions.DriverError, exceptions.Neo4jError, OSError, ValueError) as error:
            # A stale connection or a deadlock with another writer is not an outage, so the query is tried again.
            if tries > 1 and isinstance(error, exceptions.GqlError) and error.is_retryable():
                return await self._execute(statements, parameters, tries - 1)
            self._prepared = False  # the server may come back with an empty database
            if isinstance(error, exceptions.Neo4jError):
                advice = "Check NEO4J_DATABASE, and that Neo4j is 5.26 or later."
                raise GraphUnavailable(f"{self._server_name} refused a query: {error.message} ({advice})") from error
            raise self._no_answer() from error

    def _connect(self) -> AsyncDriver:
        from neo4j import AsyncGraphDatabase
        from neo4j.exceptions import ConfigurationError

        if self._driver is None:
            self._address = self._locate()
            if not self._address.uri:
                raise GraphUnavailable("There is no Neo4j to talk to. Run `hardwon up`, or set NEO4J_URI.")
            try:
                self._driver = AsyncGraphDatabase.driver(
                    self._address.uri,
                    auth=(self._address.username, self._address.password) if self._address.password else None,
                    notifications_min_severity="OFF",
                    telemetry_disabled=True,
                )
            except (ConfigurationError, ValueError) as error:
                raise UsageError("NEO4J_URI is not valid. Write one such as bolt://127.0.0.1:7687.") from error
        return self._driver

    async def _unless_server_hangs(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, and raise GraphUnavailable if the server stops answering pings in the meantime."""
        if self._recovery and not self._recovery.done():
            work.close()
            raise self._no_answer()
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_PING_AFTER))[0]:
                ping = self._shared_ping()
                await asyncio.wait([task, ping], return_when=asyncio.FIRST_COMPLETED)
                if not task.done() and not ping.result():
                    if self._recovery is None or self._recovery.done():
                        self._recovery = asyncio.create_task(self._wait_for_recovery())
                    raise self._no_answer()
            return task.result()
        finally:
            task.cancel()

    def _shared_ping(self) -> asyncio.Task[bool]:
        """Return the ping in progress, or start one. Its result says whether the server answered in time."""

        async def answers() -> bool:
            try:
                async with asyncio.timeout(_PING_TIMEOUT):
                    await self._connect().verify_connectivity()
            except TimeoutError:
                return False
            except Exception:
                return True  # an error shows that the server is not hung, and the query will report it
            return True

        if self._ping is None or self._ping.done():
            self._ping = asyncio.create_task(answers())
        return self._ping

    async def _wait_for_recovery(self) -> None:
        while not await self._shared_ping():
            pass

    @property
    def _server_name(self) -> str:
        return f"Neo4j at {without_login(self._address.uri)}"

    def _no_answer(self) -> GraphUnavailable:
        return GraphUnavailable(f"{self._server_name} does not answer. Start it with `hardwon up`, or check NEO4J_URI.")
