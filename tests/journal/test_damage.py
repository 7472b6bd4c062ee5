import re

import pytest

import hardwon
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.journal.journal import JournalDamaged
from hardwon.journal.run_tree import read_tree
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call
from hardwon.ui import run_search
from hardwon.views import listing
from support import journal_files
from support.chains import Gate, chain
from support.served import finish, served, soon


async def test_a_missing_entry_is_an_error_and_never_a_shorter_tree_or_copy(project, model):
    gate = Gate(open=True)
    model.script([call("gate", value=7), call("gate", value=8), "done"])
    steps = chain(
        ("each", {"for_each": [1, 2], "tool": "gate", "args": {"value": "{{ item }}"}}), ("ask", {"tools": ["gate"]})
    )
    async with served(project, gate.tool) as client:
        result = await finish(client, chain=steps)
        folder = project.journal / result.id
        files = {path: path.read_bytes() for path in folder.iterdir()}
        parts = [name for name in journal_files.entries(folder) if re.fullmatch(r"s\d.*\.(begin|end|[tc]\d+)", name)]
        assert len(parts) == 15
        for name in parts:
            journal_files.lose(folder, name)
            with pytest.raises(JournalDamaged, match=result.id):
                await read_tree(client.services.open_journal().run(result.id))
            for path, data in files.items():
                path.write_bytes(data)
        journal_files.lose(folder, "s0.i1.t0.c0")
        fork = await (await client.fork(result.id, "ask", repeat=True)).outcome()
    assert fork.error.type == "JournalDamaged" and set(gate.calls.values()) == {1}


async def test_a_run_that_meets_damage_fails_is_recorded_and_is_not_retried(project):
    gate = Gate(open=True, approval=lambda value: value == 2)
    each = {"for_each": [0, 1, 2], "tool": "gate", "args": {"value": "{{ item }}"}, "on_error": "collect"}
    async with served(project, gate.tool) as client:
        handle = await client.start("Go", chain=chain(("each", each)))
        folder = project.journal / handle.id
        await soon(lambda: {"s0.i0.end", "s0.i1.end"} <= journal_files.entries(folder).keys())
        await soon(handle.approvals)
    journal_files.lose(folder, *(name for name in journal_files.entries(folder) if name.startswith("s0.i1.")))
    async with served(project, gate.tool) as client:
        await (handle := await client.get(handle.id)).approve()
        result = await handle.outcome()
        assert result.error.type == "JournalDamaged" and handle.id in result.error.message
        assert project.nodes("chain_execution")[0]["status"] == "failed"
        retry = await client.submit(RetryInput(retry=handle.id), new_execution_id(), None, project.name)
        assert "is damaged" in (await retry.outcome()).error.message
    assert gate.calls == {0: 1, 1: 1, 2: 1}


async def test_damage_stays_with_its_run_which_can_be_erased(project, model):
    model.script(lambda request: "hi")
    async with served(project) as client:
        damaged = await finish(client, scope="bob", id=project.name)
        alice, kept = await finish(client, scope="alice"), await finish(client, scope="carol")
    (project.journal / damaged.id / "start").write_text("")
    async with await hardwon.connect() as client:
        expected = [(kept.id, "completed"), (alice.id, "completed"), (damaged.id, "damaged")]
        assert [
            (run.id, run.status) for run in await listing.list_runs(None, client.journal, listing.Filters())
        ] == expected
        found = await run_search.in_journal(client.journal, run_search.Search("", None, None, None, "", None), 10)
        assert [(run["id"], run["status"]) for run in found.runs] == expected
        assert not any(vars(await erasing.cleanup(client)).values())
        assert (await erasing.forget_scope(client, "alice")).journals == 1
        assert (await erasing.forget(client, damaged.id)).journals == 1
        assert await client.journal.executions() == [kept.id]
        assert not list((project.journal.parent / "ids").iterdir())

        nameless = new_execution_id()
        await client.journal.store.create(f"{project.name}/runs/{nameless}/start", b'{"kind"')
        with pytest.raises(erasing.NotAllErased, match=f"hardwon forget {nameless}"):
            await erasing.forget_scope(client, "carol")
        await erasing.forget(client, nameless)
        assert await client.journal.executions() == []


def test_an_eval_with_a_damaged_plan_is_erased_with_its_runs(project, model):
    model.script(lambda request: "2")
    report = hardwon.evaluate([{"request": "Double 1", "expected": "2"}])
    folder = project.journal.parent / "evals" / report.id
    (folder / "plan").write_text("")
    assert project.json("forget", report.id)["journals"] == 1
    assert not folder.exists() and not project.nodes("chain_execution")
