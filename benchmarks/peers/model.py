"""Scripts for the model server, and its record of them."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Batch:
    """Runs of `turns` tool calls each. One more model call gives the answer."""

    turns: int
    runs: int = 1
    size: int = 200
    """Bytes in a tool's result."""
    delay: float = 0
    """Seconds that a model call takes."""
    hold: int = 0
    """The turn whose first request is never answered."""
    id: str = field(default_factory=lambda: f"b{uuid.uuid4().hex[:10]}")

    def prompts(self):
        """Return each run's prompt, by the run's name."""
        script = f"turns={self.turns} size={self.size} delay={self.delay} hold={self.hold}"
        names = [f"{self.id}-{run}" for run in range(self.runs)]
        return {name: f"Read the book, a page at a time. [job {name} {script}]" for name in names}


class Request(NamedTuple):
    time: float
    """When its last byte arrived, on the monotonic clock that all processes share."""
    turn: int
    bytes: int


class Model:
    def __enter__(self):
        command = [sys.executable, "-I", str(Path(__file__).with_name("model_server.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._port = int(self._process.stdout.readline())
        self.url = f"http://127.0.0.1:{self._port}/v1"
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()

    async def requests(self, batch):
        """Return a list of requests for each of the batch's runs that has made one."""
        return await asyncio.to_thread(self._read, batch)

    def _read(self, batch):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=30)) as connection:
            connection.request("GET", f"/log/{batch.id}")
            return [[Request(**request) for request in run] for run in json.load(connection.getresponse()).values()]
