"""Searches for one page of runs, in the graph or, if the graph is unavailable, in the journal."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from hardwon.core import ids
from hardwon.errors import UsageError
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.views import listing

_FEW_MATCHES = 3000
"""Below this many matches, the text index is used and its matches are sorted. With more, scanning runs is quicker."""
_JOURNAL_READS = 500
_WARM_UP = 5.0
_MOST_WORDS = 12
_FIELDS = ("scope", "chain", "status")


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
    unretried: bool = False
    """Whether the graph leaves out the runs that it knows to have been retried."""

    def __post_init__(self) -> None:
        if self.before and not ids.is_execution_id(self.before.partition("~")[2]):
            raise UsageError("This address has a damaged `before`. Go back to the newest runs.")
        if len(self.words) > _MOST_WORDS or len(self.text) > 500:
            raise UsageError(f"A search takes up to {_MOST_WORDS} words and 500 characters. Shorten it.")

    @property
    def words(self) -> list[str]:
        return self.text.lower().split()


@dataclass(frozen=True)
class Found:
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
    lucene = " ".join(_clause(word) for word in search.words if any(map(str.isalnum, word)))
    if lucene and (await graph.run("count_word_matches", search=lucene, limit=_FEW_MATCHES))[0]["count"] < _FEW_MATCHES:
        source, order = "runs_by_words", "runs_in_time_order"
    rows = await graph.run_parts(
        [source, "runs_matching", order, "runs_as_rows"],
        field,
        **{name: getattr(search, name) for name in (*_FIELDS, "since", "words", "unretried")},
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
        async with asyncio.timeout(_WARM_UP):
            changes: list[Row] = [{}, {"status": "failed"}, {"scope": "default"}, {"text": "hardwon"}]
            for change in changes:
                await in_graph(graph, replace(everything, **change), 1)


async def in_journal(journal: Journal, search: Search, limit: int) -> Found:
    """Search the journal. The reads for one page are limited, so a page can be short and still have a next page."""
    before = search.before.partition("~")[2] if search.before else None
    runs: list[Row] = []
    last_read, reads = None, 0
    async for row in listing.journal_rows(journal, search.since, before):
        if len(runs) == limit or reads == _JOURNAL_READS:
            return Found(runs, last_read)
        last_read, reads = cursor(row), reads + 1
        if _matches(row, search):
            runs.append(row)
    return Found(runs, None)


def _clause(word: str) -> str:
    """Return the Lucene clause for a word. A word with punctuation is quoted, so that it is split as the text was."""
    if word.isascii() and word.isalnum():
        return f"+{word}*"
    phrase = '"' + re.sub(r'["\\]', " ", word) + '"'
    return f"+({phrase} {word}*)" if word.isalnum() else f"+{phrase}"


def _matches(row: Row, search: Search) -> bool:
    text = f"{row['userRequest']} {row['errorMessage'] or ''} {row['metadata']}".lower()
    return all(getattr(search, name) in (None, row[name]) for name in _FIELDS) and all(w in text for w in search.words)
