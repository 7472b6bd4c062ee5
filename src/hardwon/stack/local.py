"""The local stack of one home: Temporal, Neo4j and a small model, as ordinary detached processes."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_cache_path

from hardwon.errors import StackError
from hardwon.stack.cache import Cache, Install
from hardwon.stack.model_server import ModelServer, model_name
from hardwon.stack.neo4j_server import USERNAME, Neo4jServer
from hardwon.stack.ollama_server import CONTEXT_WINDOW
from hardwon.stack.ports import LOOPBACK
from hardwon.stack.process import Record
from hardwon.stack.server import Server
from hardwon.stack.temporal_server import NAMESPACE, TemporalServer

__all__ = [
    "DEFAULT_MODEL",
    "MODEL_CONTEXT_WINDOW",
    "LocalStack",
    "ModelInfo",
    "Neo4jInfo",
    "TemporalInfo",
    "default_cache",
    "model_name",
]

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
_EMBEDDINGS = "models/xenova--all-minilm-l6-v2"
MODEL_CONTEXT_WINDOW = CONTEXT_WINDOW


def default_cache() -> Path:
    return Path(os.environ.get("HARDWON_CACHE") or user_cache_path("hardwon"))


@dataclass(frozen=True)
class TemporalInfo:
    running: bool
    address: str
    namespace: str
    pid: int
    cli: str
    ui: str
    warning: str | None = None
    """Set while other users of the machine can reach the server."""


@dataclass(frozen=True)
class Neo4jInfo:
    running: bool
    uri: str
    username: str
    password: str = field(repr=False)
    pid: int


@dataclass(frozen=True)
class ModelInfo:
    running: bool
    base_url: str
    name: str
    context_window: int
    pid: int
    warning: str | None = None
    """Set while other users of the machine can reach the server."""


class LocalStack:
    """Starts, describes and stops the servers of one home. Safe across threads and processes.

    `temporal`, `neo4j` and `model` describe a server as it was last started, or return None if it never
    was. The `start_` methods install what is missing and return once the server answers.
    """

    def __init__(
        self, home: Path, *, cache: Path | None = None, report: Callable[[str], None] = lambda line: None
    ) -> None:
        cache = cache or default_cache()
        self._home = home.expanduser().absolute()
        self._cache = Cache(cache.expanduser().absolute(), report)
        self._temporal = TemporalServer(self._home / "stack/temporal", self._cache)
        self._neo4j = Neo4jServer(self._home / "stack/neo4j", self._cache)
        self._model = ModelServer(self._home / "stack/model", self._cache, DEFAULT_MODEL)

    def temporal(self) -> TemporalInfo | None:
        record = self._temporal.slot.read()
        return self._describe_temporal(record) if record else None

    def neo4j(self) -> Neo4jInfo | None:
        record = self._neo4j.slot.read()
        return self._describe_neo4j(record) if record else None

    def model(self) -> ModelInfo | None:
        record = self._model.slot.read()
        return self._describe_model(record) if record else None

    def start_temporal(self) -> TemporalInfo:
        return self._describe_temporal(self._start(self._temporal))

    def start_neo4j(self) -> Neo4jInfo:
        return self._describe_neo4j(self._start(self._neo4j))

    def start_model(self, repo: str = DEFAULT_MODEL) -> ModelInfo:
        """Serve a Hugging Face model, beside any others that the cache holds."""
        return self._describe_model(self._start(ModelServer(self._model.folder, self._cache, repo)))

    def embedding_model(self) -> Path | None:
        return self._cache.find(_EMBEDDINGS)

    def install_embedding_model(self) -> Path:
        def build(install: Install) -> None:
            install.download(
                "embedding_model.py", str(install.target), advice="Check that Hugging Face can be reached."
            )

        try:
            return self._cache.ensure(_EMBEDDINGS, "the embedding model", build)
        except OSError as exc:
            raise StackError(f"Could not install the embedding model: {exc}. Check HARDWON_CACHE.") from exc

    def down(self) -> list[str]:
        """Stop this home's servers and keep their data. Return which of temporal, neo4j and model were running."""
        from concurrent.futures import ThreadPoolExecutor

        servers = {"temporal": self._temporal, "neo4j": self._neo4j, "model": self._model}
        try:
            with ThreadPoolExecutor(len(servers)) as pool:
                stops = {name: pool.submit(server.stop) for name, server in servers.items()}
            return [name for name, stop in stops.items() if stop.result()]
        except OSError as exc:
            raise StackError(f"Could not stop the local stack: {exc}. Check who owns {self._home}.") from exc

    def _start(self, server: Server) -> Record:
        if record := server.current():
            return record
        try:
            self._make_home()
            return server.start()
        except OSError as exc:
            raise StackError(
                f"Could not start {server.title}: {exc}. Check that {self._home} (HARDWON_HOME) and "
                f"{self._cache.folder} (HARDWON_CACHE) are writable folders on a disk with free space."
            ) from exc

    def _make_home(self) -> None:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._home / "stack").mkdir(mode=0o700, exist_ok=True)
        status = self._home.stat()
        # A home that is also a shared folder, such as /tmp, must stay open to others.
        if status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX:
            self._home.chmod(0o700)

    def _describe_temporal(self, record: Record) -> TemporalInfo:
        return TemporalInfo(
            running=self._temporal.running(record),
            address=f"{LOOPBACK}:{record.ports[0]}",
            namespace=NAMESPACE,
            pid=record.pid,
            cli=record.program,
            ui=f"http://{LOOPBACK}:{record.ports[1]}",
            warning=self._temporal.warning(record),
        )

    def _describe_neo4j(self, record: Record) -> Neo4jInfo:
        return Neo4jInfo(
            running=self._neo4j.running(record),
            uri=f"bolt://{LOOPBACK}:{record.ports[0]}",
            username=USERNAME,
            password=self._neo4j.password(),
            pid=record.pid,
        )

    def _describe_model(self, record: Record) -> ModelInfo:
        return ModelInfo(
            running=self._model.running(record),
            base_url=f"http://{LOOPBACK}:{record.ports[0]}/v1",
            name=model_name(record.serves),
            context_window=CONTEXT_WINDOW,
            pid=record.pid,
            warning=self._model.warning(record),
        )
