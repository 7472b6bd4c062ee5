"""Builds the Runtime that a worker's activities use, and the table of its tools."""

from __future__ import annotations

import logging
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from temporalio.client import Client

from hardwon.activities.alerts import Alerts
from hardwon.activities.runtime import Projection, Runtime
from hardwon.core import queues
from hardwon.errors import HardwonError
from hardwon.functions.loading import chain_files
from hardwon.graph.connection import GraphTooNew, GraphUnavailable
from hardwon.graph.graph import Graph
from hardwon.journal.rate_limit import Pacer
from hardwon.learning.recall import Memory, describe_past_runs
from hardwon.learning.redaction import Redactor
from hardwon.llm.endpoints import Endpoints
from hardwon.settings import models, telemetry
from hardwon.settings.loading import Settings
from hardwon.sinks import graph as graph_sink
from hardwon.sinks.lesson_writer import LessonWriter
from hardwon.temporal.lookup import namespace_id
from hardwon.tools import event_loop
from hardwon.tools.builtin import ask_user, calculator, check_plan, order_tasks, past_runs_tool, search_tool
from hardwon.tools.definition import AnyTool, LibraryTool
from hardwon.tools.loading import Declared, Toolbox, ToolTable, load_tools
from hardwon.worker.services import Services

log = logging.getLogger("hardwon")


def project_tools(settings: Settings, more: Iterable[Declared | LibraryTool] = ()) -> Toolbox:
    """Load the project's tools and Python chains. One in `more` replaces the project's of the same name."""
    project, given = load_tools(settings.file.tools, settings.root, chain_files(settings.chains)), Toolbox()
    for item in more:
        given.add(item)
    toolbox = Toolbox(
        project.tools | given.tools, given.lifespan or project.lifespan, chains=project.chains | given.chains
    )
    if settings.file.mcp:
        from hardwon.tools.mcp import Server

        toolbox.servers = [Server(name, settings) for name in settings.file.mcp]
    return toolbox


async def all_tools(settings: Settings, toolbox: Toolbox, memory: Memory | None = None) -> dict[str, AnyTool]:
    """Return the built-in, project and MCP tools by name. This starts the project's MCP servers.

    A project's tool replaces a built-in tool of the same name.
    """
    built_in: list[AnyTool] = [calculator, order_tasks, check_plan, ask_user]
    built_in.append(past_runs_tool(partial(describe_past_runs, memory)))
    if settings.file.search:
        built_in.append(search_tool(settings.file.search, settings.file.search_contact))
    for tool in built_in:
        tool.on_worker_loop = True
    await toolbox.discover(tool.name for tool in built_in)
    return ToolTable({tool.name: tool for tool in built_in} | toolbox.tools | (toolbox.served or {}), toolbox.chains)


@asynccontextmanager
async def open_runtime(services: Services, client: Client, toolbox: Toolbox) -> AsyncIterator[Runtime]:
    """Open the journal, the graph, the sinks, the tools and the lifespan, and close them when the block ends."""
    settings, journal, graph = services.settings, services.open_journal(), services.open_graph()
    store, owner = await journal.identity(), uuid.uuid4().hex
    journal.patient = True
    queue = queues.housekeeping(store, services.graph_name())
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(journal.store.presence(owner))
        stack.push_async_callback(toolbox.close)
        projections: dict[str, Projection] = {}
        memory, endpoints = services.open_memory(graph), Endpoints(settings)
        if graph and memory:
            stack.push_async_callback(graph.connection.close)
            await _prepare_graph(graph)
            projections["graph"] = Projection(queue, partial(graph_sink.project, memory.index))
            if memory.index.embedder:
                stack.push_async_callback(memory.index.embedder.close)
            if alias := settings.file.learning.writer:
                writer = LessonWriter(memory.index, endpoints, models.resolve(settings, alias))
                projections["lessons"] = Projection(f"{queue}-lessons", writer.project, live=False, awaited=False)
        runtime = Runtime(
            settings=settings,
            owner=owner,
            temporal=await namespace_id(client),
            journal=journal,
            graph=graph,
            memory=memory,
            projections=projections,
            housekeeping_queue=queue,
            endpoints=endpoints,
            pacer=Pacer(journal.store),
            on_local_stack=services.is_local_temporal(client),
            tools=await all_tools(settings, toolbox, memory),
        )
        if memory:
            memory.index.redactor = Redactor(runtime.tools)
        stack.push_async_callback(runtime.endpoints.close)
        stack.push_async_callback(runtime.functions.close)
        if notify := settings.file.notify:
            runtime.alerts = Alerts(client, store, notify, settings.env.get(notify.secret_env))
            journal.before_write.append(runtime.alerts.before_write)
        projections |= _span_sinks(runtime, store, stack)
        if toolbox.lifespan:
            try:
                runtime.deps = await stack.enter_async_context(event_loop.entered(toolbox.lifespan))
            except Exception as error:
                reason = journal.scrub.error(f"{type(error).__name__}: {error}")
                raise HardwonError(
                    f"The project's @lifespan failed to start: {reason}\nCorrect it, then try again."
                ) from error
        yield runtime


def _span_sinks(runtime: Runtime, store: str, stack: AsyncExitStack) -> dict[str, Projection]:
    """Return a projection for each tracing backend that the environment configures."""
    settings = runtime.settings
    otlp, langsmith = telemetry.otlp(settings.env, "TRACES"), telemetry.langsmith(settings.env, settings.project)
    if not otlp and not langsmith:
        return {}
    from hardwon.sinks.spans import SpanSink
    from hardwon.tracing import backends, context

    chosen = [backends.langsmith_backend(langsmith)] if langsmith else []
    if otlp:
        settings.share("OTEL_")
        chosen.append(collector := backends.otlp_backend(otlp))
        stack.push_async_callback(backends.flush_tool_spans)
        runtime.around_tool = lambda run, position: context.inside(run, position, sampled=collector.sampled(run))
    return {
        backend.name: Projection(
            queues.housekeeping(store, backend.address),
            SpanSink(backend).project,
            live=not backend.oldest,
            awaited=False,
        )
        for backend in chosen
    }


async def _prepare_graph(graph: Graph) -> None:
    """Prepare the graph's schema, and raise GraphTooNew for a graph that this release must not write to.

    An unreachable graph is not an error: runs are written to it once it is back.
    """
    try:
        await graph.connection.prepare()
    except GraphTooNew:
        raise
    except GraphUnavailable as error:
        log.debug("%s", error)
