"""Locates, starts and opens the services that a project's settings name: Temporal, Neo4j and the journal."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from hardwon.embeddings import Embedder
from hardwon.embeddings.local import LocalEmbedder
from hardwon.errors import HardwonError, StackError, UsageError
from hardwon.graph.connection import Connection, GraphAddress
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.journal.stores.base import Store
from hardwon.journal.stores.folder import FolderStore
from hardwon.learning.example_selection import ExampleLimits
from hardwon.learning.index import Index
from hardwon.learning.recall import Memory
from hardwon.settings import models
from hardwon.settings.loading import Settings, is_store_url
from hardwon.stack.local import LocalStack
from hardwon.temporal.converter import CONVERTER
from hardwon.util.http import without_login
from hardwon.util.text import shorten

Report = Callable[[str], None]

_CONNECT_TIMEOUT = 10


class TemporalUnavailable(HardwonError):
    """Temporal does not answer."""


def silent(line: str) -> None:
    """Report nothing."""


@dataclass(frozen=True)
class Services:
    """A project's services.

    A service is local if the settings give no address for it, or give the address that `hardwon env` printed.
    """

    settings: Settings
    report: Report = silent

    @property
    def stack(self) -> LocalStack:
        return LocalStack(self.settings.home, cache=self.settings.cache, report=self.report)

    @property
    def temporal_is_local(self) -> bool:
        named, local = self.temporal_options().get("target_host"), self.stack.temporal()
        return self.settings.local_stack and (not named or (local is not None and named == local.address))

    def is_local_temporal(self, client: Client) -> bool:
        """Return whether a client, which may be the user's own, is connected to the local stack."""
        local = self.stack.temporal() if self.settings.local_stack else None
        return local is not None and local.address == client.service_client.config.target_host

    @property
    def graph_is_local(self) -> bool:
        named, local = self.settings.env.get("NEO4J_URI"), self.stack.neo4j()
        wanted = self.settings.local_stack and self.settings.file.graph
        return wanted and (not named or (local is not None and named == local.uri))

    async def start(self, *, temporal: bool = True, model: bool = False, strict: bool = False) -> None:
        """Start the local services that are not running.

        Chains can run without Neo4j and the embedding model, so a failure to start those is only reported, unless
        `strict` is set.
        """

        def optional(start: Callable[[], object], consequence: str) -> None:
            try:
                start()
            except StackError as error:
                if strict:
                    raise
                self.report(f"{error}\n{consequence}")

        file, stack = self.settings.file, self.stack
        if model and not self.settings.local_stack:
            raise UsageError("HARDWON_LOCAL_STACK is false, so there is no local model. Choose another model.")
        starts: list[Callable[[], object]] = []
        if temporal and self.temporal_is_local:
            starts.append(stack.start_temporal)
        if model:
            starts.append(partial(stack.start_model, file.local_model))
        if self.graph_is_local:
            starts.append(
                partial(optional, stack.start_neo4j, "Runs go on, and are recorded in the graph when it is up.")
            )
        if (
            self.settings.local_stack
            and file.graph
            and file.learning.embeddings == "local"
            and find_spec("onnxruntime")
        ):
            hint = 'Lessons are recalled by their words. To stop trying, set learning.embeddings = "none".'
            starts.append(partial(optional, stack.install_embedding_model, hint))
        await asyncio.gather(*map(asyncio.to_thread, starts))

    async def connect_temporal(self) -> Client:
        options = self.temporal_options()
        if not options.get("target_host"):
            if not self.settings.local_stack:
                raise UsageError("HARDWON_LOCAL_STACK is false, so Temporal must be named. Set TEMPORAL_ADDRESS.")
            if (local := self.stack.temporal()) is None:
                raise TemporalUnavailable("There is no Temporal to talk to. Run `hardwon up`, or set TEMPORAL_ADDRESS.")
            options["target_host"] = local.address
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await Client.connect(**options, data_converter=CONVERTER)
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise TemporalUnavailable(
                f"Temporal at {without_login(options['target_host'])} cannot be used. Start it with `hardwon up`, "
                "or check TEMPORAL_ADDRESS, TEMPORAL_API_KEY and TEMPORAL_TLS_*. "
                f"({self.settings.scrubber().error(shorten(str(error), 300))})"
            ) from None

    def graph_address(self) -> GraphAddress:
        env, local = self.settings.env, self.stack.neo4j()
        if self.graph_is_local and local:
            return GraphAddress(local.uri, local.username, local.password)
        return GraphAddress(
            env.get("NEO4J_URI", ""),
            env.get("NEO4J_USERNAME", "neo4j"),
            env.get("NEO4J_PASSWORD", ""),
            env.get("NEO4J_DATABASE"),
        )

    def graph_name(self) -> str:
        """Return a name that identifies the project's graph. The local graph keeps its name if its port changes."""
        if not self.settings.file.graph:
            return "none"
        address = self.graph_address()
        return "local" if self.graph_is_local else f"{address.uri}/{address.database or ''}"

    def open_graph(self) -> Graph | None:
        if self.settings.file.graph and not self.settings.local_stack and "NEO4J_URI" not in self.settings.env:
            raise UsageError("HARDWON_LOCAL_STACK is false, so Neo4j must be named. Set NEO4J_URI, or graph = false.")
        return Graph(Connection(self.graph_address), self.settings.project) if self.settings.file.graph else None

    def open_memory(self, graph: Graph | None) -> Memory | None:
        """Return the lesson memory of a graph, with the configured embedder, or None if there is no graph."""
        if graph is None:
            return None
        chosen = self.settings.file.learning
        embedder: Embedder | None = None
        if chosen.embeddings == "local":
            embedder = LocalEmbedder(self.stack.embedding_model)
        elif chosen.embeddings != "none":
            from hardwon.embeddings.remote import RemoteEmbedder

            try:
                name = models.resolve(self.settings, chosen.embeddings, with_fallback=False).name
                embedder = RemoteEmbedder(models.address(self.settings, chosen.embeddings), name)
            except UsageError as error:
                raise UsageError(
                    f"learning.embeddings is {chosen.embeddings!r}, which cannot be called. {error}"
                ) from None
        examples = ExampleLimits(chosen.examples, chosen.example_tokens, chosen.example_threshold)
        return Memory(Index(graph, embedder), chosen.threshold, examples)

    def open_journal(self) -> Journal:
        local = self.stack.neo4j()
        return Journal(
            self._open_store(), self.settings.project, self.settings.scrubber(local.password if local else "")
        )

    def _open_store(self) -> Store:
        location = self.settings.store
        if not is_store_url(location):
            return FolderStore(Path(location))
        if not location.startswith("s3://") or without_login(location) != location:
            raise UsageError(f"HARDWON_STORE takes a folder or s3://bucket/prefix, not {without_login(location)}.")
        from hardwon.journal.stores.s3 import S3Store

        self.settings.share("AWS_")
        return S3Store(location, self.settings.env)

    def temporal_options(self) -> dict[str, Any]:
        """Return the arguments for Temporal's `Client.connect`, from its config file and the TEMPORAL_* variables."""
        try:
            return dict(ClientConfig.load_client_connect_config(override_env_vars=self.settings.env))
        except RuntimeError as error:
            raise UsageError(f"Temporal's settings cannot be read: {error}. Check the TEMPORAL_* variables.") from None
