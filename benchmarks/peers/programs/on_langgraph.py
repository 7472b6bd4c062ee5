"""LangChain's standard agent graph, on LangGraph's SQLite checkpointer."""

import asyncio

from book import page
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from orders import INSTRUCTIONS, MODEL, take_orders


async def main():
    async with AsyncSqliteSaver.from_conn_string("state.sqlite") as saver:
        agent = create_agent(ChatOpenAI(model=MODEL), [page], system_prompt=INSTRUCTIONS, checkpointer=saver)

        async def run(name, prompt):
            given = prompt and {"messages": [{"role": "user", "content": prompt}]}
            state = await agent.ainvoke(given, {"configurable": {"thread_id": name}})
            return state["messages"][-1].content

        await take_orders(run)


asyncio.run(main())
