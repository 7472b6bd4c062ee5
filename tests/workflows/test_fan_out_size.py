import json
from collections import Counter

import pytest

import hardwon
from support import journal_files
from support.project import until
from support.served import histories, history_bytes


@pytest.mark.parametrize("items", [300, pytest.param(2000, marks=[pytest.mark.large, pytest.mark.timeout(900)])])
async def test_a_large_fan_out_survives_a_killed_worker(project, items):
    project.tools("""
        @tool(idempotent=True)
        async def square(number: int):
            note(number)
            return number * number
    """)
    step = {
        "name": "each",
        "for_each": f"range({items})",
        "concurrency": 50,
        "tool": "square",
        "args": {"number": "{{ item }}"},
    }
    worker = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("x", chain={"steps": [step]})
        until(lambda: len(project.ledger()) > items // 2, 450)
        worker.kill()
        names = journal_files.entries(project.journal / handle.id)
        finished = {name.split(".")[1][1:] for name in names if name.endswith(".c0")}
        project.worker()
        result = await handle.result()
        parts = await histories(client, result)
    calls = Counter(project.ledger())
    assert json.loads(result.answer) == [number * number for number in range(items)]
    assert (
        len(finished) > items // 2 - 50
        and {calls[number] for number in finished} == {1}
        and calls.total() <= items + 50
    )
    assert len(parts) > 1
    assert max(len(part.events) for part in parts) < 2500 and max(len(history_bytes(part)) for part in parts) < 1e6
    assert len(project.nodes("tool_call")) == items
