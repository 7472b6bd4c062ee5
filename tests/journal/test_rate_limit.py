import asyncio

import hardwon
from hardwon.journal.rate_limit import Pacer
from hardwon.journal.stores.folder import FolderStore
from hardwon.testing import calls
from support.served import finish, served, soon


async def test_requests_per_second_holds_across_workers(project, model):
    project.configure("[models.gpt-4o]\nrequests_per_second = 4")
    model.script(lambda request: "done")
    async with served(project) as client, served(project):
        results = await asyncio.gather(*(finish(client) for _ in range(16)))
    assert {result.answer for result in results} == {"done"}
    first = min(int(result.id.split("-")[1]) for result in results) / 1000
    for number, request in enumerate(sorted(model.requests, key=lambda request: request.time)):
        assert request.time >= first + number / 4


async def test_scopes_take_turns_and_a_cancelled_request_frees_its_turn(tmp_path):
    pacer, order = Pacer(FolderStore(tmp_path)), []

    async def send(scope):
        await pacer.wait("model", 20, scope)
        order.append(scope)

    flood = [asyncio.create_task(send("flood")) for _ in range(2000)]
    await soon(lambda: order)
    await send("single")
    assert len(order) < 1000
    for request in flood:
        request.cancel()
    await asyncio.wait_for(send("flood"), 45)  # the cancelled requests' slots would take 50 s or more


async def test_concurrency_bounds_a_workers_calls(project, model):
    project.configure("[worker]\nconcurrency = 2")
    busy, seen = set(), []

    @hardwon.tool
    async def work(number: int) -> None:
        busy.add(number)
        await asyncio.sleep(0.3)
        seen.append(len(busy))
        busy.remove(number)

    model.script([calls(*(("work", {"number": number}) for number in range(8))), "done"])
    async with served(project, work) as client:
        await finish(client)
    assert len(seen) == 8 and max(seen) == 2
