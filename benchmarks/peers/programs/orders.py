"""A peer's side of its pipes to the benchmark: orders come in and answers go out, as lines of JSON."""

import asyncio
import json
import sys

MODEL = "gpt-4o"
INSTRUCTIONS = "Use the tools to do what the user asks."
MAX_TURNS = 1000
SLOTS = {"max_concurrent_activities": 2000, "max_concurrent_local_activities": 2000}
"""Options for a Temporal worker. The default of 100 would keep most of 600 runs from calling the model."""


async def take_orders(run=None):
    """Call `run(name, prompt)` for each order, until the input ends. Without a prompt, it finishes an earlier run."""
    answers, sys.stdout = sys.stdout, sys.stderr
    orders, tasks = asyncio.StreamReader(), set()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)

    async def obey(name, prompt):
        try:
            outcome = {"answer": await run(name, prompt)}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"name": name} | outcome), file=answers, flush=True)

    print("ready", file=answers, flush=True)
    async for line in orders:
        tasks.add(task := asyncio.create_task(obey(**json.loads(line))))
        task.add_done_callback(tasks.discard)
