"""A worker with no Temporal: the real scheduler and the real activities, on a journal in a folder."""

import asyncio
import time

from temporalio.testing import ActivityEnvironment

from hardwon.activities.definitions import Activities
from hardwon.activities.runtime import Runtime
from hardwon.core import payloads
from hardwon.core.position import Kind, in_order
from hardwon.core.records import Ask
from hardwon.journal.journal import Journal
from hardwon.journal.rate_limit import Pacer
from hardwon.journal.stores.folder import FolderStore
from hardwon.llm.endpoints import Endpoints
from hardwon.settings.loading import load_settings
from hardwon.temporal.launch import new_execution_id
from hardwon.tools.loading import ToolTable
from hardwon.util.secrets import Scrubber
from hardwon.workflows import signals
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext
from hardwon.workflows.steps import run_root
from support.workflow_runtime import WorkflowRuntime, through_temporal


class ServerlessWorker:
    def __init__(self, project, monkeypatch, *tools, store=FolderStore, chains=()):
        settings = load_settings(project.folder)
        self.folder = project.folder / "journal"
        self.journal = Journal(store(self.folder), "p", Scrubber())
        self.journal.patient = True
        self.runtime = runtime = Runtime(
            settings=settings,
            owner="worker",
            temporal="none",
            journal=self.journal,
            graph=None,
            memory=None,
            projections={},
            housekeeping_queue="none",
            endpoints=Endpoints(settings),
            pacer=Pacer(self.journal.store),
            tools=ToolTable({tool.name: tool for tool in tools}, {chain.name: chain for chain in chains}),
        )
        self._activities = Activities(runtime)
        WorkflowRuntime(monkeypatch, self.perform, poll=0.002)

    async def perform(self, name, argument):
        return await ActivityEnvironment().run(getattr(self._activities, name.removeprefix("hardwon.")), argument)

    async def start(self, **given):
        if not given.keys() & {"retry", "fork"}:
            given = {"request": "Do the job"} | given
        return await self.perform(payloads.START_RUN, payloads.StartRun(given, new_execution_id(), time.time()))

    async def finish(self, state, approve=False):
        """Run to the end, and give the same answer to every request for approval. Return the run's result."""
        run = RunContext(through_temporal(state))
        task = asyncio.create_task(run_root(FrameContext(run, run.state.root)))
        while not (await asyncio.wait([task], timeout=0.01))[0]:
            for frame in run.asking():
                signals.decide(run, approve, frame.request)
        task.result()
        return await self.perform(payloads.END_RUN, payloads.EndRun(state.run))

    async def run(self, approve=False, **given):
        return await self.finish(await self.start(**given), approve)

    async def asked(self, result):
        """Return a run's requests for approval."""
        run = self.journal.run(result["id"])
        return [await run.need(at, Ask) for at in in_order(await run.positions()) if at.kind is Kind.ASK]
