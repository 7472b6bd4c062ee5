"""Start a chain with nothing but Temporal's own client. It needs `eval "$(hardwon env)"` and `hardwon worker`."""

import asyncio
import os
import uuid

from temporalio.client import Client


async def main():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    chain = {"steps": [{"name": "sum", "tools": ["calculator"]}]}
    result = await client.execute_workflow(
        "ChainWorkflow", {"request": "What is 17*23?", "chain": chain}, id=f"sum-{uuid.uuid4()}", task_queue="hardwon"
    )
    print(result["answer"])


asyncio.run(main())
