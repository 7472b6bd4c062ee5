import dataclasses

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import hardwon
from hardwon.testing import call
from support.served import histories, history_bytes


class Scrambler(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"scrambled"}, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"scrambled" else p for p in payloads]


@workflow.defn
class Onboarding:
    @workflow.run
    async def run(self, name: str) -> dict:
        return await workflow.execute_child_workflow("ChainWorkflow", {"request": f"Welcome {name}"})


@hardwon.tool
def greeting() -> str:
    return "confidential greeting"


async def test_a_chain_is_a_child_on_a_teams_worker_and_their_codec_holds(project, model):
    project.configure("[worker]\nhistory_events = 1")

    def script(request):
        project.cli("cleanup")  # without the codec it cannot read the run's memo, and must not take it for lost
        return request.last if request.results else call("greeting")

    model.script(script)
    converter = dataclasses.replace(pydantic_data_converter, payload_codec=Scrambler())
    plugin = hardwon.HardwonPlugin(tools=[greeting])
    theirs = await Client.connect(project.stack.temporal().address, data_converter=converter, plugins=[plugin])
    queue = f"team-{project.name}"
    async with (
        Worker(theirs, task_queue=queue, workflows=[Onboarding], workflow_runner=UnsandboxedWorkflowRunner()),
        await hardwon.connect(temporal=theirs) as client,
    ):
        child = await theirs.execute_workflow(Onboarding.run, "Ada", id=project.name, task_queue=queue)
        direct = await (await client.start("Welcome Ada", task_queue=queue)).result()
        found = await (await client.get(child["id"])).result()
        stored = b"".join([history_bytes(h) for run in (found, direct) for h in await histories(client, run)])
        assert (await theirs.get_schedule_handle(f"{project.name}-cleanup").describe()).id
    assert child["answer"] == direct.answer == found.answer == "confidential greeting"
    assert theirs.data_converter is converter
    assert b"laitnedifnoc" in stored and b"confidential" not in stored and b"Welcome" not in stored
    assert len(project.nodes("chain_execution", status="completed")) == 2
