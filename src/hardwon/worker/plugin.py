"""HardwonPlugin, which runs chains on a Temporal worker that a team already has."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path

from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from hardwon.activities.definitions import Activities
from hardwon.core.chain import PythonChain
from hardwon.settings.loading import load_settings
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan
from hardwon.tools.loading import Declared
from hardwon.worker.main import worker_lifecycle
from hardwon.worker.services import Services
from hardwon.worker.task_queues import serve
from hardwon.worker.wiring import open_runtime, project_tools
from hardwon.workflows.chain import ChainWorkflow
from hardwon.workflows.user_activity import ActivityWorkflow


class HardwonPlugin(SimplePlugin):
    """Adds ChainWorkflow and its activities to a worker, and does the project's housekeeping beside it.

    The client's data converter, codec and interceptors stay as they are. Nothing is installed or started.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        tools: Iterable[AnyTool | LibraryTool | PythonChain] = (),
        lifespan: Lifespan | None = None,
    ) -> None:
        super().__init__("hardwon", workflows=[ChainWorkflow, ActivityWorkflow], workflow_runner=_with_passthrough)
        self._services = Services(load_settings(Path(folder) if folder else None))
        self._tools: list[Declared | LibraryTool] = [*tools, *filter(None, [lifespan])]
        self._activities: dict[str, Activities] = {}

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        activities = self._activities[config["task_queue"]] = Activities()
        config["activities"] = [*config.get("activities", ()), *activities.for_chains()]
        return super().configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        # A client passes its plugins to every worker made from it. The housekeeping workers must not get this plugin.
        options = worker.client.config(active_config=True)
        options["plugins"] = []
        client, toolbox = Client(**options), project_tools(self._services.settings, self._tools)
        activities = self._activities[worker.task_queue]
        async with (
            open_runtime(self._services, client, toolbox) as runtime,
            worker_lifecycle(client, runtime, worker.task_queue, worker.config(active_config=True).get("identity")),
        ):
            activities.runtime = runtime
            async with serve(client, activities, None, keep_house=True, drain=runtime.settings.file.worker.drain):
                await next(worker)


def _with_passthrough(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Return a workflow runner whose sandbox does not import hardwon again for every run."""
    runner = runner or SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("hardwon"))
    return runner
