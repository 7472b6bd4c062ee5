"""A project with a worker and a scripted model, and the four interfaces through which it is timed."""

import asyncio
import json
import os
import re
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, chdir, contextmanager
from functools import cached_property

from apis import MODELS, model_entry
from temporalio.client import Client as TemporalClient

import hardwon
from hardwon.testing import ScriptedModel, call
from support.measuring import Dashboard
from support.project import Project
from support.proxy import Proxy
from support.s3 import s3_server

S3_LATENCY = 0.03
TOOLS = """
    import hardwon

    @tool(idempotent=True)
    def next_order(left: int) -> str:
        return f"{left - 1} orders left.".ljust(1000, "x")

    @hardwon.chain
    async def function(run, request, calls: int):
        for number in range(calls):
            await (run.tool(next_order, number) if number % 2 else run.agent("check", f"Check order {number}"))
        return "done"
"""


def count_down(request):
    """Call the tool for as long as the last message says that orders are left."""
    left = re.search(r"([1-9]\d*) orders left", request.last)
    return call("next_order", left=int(left[1])) if left else "done"


def unique():
    return uuid.uuid4().hex[:12]


class Bench:
    def __init__(self, project, model, client, temporal, s3_link):
        self.project, self.model, self.client, self.temporal = project, model, client, temporal
        self.seconds = None
        """How long the last `timed` block took."""
        self._s3_link = s3_link
        self._prepared = {}

    @contextmanager
    def timed(self, model_calls=0):
        """Time a block, which must make this many model calls. S3 is slow only here, so that preparing is quick."""
        self.model.requests.clear()
        if self._s3_link:
            self._s3_link.latency = S3_LATENCY
        began = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - began
        if self._s3_link:
            self._s3_link.latency = 0
        assert len(self.model.requests) == model_calls, f"{len(self.model.requests)} of {model_calls} model calls"

    async def once(self, prepare, size):
        """Return what `prepare` makes for a size. The rows that only read it share it."""
        if (prepare, size) not in self._prepared:
            self._prepared[prepare, size] = await prepare(self, size)
        return self._prepared[prepare, size]

    @cached_property
    def dashboard(self):
        return Dashboard(self.project)

    async def cli(self, *arguments):
        return await asyncio.to_thread(self.project.json, *map(str, arguments))

    async def workflow(self, given):
        return await self.temporal.execute_workflow("ChainWorkflow", given, id=unique(), task_queue=self.project.name)

    async def run(self, interface, request, files=(), **options):
        """See a run through to its answer, and return its id."""
        if interface == "cli":
            inputs = options.pop("inputs", {})
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            flags += [f"--input={name}={json.dumps(value)}" for name, value in inputs.items()]
            result = await self.cli("run", request, *flags, *(f"--file={path}" for path in files))
        elif interface == "temporal":
            result = await self.workflow({"request": request, **options})
        else:
            handle = await self.client.start(request, files=[hardwon.File(path) for path in files], **options)
            result = (await handle.result()).to_dict()
        assert result["status"] == "completed", result
        return result["id"]


@asynccontextmanager
async def open_bench(scratch, journal):
    """Yield a bench whose journal is in a `folder` or in `s3`."""
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(count_down))
        project, s3_link = Project(scratch.folder / journal, scratch.stack, model.url), None
        if journal == "s3":
            (folder := scratch.folder / "bucket").mkdir()
            project.env |= stack.enter_context(s3_server(folder))
            s3_link = Proxy(project.env["AWS_ENDPOINT_URL"])
            stack.callback(s3_link.close)
            project.env |= {"AWS_ENDPOINT_URL": f"http://{s3_link.address}", "HARDWON_STORE": "s3://journal/wide"}
        stack.callback(project.close)
        project.tools(TOOLS, "\n".join(model_entry(provider, provider, model.url) for provider in MODELS))
        project.write("chains/fan-out.yaml", "steps: [{name: check, for_each: inputs.orders}]")
        os.environ.update(project.env)
        stack.enter_context(chdir(project.folder))
        project.worker()
        temporal = await TemporalClient.connect(scratch.stack.temporal().address)
        async with await hardwon.connect() as client:
            yield Bench(project, model, client, temporal, s3_link)
