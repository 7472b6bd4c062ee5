"""Threads under random kills of their workers, cancellations and terminations, judged by the ledger and the journal.

Every message asks for a payment of its own, and the model also tries again each payment that it sees left in doubt.
"""

import asyncio
import random
import re
from collections import Counter
from contextlib import suppress
from itertools import pairwise

from temporalio.service import RPCError

import hardwon
from hardwon import HardwonError
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd, StepBegin
from hardwon.testing import call, error
from support.trial_command import main

TOOLS = """
    @tool(timeout=20)
    def pay(message: str):
        note(message)
        time.sleep(0.4)
        return "paid"
"""


class Customer:
    """A model that pays for each message, and notes which messages it was shown."""

    def __init__(self, seed):
        self.seed, self.shown = seed, {}

    def __call__(self, request):
        users = [n for n, message in enumerate(request.messages) if message["role"] == "user"]
        *earlier, current = [re.search(r"t\d+-m\d+", request.messages[n]["content"])[0] for n in users]
        self.shown[current] = earlier
        results = [message for message in request.messages[users[-1] :] if message["role"] == "tool"]
        if not results:
            return call("pay", message=current)
        if random.Random(f"{self.seed} {current}").random() < 0.1:
            return error(400)
        in_doubt = [n for n in users[:-1] if "may have taken effect" in str(request.messages[n + 2]["content"])]
        if len(results) == 1 and in_doubt:
            return call("pay", message=earlier[users.index(in_doubt[-1])])
        return "done"


async def run_trial(project, model, *, threads, messages, seed):
    """Return what was counted, and a list of broken promises."""
    dice, customer, counts = random.Random(seed), Customer(seed), Counter()
    model.script(customer)
    project.tools(TOOLS, "graph = false")
    workers = list(await asyncio.gather(*(asyncio.to_thread(project.worker) for _ in range(2))))
    sent = {f"t{number}": {} for number in range(threads)}
    async with await hardwon.connect(project.folder) as client:

        async def see_through(handle):
            ending = asyncio.create_task(handle.outcome())
            while not (await asyncio.wait([ending], timeout=0.3))[0]:
                for asked in await handle.approvals():
                    counts["repeats asked about"] += 1
                    with suppress(HardwonError):
                        await handle.reject(asked.call)
            counts[ending.result().status] += 1

        watchers = []
        for number in range(messages):
            for thread, handles in sent.items():
                handles[name] = handle = await client.start(name := f"{thread}-m{number}", thread=thread)
                watchers.append(asyncio.create_task(see_through(handle)))
            await asyncio.sleep(dice.uniform(0.2, 1.2))
            for handles in sent.values():
                if (choice := dice.random()) < 0.25:
                    victim = dice.choice(list(handles.values())[-3:])
                    workflow = client.temporal.get_workflow_handle(victim.workflow_id)
                    with suppress(RPCError):
                        await (workflow.cancel() if choice < 0.125 else workflow.terminate())
                        counts["stopped on purpose"] += 1
            if number % 2:
                workers.pop(dice.randrange(2)).kill()
                workers.append(await asyncio.to_thread(project.worker))
                counts["kills"] += 1
        for thread, handles in sent.items():
            handles[name] = handle = await client.start(name := f"{thread}-m{messages}", thread=thread)
            watchers.append(asyncio.create_task(see_through(handle)))
        await asyncio.wait_for(asyncio.gather(*watchers), 120 + 10 * messages)
        broken = [f"{name} was paid {times} times" for name, times in Counter(project.ledger()).items() if times > 1]
        for thread, handles in sent.items():
            broken += await _broken_in_thread(client, thread, list(handles), customer.shown)
    for worker in workers:
        worker.kill()
    counts["payments"] = len(project.ledger())
    return counts, broken


async def _broken_in_thread(client, thread, sent, shown):
    begun = [message for message in await client.thread(thread).messages() if message.role == "user"]
    names, broken = [message.content for message in begun], []
    if names != [name for name in sent if name in names] or names[-1] != sent[-1]:
        broken.append(f"{thread} ran out of order, or not to its end: {names}")
    answered = [name for name in sent if name in shown]
    for index, name in enumerate(answered):
        if name not in names or [seen for seen in shown[name] if seen in answered] != answered[:index]:
            broken.append(f"{name} was shown {shown[name]}, after {answered[:index]}")
    for before, after in pairwise(client.journal.run(message.run) for message in begun):
        first_step = await after.get("s0.begin", StepBegin)
        if first_step and first_step.time < (await before.need(RUN_END, RunEnd)).time:
            broken.append(f"{after.execution} began before {before.execution} had ended")
    return broken


if __name__ == "__main__":
    main(run_trial, __doc__, "Every thread kept its order.", threads=8, messages=30, seed=1)
