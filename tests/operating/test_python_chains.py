"""Chains in Python with retries, schedules, alerts, batches, deploys and the plugin."""

import asyncio
import json

from temporalio.client import Client
from temporalio.worker import Worker

import hardwon
from hardwon.settings.loading import load_settings
from hardwon.testing import error
from hardwon.worker.main import worker_lifecycle
from hardwon.worker.services import Services
from hardwon.worker.wiring import open_runtime, project_tools
from support.chains import chain, echo
from support.served import finish, served, soon

NO_EMBEDDINGS = '[learning]\nembeddings = "none"\n'


async def test_a_plugin_worker_is_listed_and_serves_a_scheduled_function_and_its_retry(project, model, receiver):
    schedule = '[schedules.nightly]\ncron = "0 2 29 2 *"\nchain = "job"\nrequest = "Go"\ninputs = {times = 2}\n'
    project.configure(NO_EMBEDDINGS + schedule + receiver.settings())
    model.script([error(401, "Bad key"), echo])
    made = []

    @hardwon.tool
    def work():
        made.append("work")

    @hardwon.chain
    async def job(run, request, times: int):
        await run.tool(work)
        return [await run.agent("say", request * times), await run.wait("paid-zqinvoice")]

    plugin, queue = hardwon.HardwonPlugin(tools=[work, job]), f"team-{project.name}"
    theirs = await Client.connect(project.stack.temporal().address, plugins=[plugin])
    async with Worker(theirs, task_queue=queue), await hardwon.connect() as client:
        (worker,) = await soon(client.workers)
        assert worker.queue == queue and "job" in worker.chains
        await theirs.get_schedule_handle(f"{project.name}:nightly").trigger()
        (failed,) = await soon(lambda: list(receiver.accepted.values()))
        (retry,) = await client.retry(failed["data"]["id"])
        (waiting,) = await soon(lambda: receiver.about(retry.retried_by))
        await (handle := await client.get(retry.retried_by)).send("paid-zqinvoice", 5)
        assert (await handle.result()).output == ["<GoGo>", 5] and made == ["work"]

        model.script([error(401, "Bad key"), echo])
        await asyncio.to_thread(hardwon.batch, [{"request": "A row"}], "out.jsonl")
        (retry,) = await client.retry(json.loads((project.folder / "out.jsonl").read_text())["run"])
        assert (await (await client.get(retry.retried_by)).result()).answer == "<A row>"
    assert "zqinvoice" not in json.dumps(waiting)


def test_a_batch_of_a_function_goes_on_without_repeating_a_side_effect(project, model):
    project.configure(NO_EMBEDDINGS)
    project.write("rows.csv", "request,times,urgent\na,2,true\nb,3,\n")
    made = []

    @hardwon.tool
    def work(request: str):
        made.append(request)

    @hardwon.chain
    async def job(run, request, times: int, urgent: bool = False):
        await run.tool(work, request)
        return {"said": await run.agent("say", request * times), "urgent": urgent}

    model.script(lambda request: error(401, "Bad key") if "b" in request.last else echo(request))
    assert hardwon.batch("rows.csv", "out.jsonl", chain=job).errors == {"BadKey": 1}
    model.script(echo)
    assert hardwon.batch("rows.csv", "out.jsonl", chain=job).completed == 2
    rows = [json.loads(line)["output"] for line in (project.folder / "out.jsonl").read_text().splitlines()]
    assert rows == [{"said": "<aa>", "urgent": True}, {"said": "<bbb>", "urgent": False}] and sorted(made) == ["a", "b"]


async def test_a_changed_function_is_left_to_the_old_worker_though_no_project_file_has_it(project, model, caplog):
    project.configure(NO_EMBEDDINGS)

    @hardwon.chain(name="job")
    async def old(run, request):
        return await run.wait("go")

    @hardwon.chain(name="job")
    async def new(run, request):
        return await run.wait("start")

    async with served(project, old) as client:
        await soon((handle := await client.start("Go", chain="job")).waits)
    settings = load_settings(project.folder)
    async with (
        served(project, new, listed=True) as client,
        open_runtime(Services(settings), client.temporal, project_tools(settings, [old])) as busy,
        worker_lifecycle(client.temporal, busy, project.name),  # the old worker is alive, and takes no task yet
    ):
        await (handle := await client.get(handle.id)).send("go", 5)
        await soon(lambda: "waits up to" in caplog.text)
        async with served(project, old):
            assert (await handle.result()).output == 5


async def test_a_retry_of_items_asks_before_a_later_function_repeats_a_side_effect(project, model):
    project.configure(NO_EMBEDDINGS)
    model.script([error(400, "No."), echo])
    made = []

    @hardwon.tool
    def report():
        made.append("report")

    @hardwon.chain
    async def job(run, request):
        return await run.tool(report)

    each = {"for_each": "['a']", "on_error": "collect", "prompt": "{{ item }}"}
    async with served(project, report, job) as client:
        first = await finish(client, chain=chain(("each", each), ("last", {"chain": "job"})))
        (retry,) = await client.retry(first.id)
        (asked,) = await soon((handle := await client.get(retry.retried_by)).approvals)
        await handle.reject(asked.call)
        await handle.outcome()
    assert made == ["report"]
