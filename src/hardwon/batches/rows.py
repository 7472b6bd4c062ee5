"""Checks a batch's rows before any is run, and keeps them in a temporary file so that memory stays flat."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from array import array
from typing import Self

from hardwon.evals import datasets
from hardwon.evals.cases import Case, Columns
from hardwon.evals.variants import Variant

MOST_ROWS = 1_000_000
MOST_BYTES = 2_000_000_000


class Rows:
    """A batch's rows, by index. Editing the input file does not change them once they are loaded."""

    def __init__(self) -> None:
        self.name = ""
        self.columns: dict[str, None] = {}
        """The names of the fields that any row has, in order."""
        self.digest = ""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q", [0])

    def load(self, data: datasets.Data, request_column: str | None, limit: int | None, variant: Variant) -> None:
        """Read and check every row. Raises UsageError, with the line, for the first mistake."""
        digest = hashlib.sha256()
        with datasets.open_cases(data, Columns(request_column, scored=False), limit, MOST_ROWS, MOST_BYTES) as stream:
            self.name = stream.name
            for case in stream.cases:
                variant.check(case)
                self.columns |= dict.fromkeys(case.fields)
                digest.update(json.dumps([case.request, case.fields], sort_keys=True).encode())
                self._offsets.append(self._offsets[-1] + self._file.write(json.dumps(vars(case)).encode()))
        self._file.flush()
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Case:
        start, end = self._offsets[index], self._offsets[index + 1]
        return Case(**json.loads(os.pread(self._file.fileno(), end - start, start)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
