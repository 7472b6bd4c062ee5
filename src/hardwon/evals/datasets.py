"""Reads a data set from JSON Lines, JSON, CSV or Python values."""

from __future__ import annotations

import codecs
import csv
import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from hardwon.errors import UsageError
from hardwon.evals import cells
from hardwon.evals.cases import EXPECTED, Case, Columns, column_name, read_case
from hardwon.util.text import map_strings, shorten, well_formed

MOST_CASES = 20_000
MOST_BYTES = 100_000_000

_CHUNK = 1 << 20
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Row = tuple[str, Iterable[tuple[str, Any]]]
"""A row's location, for error messages, and its fields."""


@dataclass(frozen=True)
class DataSet:
    name: str
    cases: list[Case]
    decimal_commas: bool = False
    """Whether numbers may have decimal commas.

    This is true for a CSV file with semicolons, which is how spreadsheets save where the comma is the decimal mark.
    """


@dataclass(frozen=True)
class CaseStream:
    """A data set whose cases are read as they are asked for. Reading a faulty one raises UsageError."""

    name: str
    cases: Iterator[Case]
    decimal_commas: bool = False


def read(data: Data, columns: Columns, limit: int | None = None) -> DataSet:
    """Return an eval's cases, or the first `limit` of them."""
    found: dict[str, Case] = {}
    with open_cases(data, columns, limit, MOST_CASES, MOST_BYTES) as stream:
        for case in stream.cases:
            if (first := found.setdefault(case.id, case)) is not case:
                raise UsageError(f"{case.where} has the id {case.id!r}, and so has {first.where}. Change one.")
    return DataSet(stream.name, list(found.values()), stream.decimal_commas)


@contextmanager
def open_cases(data: Data, columns: Columns, limit: int | None, most: int, most_bytes: int) -> Iterator[CaseStream]:
    """Open a data set of up to `most` cases. Only a JSON file that is one value is held in memory whole."""
    if not isinstance(data, str | os.PathLike):
        yield CaseStream("data", _cases("The data", _given_rows(data), columns, limit, most))
        return
    path, shown = Path(os.path.expanduser(data)), well_formed(os.fspath(data))
    name, gzipped = well_formed(path.name), path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if gzipped else path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{shown} is a workbook. Save its sheet as CSV UTF-8.")
    if suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"):
        raise UsageError(f"{shown} is an archive. Unpack it first: only a single file in gzip is read as it is.")
    if suffix in (".parquet", ".arrow"):
        raise UsageError(f"{shown} is a binary table. Export it as JSON Lines or CSV.")
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text:
        _copy_text(path, shown, gzipped, most_bytes, text)
        first_line = next(_filled_lines(text), "")
        if first_line.startswith("```"):
            raise UsageError(f"{shown} starts with a Markdown fence. Remove the ``` lines around the cases.")
        if suffix in (".jsonl", ".ndjson", ".json") or (suffix not in (".csv", ".tsv") and first_line.startswith("{")):
            yield CaseStream(name, _cases(shown, _json_rows(text, shown, columns), columns, limit, most))
            return
        csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
        delimiter, above = _find_header(text, shown, columns)
        rows = _csv_rows(text, shown, delimiter, above)
        yield CaseStream(name, _cases(shown, rows, columns, limit, most), delimiter == ";")


def _copy_text(path: Path, shown: str, gzipped: bool, most_bytes: int, text: IO[str]) -> None:
    """Unpack and decode a file into `text`, which can be read several times even if the file is a pipe."""
    decoder, size, line = codecs.getincrementaldecoder("utf-8-sig")(), 0, 1
    try:
        with gzip.open(path) if gzipped else path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                if (size := size + len(chunk)) > most_bytes:
                    unpacked = " unpacked" if gzipped else ""
                    raise UsageError(f"{shown} is over the limit of {most_bytes:,} bytes{unpacked}. Split it.")
                text.write(decoder.decode(chunk))
                line += chunk.count(b"\n")
            decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise UsageError(f"{shown}:{line} is not UTF-8 text. Save it as UTF-8, which in Excel is CSV UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(
            f"{shown} cannot be unpacked: {error}. Fetch it again or, if it is plain text, take .gz off its name."
        ) from None
    except OSError as error:
        raise UsageError(f"The data set {shown} cannot be read: {error.strerror}. Check its path.") from None


def _rewound(text: IO[str]) -> IO[str]:
    text.seek(0)
    return text


def _filled_lines(text: IO[str]) -> Iterator[str]:
    """Return the lines that are not blank, without the white space around them."""
    return filter(None, map(str.strip, _rewound(text)))


def _cases(shown: str, rows: Iterator[Row], columns: Columns, limit: int | None, most: int) -> Iterator[Case]:
    number = 0
    for number, (where, row) in enumerate(islice(rows, limit), 1):
        if number > most:
            raise UsageError(f"{shown} is over the limit of {most:,} cases. Split it, or use --limit.")
        yield read_case(row, number, where, columns)
    if not number:
        expected = " and what is `expected`" if columns.scored else ""
        raise UsageError(f"{shown} has no cases. Add a row with a `request`{expected}.")


def _given_rows(data: Iterable[Mapping[str, Any]]) -> Iterator[Row]:
    for number, row in enumerate(data, 1):
        try:
            plain = json.loads(json.dumps(dict(row), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UsageError(f"Case {number} should be a mapping of JSON values: {error}.") from None
        yield f"Case {number}", map_strings(plain, well_formed).items()


def _json_rows(text: IO[str], shown: str, columns: Columns) -> Iterator[Row]:
    """Yield the rows of a JSON Lines file, or of a JSON file that holds a list of them."""
    if (items := _listed_cases(text, shown, columns)) is not None:
        rows = ((f"{shown}, item {number}", row) for number, row in enumerate(items, 1))
    else:
        lines = enumerate(_rewound(text), 1)
        rows = ((f"{shown}:{number}", _json(line.rstrip(), shown, number)) for number, line in lines if line.strip())
    for where, row in rows:
        if not isinstance(row, dict):
            raise UsageError(f'{where} is not an object. Write each case as {{"request": …, "expected": …}}.')
        yield where, row.items()


def _listed_cases(text: IO[str], shown: str, columns: Columns) -> list[Any] | None:
    """Return the cases of a file that is one JSON value: a list, or an object with the list under a key.

    Return None for JSON Lines.
    """

    def is_case(value: Any) -> bool:
        return isinstance(value, dict) and any(column_name(key) in columns.request_names for key in value)

    lines = _filled_lines(text)
    first_line, more = next(lines, ""), next(lines, "")
    spans_lines = first_line.endswith(("{", "[", ",", ":"))
    if not (first_line.startswith("[") or (first_line.startswith("{") and (spans_lines or not more))):
        return None
    if os.fstat(text.fileno()).st_size > MOST_BYTES:
        raise UsageError(f"{shown} is one JSON value of over {MOST_BYTES:,} bytes. Save it as JSON Lines.")
    if isinstance(whole := _json(_rewound(text).read(), shown, 1), list):
        return whole
    lists = {key: value for key, value in whole.items() if isinstance(value, list) and value}
    keys = [key for key, value in lists.items() if any(map(is_case, value))]
    if is_case(whole):
        return [whole] if spans_lines else None
    if len(keys) > 1:
        named = shorten(" and ".join(map(repr, keys)), 200)
        raise UsageError(f"{shown} has cases under {named}. Save the list that you want as a file of its own.")
    # If no list holds a request, read the first list of objects, so that the error can name its fields.
    keys = keys or [key for key, value in lists.items() if isinstance(value[0], dict)]
    return lists[keys[0]] if keys else [whole]


def _json(text: str, shown: str, line: int) -> Any:
    try:
        return map_strings(
            json.loads(text, object_pairs_hook=_without_duplicates, parse_constant=lambda _: None), well_formed
        )
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{shown}:{line + error.lineno - 1} is not JSON at column {error.colno}, "
            f"{shorten(text[max(0, error.pos - 20) : error.pos + 20], 40)!r}: {error.msg.removesuffix(' at')}. "
            "Write one JSON list, or one whole object on each line, with no comments and no stray commas."
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown}:{line}: {error}. Correct it.") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and raise ValueError if a key is repeated."""
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"{shorten(max(found, key=names.count), 60)!r} is given twice")
    return found


def _find_header(text: IO[str], shown: str, columns: Columns) -> tuple[str, int]:
    """Return the delimiter and the number of rows above the header.

    The header is the first row that names the request column.
    """
    headers = []
    for delimiter in _DELIMITERS:
        rows = csv.reader(_rewound(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for above, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER + 1)):
                names = {column_name(cell) for cell in row}
                if len(row) > 1 and names & set(EXPECTED) and not names & set(columns.request_names):
                    break  # the header lacks a request, and a later row that says "question" is a case
                if names & set(columns.request_names):
                    headers.append((above, -len(row), _DELIMITERS.index(delimiter)))
                    break
    if not headers:
        if not (first_line := next(_filled_lines(text), "")):
            raise UsageError(f"{shown} is empty. Add a header such as request,expected and a row for each case.")
        raise UsageError(
            f"{shown} has no header with a column named {columns.request_names[0]!r}. It starts with "
            f"{shorten(first_line, 100)!r}. Add or rename that column, or use --request-column."
        )
    above, _, chosen = min(headers)
    return _DELIMITERS[chosen], above


def _csv_rows(text: IO[str], shown: str, delimiter: str, above: int) -> Iterator[Row]:
    reader = csv.reader(_rewound(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = [column_name(cell) for cell in next(islice(reader, above, None))]
        line = reader.line_num + 1
        for row in reader:
            where, line = f"{shown}:{line}", reader.line_num + 1
            if not any(map(str.strip, row)) or [column_name(cell[:200]) for cell in row] == header:
                continue
            if any(map(str.strip, row[len(header) :])):
                raise UsageError(
                    f"{where} has {len(row)} cells, and the header has {len(header)}. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            row += [""] * (len(header) - len(row))
            yield where, [(name, cells.unguard(cell)) for name, cell in zip(header, row, strict=False) if name]
    except csv.Error as error:
        raise UsageError(
            f"{shown}:{line}: {error}. Close each quote right before a delimiter, and double a quote within text."
        ) from None
