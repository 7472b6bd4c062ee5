"""A release's recording, and a client for the project that is restored from it."""

import json
import re
from contextlib import asynccontextmanager

import pytest

import hardwon
from support import journal_files
from support.releases import storage
from support.releases.scenario import PROJECT

ENTRY = re.compile(rf"journal/{PROJECT}/runs/(?P<run>[^/]+)/(?!blob\.)(?P<position>.+)")


class Release:
    def __init__(self, folder):
        self.folder = folder
        runs = json.loads((folder / "runs.json").read_text())
        self.ended, self.unfinished = runs["ended"], runs["unfinished"]
        self.waiting = runs.get("waiting", {})
        self.home, self.project, self.graph = (self._rows(name) for name in ("home", "project", "graph"))
        self.output = {row["name"]: row["output"] for row in self._rows("output")}
        self.ledger = next(file["text"] for file in self.project if file["path"] == "ledger").splitlines()

    def nodes(self, label):
        return [row["properties"] for row in self.graph if label in row.get("labels", ())]

    def entries(self):
        """Return each journal entry's run, position and stored fields."""
        stored = []
        for file in self.home:
            if found := ENTRY.fullmatch(file["path"]):
                name, data = found["position"], file["text"].encode()
                named = journal_files.logged(data) if name == journal_files.LOG else {name: data}
                stored += [(found["run"], position, json.loads(entry)) for position, entry in named.items()]
        return stored

    def _rows(self, name):
        return storage.read_lines(self.folder / f"{name}.jsonl")


@asynccontextmanager
async def connected(project):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in project.env.items():
            patch.setenv(name, value)
        async with await hardwon.connect(project.folder) as client:
            yield client
