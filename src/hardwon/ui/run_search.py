"""Searches for one page of runs: in the graph, in the journal if the graph is unavailable, or among the open runs."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hardwon.core import ids
from hardwon.errors import UsageError
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.journal.locks import RunLocks
from hardwon.util.concurrency import map_in_batches
from hardwon.views import listing

_FEW_MATCHES = 3000
"""Below this many matches, the text index is used and its matches are sorted. With more, scanning runs is quicker."""
_JOURNAL_READS = 500
"""The most runs that are read from the journal for one page."""
_WARM_UP_TIMEOUT = 5.0
_MOST_WORDS = 12
_MOST_PIECES = 4
"""How many matches of `_INDEXED` the text index is asked for. The longest are chosen."""
_FIELDS = ("thread", "scope", "chain", "status")
_SEARCHED = ("userRequest", "errorType", "errorMessage", "metadata", "scope", "chain")
"""The properties that are searched. The query `runs_matching` and the index `execution_search` list the same ones."""
_TERM = re.compile(r'(\S*=)?["\u201c]([^"\u201c\u201d]*)["\u201d]|\S+')
"""A quoted phrase, which may follow `key=`, or else a word."""
_PUNCTUATION = ".,;:!?()[]{}<>'\"`\u2018\u2019\u201c\u201d"
_INDEXED = re.compile(r"[0-9a-z\u00df-\u00f6\u00f8-\u00ff\u0430-\u044f]{2,40}|[\u4e00-\u9fff]")
"""The parts of a term that lie within one of Lucene's tokens: Latin, Cyrillic and digits, or one Han character."""


@dataclass(frozen=True)
class Search:
    """The search text and the filters of the runs page."""

    text: str
    status: str | None
    scope: str | None
    chain: str | None
    since: str
    before: str | None
    """The cursor of the last run on the page before."""
    retried: bool | None = None
    """In the graph, True finds only the runs that were retried, False only the others, and None both."""
    thread: str | None = None

    def __post_init__(self) -> None:
        if self.before and not ids.is_execution_id(self.before_id or ""):
            raise UsageError("This address has a damaged `before`. Go back to the newest runs.")
        if len(self.text) > 500 or len(self.terms) > _MOST_WORDS:
            raise UsageError(f"A search takes up to {_MOST_WORDS} words and 500 characters. Shorten it.")

    @property
    def before_id(self) -> str | None:
        """The execution id in the cursor `before`."""
        return self.before.partition("~")[2] if self.before else None

    @cached_property
    def terms(self) -> list[list[str]]:
        """The words and quoted phrases that a run must all have. Each is a list of spellings, and any one will do.

        `key=value` is also spelled as JSON, so that it matches a run's metadata.
        """
        found = []
        for match in _TERM.finditer(self.text.lower()):
            is_word = match[2] is None
            term = (match[0].strip(_PUNCTUATION) or match[0]) if is_word else (match[1] or "") + match[2]
            key, _, value = term.partition("=")
            found.append([term, f'"{key}": {value}', f'"{key}": "{value}'] if key and value else [term])
        return found

    def matches(self, row: Row) -> bool:
        """Return whether a run has the search's text, age and fields. Its status is not compared."""
        text = " ".join(row.get(name) or "" for name in _SEARCHED).lower()
        has_fields = all(getattr(self, name) in (None, row.get(name)) for name in _FIELDS if name != "status")
        has_terms = all(any(spelling in text for spelling in term) for term in self.terms)
        return has_fields and has_terms and row["startTime"] >= self.since


@dataclass(frozen=True)
class Found:
    """One page of the runs that match a search."""

    runs: list[Row]
    more: str | None
    """The cursor for the next page."""


def cursor(run: Row) -> str:
    """Return the value of `before` for the page that follows this run."""
    return f"{run['startTime']}~{run['id']}"


async def in_graph(graph: Graph, search: Search, limit: int) -> Found:
    """Search the graph, starting from whichever index narrows the runs best."""
    until, _, until_id = (search.before or "9999~").partition("~")
    field = next((name for name in _FIELDS if getattr(search, name)), "")
    source, order = ("runs_by_field", "runs_in_field_order") if field else ("runs_by_time", "runs_in_time_order")
    # The text index only picks candidates for `runs_matching`, so it is asked for pieces that every match contains.
    pieces = {piece for term in search.terms for piece in _INDEXED.findall(term[0])}
    lucene = " ".join(f"+*{piece}*" for piece in sorted(pieces, key=len, reverse=True)[:_MOST_PIECES])
    if lucene and (await graph.run("count_word_matches", search=lucene, limit=_FEW_MATCHES))[0]["count"] < _FEW_MATCHES:
        source, order = "runs_by_words", "runs_in_time_order"
    rows = await graph.run_parts(
        [source, "runs_matching", order, "runs_as_rows"],
        field,
        **{name: getattr(search, name) for name in (*_FIELDS, "since", "terms", "retried")},
        search=lucene,
        until=until,
        until_id=until_id,
        limit=limit + 1,
    )
    runs = [row["run"] for row in rows[:limit]]
    return Found(runs, cursor(runs[-1]) if len(rows) > limit else None)


async def warm_up(graph: Graph) -> None:
    """Run the usual searches once, so that Neo4j caches their plans. Planning takes far longer than searching."""
    everything = Search("", None, None, None, "", None)
    with suppress(GraphUnavailable, TimeoutError):
        async with asyncio.timeout(_WARM_UP_TIMEOUT):
            changes: list[Row] = [{}, {"status": "failed"}, {"scope": "default"}, {"text": "hardwon"}]
            for change in changes:
                await in_graph(graph, replace(everything, **change), 1)


async def in_journal(journal: Journal, search: Search, limit: int) -> Found:
    """Search the journal. The reads for one page are limited, so a page can be short and still have a next page."""
    runs: list[Row] = []
    last_read, reads = None, 0
    async for row in listing.journal_rows(journal, search.since, search.before_id):
        if len(runs) == limit or reads == _JOURNAL_READS:
            return Found(runs, last_read)
        last_read, reads = cursor(row), reads + 1
        if search.status in (None, row["status"]) and search.matches(row):
            runs.append(row)
    return Found(runs, None)


async def among_open(journal: Journal, locks: RunLocks, search: Search, status: str, limit: int) -> Found:
    """Search for waiting or paused runs. The graph does not know which those are, so the open runs are read."""
    runs: list[Row] = []
    async for row in open_rows(journal, locks, search.before_id):
        if listing.has_status(row, status) and search.matches(row):
            if len(runs) == limit:
                return Found(runs, cursor(runs[-1]))
            runs.append(row)
    return Found(runs, None)


async def open_rows(journal: Journal, locks: RunLocks, before: str | None = None) -> AsyncIterator[Row]:
    """Yield the current row of each run that has not ended, newest first, or only of those older than `before`."""
    executions = sorted(await journal.open_executions(), key=listing.start_order, reverse=True)
    older = [one for one in executions if not before or listing.start_order(one) < listing.start_order(before)]
    async for row in unfinished_rows(journal, locks, older):
        yield row


async def unfinished_rows(journal: Journal, locks: RunLocks, executions: Iterable[str]) -> AsyncIterator[Row]:
    """Yield the current row of each of the given runs that is stored and has not ended."""

    async def read(execution: str) -> Row:
        return await listing.current_row(journal, locks, {"id": execution, "status": "running"})

    async for row in map_in_batches(read, executions):
        if "startTime" in row and listing.has_status(row, "running"):  # a run is marked open before it has a start
            yield row
