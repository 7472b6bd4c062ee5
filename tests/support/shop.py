"""A shop's support desk, with a worker, a scripted model and a few runs, for the dashboard to show."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import hardwon
from hardwon.core.records import StepBegin
from hardwon.testing import call, calls, error
from support.project import until
from support.served import soon

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script>'
TOOLS = '''
@tool(idempotent=True)
def order_status(order_id: str):
    """Look up an order."""
    note(f"order_status {order_id}")
    if not order_id.startswith("A-"):
        raise ToolError(f"There is no order {order_id}. Ids start with A-.")
    return f"{order_id}: delivered on 3 March, paid $49.00"

@tool(idempotent=True)
def track(order_id: str):
    """Ask the carrier where a parcel is."""
    return "No scan yet"

@tool(idempotent=True)
def stock(item: int):
    """Count an item."""
    return f"{item * 3} left"

@tool(idempotent=True)
def ask_warehouse(question: str):
    """Wait for the warehouse."""
    hold(question)
    return "It is on the shelf"

@tool(approval=lambda cents: cents > 10_000)
def refund(cents: int):
    """Pay money back."""
    note(f"refund {cents}")
    return f"Refunded {cents} cents"
'''
SUPPORT = """
name: support
steps:
  - name: research
    system: You look up orders.
    tools: [order_status, track]
    max_turns: 6
  - name: settle
    system: You settle claims.
    prompt: "Settle this: {{ request }} Facts: {{ steps.research.output }}"
    tools: [refund]
  - name: reply
    system: You write to customers.
    prompt: "Write a reply. Outcome: {{ steps.settle.output }}"
"""
_FLAKY = count()


def script(request):
    asked = next(message["content"] for message in request.messages if message["role"] == "user")
    task, done = asked.rpartition("\n\n")[2], request.results
    if "You write to customers" in request.text:
        return "Refund sent." if "five words" in task else "We are sorry about your order, and have sent a refund."
    if "You settle claims" in request.text:
        return done[0] if done else call("refund", cents=4900)
    if "You look up orders" in request.text:
        order = re.search(r"\d+", task)[0]
        if "parcel" in task:
            return call("track", order_id=order) if done else call("find_parcel", order_id=order)
        if done and "delivered" in done[-1]:
            return done[-1]
        return call("order_status", order_id=f"A-{order}" if done or "LESSONS" in asked else order)
    if done:
        return done[-1]
    if "stock" in task:
        return calls(*(("stock", {"item": item}) for item in range(16)))
    if "warehouse" in task:
        return call("ask_warehouse", question=task.split()[-1])
    if "Pay back" in task:
        return call("refund", cents=int(task.split()[-1]))
    return error(503, "The model is overloaded") if "busy" in task and next(_FLAKY) == 0 else f"You said: {task}"


class Served:
    """A project with its dashboard and a worker, each in a process of its own."""

    def __init__(self, project, model):
        self.project, self.model = project, model
        self.server = project.spawn("ui", "--port", "0")
        self.worker = project.worker()
        self.url = address_of(self.server)

    def sdk(self, work):
        """Playwright keeps an event loop in the test's thread, so the SDK gets another thread."""

        async def connected():
            async with await hardwon.connect(self.project.folder) as client:
                return await work(client)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, connected()).result()

    def start(self, request, **options):
        return self.sdk(lambda client: client.start(request, lessons=False, learn=False, **options)).id


class Shop(Served):
    def __init__(self, project, model):
        project.tools(TOOLS)
        project.write("chains/support.yaml", SUPPORT)
        model.script(script)
        super().__init__(project, model)
        self.runs = self.sdk(self._populate)

    async def _populate(self, client):
        async def run(request, **options):
            return (await (await client.start(request, **options)).outcome()).id

        stocktake = {"name": "stocktake", "steps": [{"name": "count", "for_each": list(range(6)), "tools": "stock"}]}
        stocktake["steps"][0]["prompt"] = "Count the stock in aisle {{ item }}"
        apart = {"scope": "other", "lessons": False}
        runs = {
            "first": run("Please refund my order 1042, the mug arrived broken.", chain="support", id="ticket-1"),
            "lost": run("Where is my parcel? It is number 77.", chain="support", metadata={"ticket": "T9"}, **apart),
            "markup": run(f"A busy day {MARKUP}", metadata={MARKUP: MARKUP}, **apart),
            "long": run("Take stock", chain=stocktake, **apart),
        }
        found = dict(zip(runs, await asyncio.gather(*runs.values()), strict=True))
        similar = "Please refund my order 2077, the lamp arrived broken."

        async def learnt():
            return (await client.memory.recall(similar)).lessons

        await soon(learnt, timeout=180)
        for _ in range(10):  # on a busy machine, a step begins without lessons rather than wait for them
            taught = await run(similar, chain="support")
            if given := (await client.journal.run(taught).need("s0.begin", StepBegin)).lessons:
                return found | {"taught": taught, "teacher": given[0].execution_id}
        raise AssertionError("no run was given the lesson")


def address_of(server):
    until(lambda: "\n" in server.stdout or server.popen.poll() is not None)
    assert server.popen.poll() is None, server.stderr
    return server.stdout.strip().rstrip("/")
