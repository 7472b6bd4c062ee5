"""A Temporal worker for the OpenAI Agents SDK. It takes the server's address, the task queue and perhaps `local`."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from agents import Agent, RunConfig, Runner, set_default_openai_api
    from book import page as read_page
    from orders import INSTRUCTIONS, MAX_TURNS, MODEL, SLOTS, take_orders
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool


@activity.defn
async def page(book: str, number: int, size: int) -> str:
    """Return a page of a book."""
    return await read_page(book, number, size)


@workflow.defn
class Reader:
    @workflow.run
    async def run(self, prompt: str) -> str:
        tool = activity_as_tool(page, start_to_close_timeout=timedelta(seconds=10))
        agent = Agent(name="reader", instructions=INSTRUCTIONS, model=MODEL, tools=[tool])
        result = await Runner.run(agent, prompt, max_turns=MAX_TURNS, run_config=RunConfig(tracing_disabled=True))
        return result.final_output


async def main(address, queue, local=""):
    set_default_openai_api("chat_completions")
    options, slots = {}, SLOTS
    if local:  # a local activity holds its workflow task, so those need as many slots
        options = {"model_params": ModelActivityParameters(use_local_activity=True)}
        slots = SLOTS | {"max_concurrent_workflow_tasks": 1000}
    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin(**options)])
    async with Worker(client, task_queue=queue, workflows=[Reader], activities=[page], **slots):
        await take_orders()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
