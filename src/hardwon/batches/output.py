"""Writes a batch's results, as JSON Lines or as CSV."""

from __future__ import annotations

import csv
import io
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hardwon.core import ids
from hardwon.core.evals import Trial
from hardwon.core.failures import FailureKind
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.errors import HardwonError, UsageError
from hardwon.evals import cells
from hardwon.evals.cases import Case
from hardwon.journal.journal import Journal
from hardwon.util.text import as_text, well_formed

_RESULT_COLUMNS = ("status", "answer", "error", "run", "tokens", "cost")


class Output:
    """The file that a batch writes. Its path identifies the batch."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown = well_formed(os.fspath(path))
        self.path = Path(os.path.expanduser(path)).resolve()
        self.digest = ids.digest(os.fsencode(self.path).hex())
        self._is_csv = self.path.suffix.lower() == ".csv"
        self._columns: list[str] = []

    def check(self, data: object) -> None:
        """Raise UsageError if the file cannot be written, or is the batch's input."""
        if self.path.suffix.lower() not in (".jsonl", ".ndjson", ".csv") or self.path.is_dir():
            raise UsageError(f"The output {self.shown} must be a file whose name ends in .jsonl or .csv. Rename it.")
        if isinstance(data, str | os.PathLike) and Path(os.path.expanduser(data)).resolve() == self.path:
            raise UsageError(f"{self.shown} is the input. Choose another --output.")
        if not os.access(self.path if self.path.exists() else self.path.parent, os.W_OK):
            raise UsageError(f"{self.shown} cannot be written. Create its folder, or choose another --output.")

    def has_content(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def keep_copy(self) -> Path:
        """Copy the file to a new name beside it, and return that path."""
        with self._explained():
            return Path(shutil.copy2(self.path, self.path.with_stem(f"{self.path.stem}.{time.time_ns()}")))

    def begin(self, columns: Iterable[str]) -> None:
        """Empty the file. A CSV file gets its header, after a byte order mark that makes Excel read it as UTF-8."""
        self._columns = list(columns)
        names = [_header_name(column, self._columns) for column in self._columns]
        with self._explained():
            self.path.write_bytes(b"\xef\xbb\xbf" + _csv_line([*names, *_RESULT_COLUMNS]) if self._is_csv else b"")

    def append(self, case: Case, result: dict[str, Any]) -> None:
        if self._is_csv:
            error = result["error"] and "{type}: {message}".format(**result["error"])
            own = [(result | {"error": error})[name] for name in _RESULT_COLUMNS]
            line = _csv_line([*map(case.fields.get, self._columns), *own])
        else:
            row = {"id": case.id, "input": case.fields, **result}
            # Some readers of JSON Lines end a line at these characters, which JSON allows unescaped.
            separators = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
            line = (json.dumps(row, ensure_ascii=False).translate(separators) + "\n").encode()
        with self._explained(), self.path.open("ab") as file:
            file.write(line)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HardwonError(f"{self.shown} cannot be written: {error.strerror}.") from None


async def is_erased(journal: Journal, trial: Trial) -> bool:
    """Return whether a row's run has left the journal. A run that was refused was never in it."""
    return trial.error != FailureKind.BAD_INPUT and await journal.run(trial.execution).stored(RUN_START) is None


async def read_result(journal: Journal, trial: Trial) -> dict[str, Any]:
    """Return a row's result from its run's journal. `output` is the answer as a value, if the answer is JSON."""
    run = journal.run(trial.execution)
    start, end = await run.get(RUN_START, RunStart, fresh=True), await run.get(RUN_END, RunEnd, fresh=True)
    found: dict[str, Any] = {"status": "failed" if trial.error else "erased", "answer": None, "output": None}
    found["error"] = trial.error and {"type": trial.error, "message": "The run is not in the journal."}
    if start and end:
        result = await run.result(start, end)
        error = result.error and vars(result.error)
        found = {"status": result.status, "answer": result.answer, "output": result.output, "error": error}
    return found | {"run": trial.execution, "tokens": trial.usage.total_tokens, "cost": trial.usage.cost}


def _header_name(column: str, columns: list[str]) -> str:
    """Return an input column's name in the output. One that a result's column has gets a prefix, until it is free."""
    if column not in _RESULT_COLUMNS:
        return column
    name = f"input_{column}"
    while name in columns:
        name = f"input_{name}"
    return name


def _csv_line(values: Iterable[Any]) -> bytes:
    """Return one line of CSV. Text that a spreadsheet would run as a formula is escaped."""
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_ALL)
    writer.writerow("" if value is None else cells.guard(as_text(value)) for value in values)
    return line.getvalue().encode()
