"""The least that Temporal can be asked to do: an activity for each call, with the messages in the worker's memory."""

import asyncio
import json
import sys
from datetime import timedelta

from book import page
from loop import ask
from orders import INSTRUCTIONS, SLOTS, take_orders
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TIMEOUT = timedelta(seconds=60)
conversations = {}


@activity.defn
async def think(prompt: str) -> str:
    opening = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
    messages = conversations.setdefault(prompt, opening)
    messages.append(await ask(messages))
    return "" if messages[-1].get("tool_calls") else conversations.pop(prompt)[-1]["content"]


@activity.defn
async def act(prompt: str) -> None:
    [call] = conversations[prompt][-1]["tool_calls"]
    result = await page(**json.loads(call["function"]["arguments"]))
    conversations[prompt].append({"role": "tool", "tool_call_id": call["id"], "content": result})


@workflow.defn
class Reader:
    @workflow.run
    async def run(self, prompt: str) -> str:
        while not (answer := await workflow.execute_activity(think, prompt, start_to_close_timeout=TIMEOUT)):
            await workflow.execute_activity(act, prompt, start_to_close_timeout=TIMEOUT)
        return answer


async def main(address, queue):
    client, runner = await Client.connect(address), UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue=queue, workflows=[Reader], activities=[think, act], workflow_runner=runner, **SLOTS
    ):
        await take_orders()


asyncio.run(main(*sys.argv[1:]))
