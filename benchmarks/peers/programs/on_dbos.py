"""The loop as a DBOS workflow, with a step for each call."""

import asyncio

import book
import loop
from dbos import DBOS, SetWorkflowID
from orders import take_orders


@DBOS.step()
async def ask(messages):
    return await loop.ask(messages)


@DBOS.step()
async def page(**arguments):
    return await book.page(**arguments)


@DBOS.workflow()
async def agent(prompt):
    return await loop.converse(prompt, ask, page)


async def run(name, prompt):
    if prompt is None:  # launching has already resumed it
        return await (await DBOS.retrieve_workflow_async(name)).get_result()
    with SetWorkflowID(name):
        return await agent(prompt)


async def main():
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///state.sqlite", "enable_otlp": False})
    DBOS.launch()
    await take_orders(run)
    DBOS.destroy()


asyncio.run(main())
