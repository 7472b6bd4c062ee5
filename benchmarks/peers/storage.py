"""How stored bytes are counted. `data` leaves out indexes, logs and padding, as the size of a history does."""

import sqlite3
from contextlib import closing
from typing import NamedTuple


class Size(NamedTuple):
    data: int
    disk: int | None = None
    """None where a server's files are shared with other runs."""


def folder(path):
    """The files' lengths, and the blocks that they and the folder take."""
    files = [file.stat() for file in path.rglob("*") if file.is_file()]
    return Size(sum(file.st_size for file in files), 512 * sum(file.st_blocks for file in [*files, path.stat()]))


def graph(stack, execution):
    """Every property value of a run's nodes: text as UTF-8, and eight bytes for a number."""

    def weigh(value):
        if isinstance(value, list):
            return sum(map(weigh, value))
        return len(value.encode()) if isinstance(value, str) else 8

    rows = stack.cypher("MATCH (n) WHERE $id IN [n.id, n.executionId] RETURN n", id=execution)
    return Size(sum(weigh(value) for row in rows for value in row["n"].values()))


def sqlite(path):
    """Every value in every table, and the pages in use."""
    with closing(sqlite3.connect(path, timeout=30)) as database:

        def column(query, *parameters):
            return [row[0] for row in database.execute(query, parameters)]

        data = sum(
            column(f'SELECT total(length(CAST("{name}" AS BLOB))) FROM "{table}"')[0]
            for table in column("SELECT name FROM sqlite_master WHERE type = 'table'")
            for name in column("SELECT name FROM pragma_table_info(?)", table)
        )
        pages, free, size = (column(f"PRAGMA {name}")[0] for name in ("page_count", "freelist_count", "page_size"))
    return Size(int(data), (pages - free) * size)
