import json
from collections import Counter

import hardwon
from support.project import until
from support.served import histories, history_bytes

ITEMS = 2000


async def test_two_thousand_items_survive_a_killed_worker(project):
    project.tools("""
        @tool(idempotent=True)
        async def square(number: int):
            note(number)
            return number * number
    """)
    step = {
        "name": "each",
        "for_each": f"range({ITEMS})",
        "concurrency": 50,
        "tool": "square",
        "args": {"number": "{{ item }}"},
    }
    worker = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("x", chain={"steps": [step]})
        until(lambda: len(project.ledger()) > ITEMS // 2, 250)
        worker.kill()
        finished = {path.name.split(".")[1][1:] for path in (project.journal / handle.id).glob("*.c0")}
        project.worker()
        result = await handle.result()
        parts = await histories(client, result)
    calls = Counter(project.ledger())
    assert json.loads(result.answer) == [number * number for number in range(ITEMS)]
    assert len(finished) > 900 and {calls[number] for number in finished} == {1} and calls.total() <= ITEMS + 50
    assert max(len(part.events) for part in parts) < 2500 and max(len(history_bytes(part)) for part in parts) < 1e6
    assert len(project.nodes("tool_call")) == ITEMS
