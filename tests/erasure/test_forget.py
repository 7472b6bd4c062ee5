import json
import time

import pytest

import hardwon
from hardwon import ToolError, tool
from hardwon.client import erasing
from hardwon.core.payloads import Pruning, Retention
from hardwon.erasure import eraser, retention
from hardwon.journal.run_tree import read_tree
from hardwon.journal.stores.folder import FolderStore
from hardwon.sinks import graph as graph_sink
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from hardwon.util.text import iso
from support.chains import Gate, chain
from support.served import finish, served, soon

BOOKING = "Reserve a table at an Italian restaurant for Friday"


class Killed(BaseException):
    pass


@tool(idempotent=True)
def book(name: str) -> str:
    if not name.endswith("!"):
        raise ToolError(f"No table for {name}.")
    return "booked"


def holding(project, text):
    """Return the files of the journal and the nodes of the graph that hold a text, in any case."""
    root = project.journal.parent
    files = [path for path in (*root.rglob("*"), *root.parent.glob("_scratch/*")) if path.is_file()]
    nodes = project.stack.cypher("MATCH (n {project: $name}) RETURN n", name=project.name)
    return [
        str(path.relative_to(root.parent)) for path in files if text.lower().encode() in path.read_bytes().lower()
    ] + [row["n"]["id"] for row in nodes if text.lower() in json.dumps(row).lower()]


async def teach(client, model, **options):
    model.script([call("book", name="Zelda"), call("book", name="Zelda!"), "done"])
    return await finish(client, f"{BOOKING} for Zelda", **options)


async def test_nothing_of_an_unscoped_run_is_left(project, model):
    markers = ["Qrequest", "Qinputs", "Qarguments", "Qresult", "Qerror", "Qanswer"]
    owners = {"Qarguments": "Qerror"}

    @tool(idempotent=True)
    def look(name: str) -> str:
        if name == "Qarguments":
            raise ToolError(f"The card of {owners[name]} was declined.")
        return "Qresult " * 3000

    async with served(project, look, book) as client:
        model.script([call("look", name="Qarguments"), call("look", name="Qarguments two"), "Qanswer"])
        handle = await client.start(f"{BOOKING} for Qrequest", inputs={"who": "Qinputs"})
        assert [event async for event in handle.events()]
        model.script([call("past_runs", query=BOOKING), "fine"])
        other = await finish(client, BOOKING, chain=chain(("a", {"tools": ["look", "past_runs"]})))
        assert all(holding(project, marker) for marker in markers)
        await erasing.forget(client, handle.id)
        assert {marker: holding(project, marker) for marker in markers} == {marker: [] for marker in markers}
        assert (await read_tree(client.journal.run(other.id))).end.answer.head == "fine"


async def test_other_runs_lose_what_they_were_given_and_keep_the_rest(project, model):
    recalling = chain(
        ("old", {"tool": "past_runs", "args": {"query": BOOKING}}), ("use", {"prompt": "x" * 17_000 + "{{ previous }}"})
    )
    async with served(project, book) as client:
        source = await teach(client, model, scope="acme")
        model.script([call("book", name="Bobby"), "no luck"])
        told = await client.start("Count the stars", scope="acme")
        assert [event async for event in told.events()]
        model.script(lambda request: "fine")
        advised = await finish(client, BOOKING, scope="acme")
        searched = await finish(client, "Look back", scope="acme", chain=recalling)
        readers = {told.id, advised.id, searched.id}
        assert all(any(run in place for place in holding(project, "Zelda")) for run in readers)

        assert set(project.json("forget", source.id)["redacted"]) == readers
        assert holding(project, "Zelda") == []
        model.requests.clear()
        await (await client.fork(advised.id, "agent")).result()
        await finish(client, "And now?", continues=told.id)
        assert "Bobby" in model.requests[-1].text and not any("Zelda" in sent.text for sent in model.requests)
        assert holding(project, "Zelda") == []
    assert "x" * 17_000 in json.dumps(project.json("show", searched.id, "--call", "2"))


@pytest.mark.parametrize(("text", "options"), [("Call Zelda first.", {"scope": "acme"}), ("Zelda", {})])
async def test_an_erased_lesson_is_taken_out_of_the_runs_that_were_given_it(project, model, text, options):
    scope = [f"--{name}={value}" for name, value in options.items()]
    lesson = project.json("teach", text, "--for", BOOKING, *scope)["id"]
    gate = Gate()
    async with served(project, gate.tool) as client:
        model.script([call("past_runs", query=BOOKING), "fine", call("gate", value=1), "fine", "fine"])
        ended = await finish(client, BOOKING, chain=chain(("a", {"tools": ["past_runs"]})), **options)
        running = await client.start(BOOKING, **options)
        await soon(lambda: gate.calls)
        assert all("Zelda" in sent.text for sent in model.requests)

        with pytest.raises(erasing.NotAllErased, match=f"hardwon cancel {running.id}"):
            await erasing.forget(client, lesson)
        gate.opened.set()
        await running.result()
        assert (await erasing.forget(client, lesson)).redacted == [running.id]
        assert holding(project, "Zelda") == []
        await (await client.fork(ended.id, "a")).result()
    assert "Zelda" not in model.requests[-1].text


async def test_a_lesson_that_was_erased_first_is_still_taken_out_of_past_runs(project, model):
    async with served(project, book) as client:
        source = await teach(client, model, scope="acme")
        steps = chain(("old", {"tool": "past_runs", "args": {"query": BOOKING}}))
        assert "No table for Zelda" in (await finish(client, "Look back", scope="acme", chain=steps)).answer
        await erasing.forget(client, project.nodes("failure_pattern")[0]["id"])
        await erasing.forget(client, source.id)
    assert holding(project, "Zelda") == []


async def test_a_run_under_way_that_was_given_a_lesson_is_named_and_redacted_when_it_ends(project, model):
    gate = Gate()
    async with served(project, book, gate.tool, keep_house=True) as client:
        source = await teach(client, model, scope="acme")
        model.script([call("gate", value=1), "fine"])
        reader = await client.start(BOOKING, scope="acme")
        await soon(lambda: gate.calls)
        with pytest.raises(erasing.NotAllErased, match=f"hardwon cancel {reader.id}"):
            await erasing.forget(client, source.id)
        assert all(reader.id in place for place in holding(project, "Zelda"))
        gate.opened.set()
        assert (await reader.result()).answer == "fine"
        await soon(lambda: not list((project.journal.parent / "erasing").iterdir()))
    assert holding(project, "Zelda") == []


async def test_forget_is_finished_wherever_it_was_killed(project, model, monkeypatch):
    """Each attempt to forget is killed one write later than the one before, until an attempt finishes."""
    writes_left = None

    def mortal(write):
        async def wrapped(store, key, *data):
            nonlocal writes_left
            await write(store, key, *data)
            if writes_left is not None and (writes_left := writes_left - 1) < 0:
                raise Killed

        return wrapped

    async with served(project, book) as client:
        runs = [await teach(client, model, scope="acme")]
        model.script(lambda request: "fine")
        reader = await finish(client, BOOKING, scope="acme")
        for _ in range(2):
            runs.append(await finish(client, "And?", continues=runs[-1].id))
    for name in ("create", "replace", "delete", "delete_under"):
        monkeypatch.setattr(FolderStore, name, mortal(getattr(FolderStore, name)))
    async with await hardwon.connect() as client:
        writes_left = 0
        with pytest.raises(Killed):
            await erasing.forget(client, runs[0].id)
        monkeypatch.setattr(eraser, "_ABANDONED_AFTER", 0)
        housekeeper = eraser.Eraser(client.temporal, client.journal, client.index())
        for writes in range(100):
            writes_left = writes
            try:
                await housekeeper.finish_abandoned()
                break
            except Killed:
                pass
        writes_left = None
        assert writes > 15 and holding(project, "Zelda") == [] and await housekeeper.unfinished() == []
        assert await client.journal.executions() == [reader.id] and await read_tree(client.journal.run(reader.id))

        async def nothing_is_left():
            again = vars(await erasing.forget(client, runs[0].id))
            histories = again.pop("histories")  # Temporal deletes these in the background
            assert not any(again.values())
            return not histories

        await soon(nothing_is_left, timeout=150)


async def test_copies_are_found_through_runs_that_cleanup_has_taken(project, model):
    model.script(lambda request: "fine")
    async with served(project) as client:
        first = await finish(client, "I am Zelda")
        second = await (await client.fork(first.id, "agent")).result()
        kept_for = time.time()
        third = await (await client.fork(second.id, "agent")).result()
        await client.journal.upload(new_execution_id(), json.dumps({"fork": third.id, "prompt": "Zelda"}).encode())
        progress = Pruning(Retention(0, 0), kept_for)
        assert (await retention.batch(client.journal, client.index(), progress)).counts.journals == 2
        await erasing.forget(client, first.id)
        assert holding(project, "Zelda") == []
        await erasing.cleanup(client)
        assert await client.journal.noted_derived_runs() == {}


async def test_a_run_goes_with_what_it_detached_and_a_late_sync_is_taken_back(project, model, monkeypatch):
    model.script(lambda request: error(401))
    async with served(project) as client:
        parent = await finish(
            client, "I am Zelda", chain=chain(("a", {"chain": "agent", "detach": True, "scope": "b"}))
        )
        await (await client.get(parent.output["id"])).outcome()
        run = client.journal.run(parent.output["id"])
        tree = await read_tree(run)

        async def read_and_freeze(run, positions=None):
            await erasing.forget(client, parent.id)
            return tree

        monkeypatch.setattr(graph_sink, "read_tree", read_and_freeze)
        await graph_sink.project(client.services.open_memory(client.graph).index, run, None)
    assert holding(project, "Zelda") == []


async def test_the_graph_counts_a_runs_age_from_its_end(project, model):
    async with served(project, book) as client:
        await teach(client, model)
        project.stack.cypher(
            "MATCH (n {project: $name}) SET n.startTime = $old, n.timestamp = $old",
            name=project.name,
            old=iso(time.time() - 100 * 86400),
        )
        for dry_run in (True, False):
            assert not any(vars(await erasing.cleanup(client, dry_run=dry_run)).values())
