"""Random programs give the result and the ledger of an undisturbed run, wherever their worker dies."""

import asyncio
import json
import random
from pathlib import Path

import pytest

import hardwon
from hardwon.core.position import Kind, Position
from hardwon.journal.stores.folder import FolderStore
from support import random_programs
from support.chains import echo
from support.random_programs import TOOLS, expected, generate, interpret, witness
from support.served import soon
from support.serverless import ServerlessWorker


class Died(BaseException):
    """The worker died in an activity."""


class DyingWorker(ServerlessWorker):
    """Dies just before or after random writes, loses its coroutines, and runs the activity again as Temporal would."""

    def __init__(self, project, monkeypatch, rng, rate):
        class Store(FolderStore):
            async def create(store, key, data):
                position = Position.parse(key.rpartition("/")[2])
                # A death within a tool call leaves the call in doubt, which is not an undisturbed run's course.
                is_at_risk = position and position.kind in (Kind.HANDOVER, Kind.BEGIN, Kind.END) and position.frame
                dies = is_at_risk and rng.random() < rate
                if dies and rng.random() < 0.5:
                    raise Died
                created = await super().create(key, data)
                if dies:
                    raise Died
                return created

        super().__init__(project, monkeypatch, *TOOLS, store=Store, chains=[interpret])
        self.deaths = 0

    async def perform(self, name, argument):
        while True:
            try:
                return await super().perform(name, argument)
            except Died:
                self.deaths += 1
                await self.runtime.functions.close()


@pytest.mark.parametrize("rate", [0, 0.2], ids=["undisturbed", "dying"])
async def test_a_death_at_any_write_changes_nothing(offline, model, monkeypatch, rate):
    model.script(echo)
    worker, effects = DyingWorker(offline, monkeypatch, random.Random(1), rate), []
    for seed in range(25 if rate else 5):
        program = generate(seed)
        result = await worker.run(request=f"p{seed}", chain="interpret", inputs={"program": program})
        assert result["error"] is None, (seed, program)
        assert json.loads(result["answer"]) == expected(program, f"p{seed}", effects), (seed, program)
    assert sorted(offline.ledger()) == sorted(effects)
    assert len({request.last for request in model.requests}) == len(model.requests)
    assert worker.deaths > 100 if rate else not worker.deaths


async def test_killed_workers_and_continue_as_new_change_nothing(project, model):
    project.write("tools.py", Path(random_programs.__file__).read_text())
    project.configure("graph = false\n[worker]\nhistory_events = 60")
    model.script(echo)
    rng, programs, effects = random.Random(2), {f"p{seed}": generate(seed) for seed in range(100, 106)}, []
    wanted = [expected(program, name, effects) for name, program in programs.items()]

    def done():
        return sorted(path.name.split()[1] for path in project.folder.glob("effect *"))

    async with await hardwon.connect(project.folder) as client:
        handles = [
            await client.start(name, chain="interpret", inputs={"program": program, "acting": "act_with_key"})
            for name, program in programs.items()
        ]
        for count in sorted(rng.sample(range(1, len(effects)), 2)):
            worker = project.spawn("worker")
            await soon(lambda: len(done()) >= count, timeout=120)  # noqa: B023
            worker.kill()
        project.spawn("worker")
        results = await asyncio.gather(*(handle.result() for handle in handles))
    assert [result.output for result in results] == wanted
    assert done() == sorted(effects)


async def test_a_wide_gather_keeps_the_workflows_state_small_and_asyncios_tools_replay(offline, monkeypatch):
    @hardwon.chain
    async def wide(run, request):
        numbers = await asyncio.gather(*(run.tool(witness, str(number)) for number in range(30)))
        limit, queue = asyncio.Semaphore(2), asyncio.Queue()

        async def produce(value):
            async with limit:
                await queue.put(await run.tool(witness, value))

        async with asyncio.TaskGroup() as group:
            for value in "abc":
                group.create_task(produce(value))
        order = [queue.get_nowait() for _ in "abc"]
        order += [await first for first in asyncio.as_completed([run.tool(witness, value) for value in "xyz"])]
        return [numbers, sorted(await run.tool(witness, "".join(order)))]

    class Forgetful(ServerlessWorker):
        async def perform(self, name, argument):
            await self.runtime.functions.close()
            result = await super().perform(name, argument)
            batches.append(len(result.calls) if name == "hardwon.advance" else 0)
            return result

    monkeypatch.setattr("hardwon.limits.OPEN_CALLS", 7)
    batches = []
    result = await Forgetful(offline, monkeypatch, witness, chains=[wide]).run(chain="wide")
    assert json.loads(result["answer"]) == [[str(number) for number in range(30)], list("abcxyz")]
    assert max(batches) == 7
