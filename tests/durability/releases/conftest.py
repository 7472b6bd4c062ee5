"""Restores the recording that a test file names in RELEASE, reads it, and goes on with its runs."""

import asyncio
from dataclasses import dataclass, field

import pytest

from hardwon.testing import ScriptedModel
from support.project import Project, Stack
from support.releases import reading, scenario, storage
from support.releases.release import Release, connected
from support.releases.scenario import PROJECT, REQUESTS, SCOPE
from support.served import soon

pytest.register_assert_rewrite("support.releases.checks")


@dataclass
class Finished:
    """What came of going on with a release's unfinished and failed runs."""

    results: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    ledger_before_answers: list = field(default_factory=list)
    ledger: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def sent(self, model, turn):
        (request,) = [request for request in self.requests if scenario.turn_of(request) == (model, turn)]
        return request


@pytest.fixture(scope="module")
def release(request):
    return Release(storage.FIXTURES / request.module.RELEASE)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(scenario.script(recording=False)) as model:
        yield model


@pytest.fixture(scope="module")
def restored(release, model, tmp_path_factory):
    """The recorded project on a stack of its own, as a user has it just after an upgrade."""
    folder = tmp_path_factory.mktemp("release")
    stack = Stack(folder / "home")
    project = Project(folder / "project", stack, model.url)
    project.name = PROJECT
    project.env |= scenario.environment(model)
    storage.restore_files(project.folder, release.project)
    storage.restore_files(stack.home, release.home)
    storage.restore_temporal(stack, (release.folder / "temporal.db.xz").read_bytes())
    try:
        stack.up()
        storage.restore_graph(stack, release.graph)
        yield project
    finally:
        project.close()
        stack.down()


@pytest.fixture(scope="module")
def opened(release, restored):
    """What today's code reads before any run goes on."""

    async def read_memory():
        async with connected(restored) as client:
            recalled = {name: await client.memory.recall(request, scope=SCOPE) for name, request in REQUESTS.items()}
            return {
                "recalled": recalled,
                "clusters": await client.memory.failures(scope=SCOPE),
                "listed": await client.list(limit=1000),
            }

    found = asyncio.run(read_memory()) | {"output": reading.read(restored, release.ended)}
    return found | {"paused": restored.json("list", "--status", "paused"), "graph": storage.dump_graph(restored.stack)}


@pytest.fixture(scope="module")
def finished(release, restored, opened, model):
    def new_lines():
        return restored.ledger()[len(release.ledger) :]

    async def finish():
        done = Finished()
        async with connected(restored) as client:
            handles = {name: await client.get(id) for name, id in release.unfinished.items()}
            for name, process in resumed.items():
                handles[name] = await client.get(process.execution())
            for name in ("tool-approval", "step-approval", "fork", "step-in-doubt"):
                (done.asked[name],) = await soon(handles[name].approvals)
            done.ledger_before_answers = new_lines()
            for name, asked in done.asked.items():
                await (handles[name].reject if name == "fork" else handles[name].approve)(asked.call, by="tester")
            if release.folder.name != "0.1":  # its interrupted tool steps fail, where later ones wait for a person
                for _ in range(2):
                    asked, *_ = await soon(handles["fan-out"].approvals)
                    await handles["fan-out"].reject(asked.call, by="tester")
            done.results = {name: await handle.outcome() for name, handle in handles.items()}
        return done

    restored.write("go", "")
    model.requests.clear()
    resumed = {name: restored.spawn("resume", release.ended[name]) for name in ("agent-in-doubt", "step-in-doubt")}
    resumed["paused"] = restored.spawn("resume", release.unfinished["paused"])
    restored.worker()
    done = asyncio.run(asyncio.wait_for(finish(), 180))
    for process in resumed.values():
        assert process.wait() == 0, process.stderr
    done.ledger, done.requests = new_lines(), list(model.requests)
    return done
