"""A Temporal worker for the OpenAI Agents SDK. Its arguments are the server's address and the task queue."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from agents import Agent, RunConfig, Runner, set_default_openai_api
    from book import page as read_page
    from orders import INSTRUCTIONS, MAX_TURNS, MODEL, take_orders
    from temporalio.openai_agents import OpenAIAgentsPlugin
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


async def main(address, queue):
    set_default_openai_api("chat_completions")
    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin()])
    async with Worker(client, task_queue=queue, workflows=[Reader], activities=[page]):
        await take_orders()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
