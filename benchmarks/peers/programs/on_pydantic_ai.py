"""A Temporal worker for Pydantic AI. Its arguments are the server's address and the task queue."""

import asyncio
import sys

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from orders import MAX_TURNS, SLOTS, take_orders
    from pydantic_agent import agent
    from pydantic_ai import UsageLimits
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow


@workflow.defn
class Reader(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=MAX_TURNS))).output


async def main(address, queue):
    client = await Client.connect(address, plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue=queue, workflows=[Reader], **SLOTS):
        await take_orders()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
