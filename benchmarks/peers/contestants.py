"""One way to start, drive, kill and weigh each kind of contestant. Each instance has its own queue or database."""

import asyncio
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

import hardwon
from peers import storage
from peers.environments import environment
from peers.programs.orders import MAX_TURNS
from support.project import Project
from support.served import histories, history_bytes, soon

PROGRAMS = Path(__file__).with_name("programs")
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")
_NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}


class Failed(Exception):
    """A contestant could not do what a measure asks."""


class Contestant:
    def __init__(self, name, scratch, model):
        self.name, self.stack, self.model = name, scratch.stack, model
        self.folder = scratch.folder / f"{name}-{uuid.uuid4().hex[:8]}"
        self.folder.mkdir()

    async def start(self):
        """Start a process, and return once it takes work."""
        raise NotImplementedError

    async def kill(self):
        """Send the process SIGKILL, and return once it has gone."""
        raise NotImplementedError

    async def run(self, name, prompt):
        """Return a run's answer. Without a prompt, see a run through that a killed process began."""
        raise NotImplementedError

    async def stored(self, work):
        """Await one run, and return the parts of what it stored."""
        raise NotImplementedError

    def processes(self):
        """Return the ids of the processes that work for this contestant, by their titles."""
        raise NotImplementedError

    async def settle(self):
        """Wait for work that outlasts a run, so that the next contestant does not pay for it."""

    async def abandon(self, names):
        """Stop runs that cannot finish, and return the reason if one is known."""
        await self.kill()
        await self.start()

    async def aclose(self):
        await self.kill()


class Hardwon(Contestant):
    client = worker = None

    def __init__(self, name, scratch, model):
        super().__init__(name, scratch, model)
        self.project = Project(self.folder, self.stack, model.url)
        self.project.tools((PROGRAMS / "book.py").read_text() + "\n\npage = tool(idempotent=True)(page)\n")
        self.handles, self.unsettled = {}, []

    async def start(self):
        self.worker = await asyncio.to_thread(self.project.worker)
        if self.client is None:
            os.environ.update(self.project.env)
            self.client = await hardwon.connect(self.folder)

    async def kill(self):
        self.project.close()

    def processes(self):
        return {"worker": self.worker.popen.pid, "Temporal": self.stack.temporal().pid, "Neo4j": self.stack.neo4j().pid}

    async def run(self, name, prompt):
        if prompt:
            self.handles[name] = await self.client.start(prompt, max_turns=MAX_TURNS)
        result = await self.handles[name].outcome()
        del self.handles[name]
        if result.status != "completed":
            raise Failed(result.error.message if result.error else result.status)
        self.unsettled.append(result)
        return result.answer

    async def settle(self):
        ids = [result.id for result in self.unsettled]
        query = "MATCH (e:chain_execution {status: 'completed'}) WHERE e.id IN $ids RETURN count(e) AS recorded"
        await soon(lambda: self.stack.cypher(query, ids=ids)[0]["recorded"] == len(ids), timeout=600)
        if self.unsettled:
            self.last, self.unsettled = self.unsettled[-1], []

    async def stored(self, work):
        await work
        history = sum(len(history_bytes(history)) for history in await histories(self.client, self.last))
        journal = storage.folder(self.project.journal / self.last.id)
        return {"history": storage.Size(history), "journal": journal, "graph": storage.graph(self.stack, self.last.id)}

    async def abandon(self, names):
        for handle in filter(None, (self.handles.pop(name, None) for name in names)):
            with suppress(RPCError):
                await self.client.temporal.get_workflow_handle(handle.workflow_id).terminate()
        await super().abandon(names)

    async def aclose(self):
        await self.kill()
        if self.client:
            await self.client.close()


class Peer(Contestant):
    """A program of `programs/` in its own environment, which sees none of this machine's keys or endpoints."""

    process = None

    async def launch(self, *arguments):
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _NO_TELEMETRY
        env |= {"OPENAI_BASE_URL": self.model.url, "OPENAI_API_KEY": "unused"}
        package, _, variant = self.name.partition("+")
        program = PROGRAMS / f"on_{package.replace('-', '_')}.py"
        command = [environment(package) / "bin/python", program, *arguments, *filter(None, [variant])]
        pipe = asyncio.subprocess.PIPE
        with (self.folder / "log").open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *command, cwd=self.folder, env=env, stdin=pipe, stdout=pipe, stderr=log
            )
        while (line := await asyncio.wait_for(self.process.stdout.readline(), 120)) != b"ready\n":
            if not line:
                raise RuntimeError(f"{self.name} did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def processes(self):
        return {"worker": self.process.pid}

    async def kill(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.process.wait()


class OnTemporal(Peer):
    """A worker on hardwon's Temporal server. As with hardwon, runs are started from this process."""

    client = None

    async def start(self):
        address = self.stack.temporal().address
        await self.launch(address, self.folder.name)
        # Temporal's core logs its warnings to stdout, and a pipe that nobody reads would stop the worker.
        self.reading = asyncio.create_task(self.process.stdout.read())
        self.client = self.client or await Client.connect(address)

    def processes(self):
        return super().processes() | {"Temporal": self.stack.temporal().pid}

    async def run(self, name, prompt):
        if prompt:
            await self.client.start_workflow("Reader", prompt, id=name, task_queue=self.folder.name)
        self.last = self.client.get_workflow_handle(name)
        try:
            return await self.last.result()
        except WorkflowFailureError as error:
            raise Failed(str(error.cause)) from None

    async def stored(self, work):
        await work
        return {"history": storage.Size(len(history_bytes(await self.last.fetch_history())))}

    async def abandon(self, names):
        reason = None
        for name in names:
            with suppress(RPCError):  # it has ended, or never began
                reason = reason or await self._last_trouble(name)
                await self.client.get_workflow_handle(name).terminate()
        await super().abandon(names)
        return reason

    async def _last_trouble(self, name):
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self.client.namespace, execution=WorkflowExecution(workflow_id=name), maximum_page_size=3
        )
        events = (await self.client.workflow_service.get_workflow_execution_history_reverse(request)).history.events
        failures = (
            event.workflow_execution_terminated_event_attributes.reason
            or event.workflow_task_failed_event_attributes.failure.message
            for event in events
        )
        return next(filter(None, failures), None)


class Embedded(Peer):
    """A library that runs the agent in the process that asks for it."""

    async def start(self):
        await self.launch()
        self.waiting = {}
        self.listener = asyncio.create_task(self._listen(self.process, self.waiting))

    async def run(self, name, prompt):
        self.waiting[name] = asyncio.get_running_loop().create_future()
        self.process.stdin.write(json.dumps({"name": name, "prompt": prompt}).encode() + b"\n")
        outcome = await self.waiting[name]
        if "error" in outcome:
            raise Failed(outcome["error"])
        return outcome["answer"]

    async def stored(self, work):
        before = storage.sqlite(self.folder / "state.sqlite")
        await work
        after = storage.sqlite(self.folder / "state.sqlite")
        return {"SQLite": storage.Size(after.data - before.data, after.disk - before.disk)}

    @staticmethod
    async def _listen(process, waiting):
        async for line in process.stdout:
            outcome = json.loads(line)
            if not (future := waiting.pop(outcome["name"])).done():
                future.set_result(outcome)
        for future in waiting.values():
            if not future.done():
                future.set_result({"error": "its process ended"})
