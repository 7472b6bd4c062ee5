"""A help desk whose runs fail, wait and stall in the ways that an on-call engineer meets."""

from hardwon.journal.waits import waiting
from hardwon.testing import call, error
from support.served import soon
from support.shop import Served

TOOLS = '''
import hardwon

@tool(idempotent=True)
def count(item: int):
    """Count an item."""
    if item in (7, 33, 58) and not (HERE / "mended").exists():
        raise ToolError(f"Shelf {item} is blocked.")
    return item

@tool(idempotent=True)
def ask(question: str):
    """Wait for the warehouse."""
    hold(question)
    return "It is on the shelf"

@tool(approval=True)
def refund(cents: int):
    """Pay money back."""
    note(f"refund {cents}")
    return f"Refunded {cents} cents"

@hardwon.chain
async def coded(run: hardwon.Run, request: str) -> str:
    return f"{await run.agent('draft', 'Say a draft')} {await run.tool(count, item=2)}"
'''
LONG_TURNS = 52


class HelpDesk(Served):
    def __init__(self, project, model):
        project.tools(TOOLS)
        project.write("chains/helper.yaml", "description: Help.\nsteps: [{name: help}]")
        model.script(self._reply)
        self.key_works = False
        super().__init__(project, model)

    def run(self, request, **options):
        """Return the id of a run once it has ended."""
        run = self.sdk(lambda client: client.start(request, **{"lessons": False, **options})).id
        self.wait_for_end(run)
        return run

    def wait_for_end(self, run):
        """Wait for a run's workflow, which ends once the run is in the graph."""

        async def work(client):
            await (await client.get(run)).outcome()

        self.sdk(work)

    def wait_for_request(self, run):
        self.sdk(lambda client: soon(lambda: waiting(client.journal.run(run))))

    def _reply(self, request):
        asked = [message["content"] for message in request.messages if message["role"] == "user"][-1]
        task = asked.rpartition("\n\n")[2]
        turns = sum(message["role"] == "tool" for message in request.messages)
        if "Is it right?" in request.text:
            return '{"passed": true, "reasons": "Fine"}'
        if task.startswith("Search the shelves"):
            if turns < LONG_TURNS:
                return call("count", item=100 + turns)
            if turns == LONG_TURNS:
                return call("ask", question="shelves")
            return "Found it" if self.key_works else error(401, "Incorrect API key provided.")
        if "is refused" in task:
            return error(400, "The prompt is not allowed.")
        if "has a bad key" in task:
            return error(401, "Incorrect API key provided.")
        if "is throttled" in task:
            return error(429, "Slow down.")
        if task.startswith("Guess"):
            return "I cannot" if turns else call("crystal_ball", topic="orders")
        if task.startswith("Capital of"):
            right = {"France": "Paris", "Peru": "Lima", "Chad": "N'Djamena"}[task.split()[-1]]
            return "Paris" if "Be lazy" in request.text else right
        if turns:
            return request.results[-1]
        if task.startswith("Lead"):
            return call("helper", request="More")
        if task.startswith("Pay back"):
            return call("refund", cents=int(task.split()[-1]))
        if task.startswith("Ask about"):
            return call("ask", question=task.split()[-1])
        return f"You said: {task}"
