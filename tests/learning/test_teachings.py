"""What is taught lives in the journal: it survives the graph, and goes with `withdraw`, `forget` and retention."""

import time
from datetime import UTC, datetime

import pytest

import hardwon
from hardwon import ToolError, UsageError, tool
from hardwon.client import erasing
from hardwon.core.payloads import Pruning, Retention
from hardwon.erasure import retention
from hardwon.learning import recall, teachings
from hardwon.sinks import graph as graph_sink
from hardwon.testing import call
from support.served import finish, served

TEAM = 'scope = "team"'
LOST = "I have lost my bank card"
PIN = "How do I change my PIN?"
BOOKING = "Reserve a table for Friday"


@tool(idempotent=True)
def book(date: str) -> str:
    if "." not in date:
        raise ToolError("Use DD.MM.YYYY.")
    return "booked"


async def run(client, model, request, **options):
    booking = [call("book", date="Friday"), call("book", date="05.03.2027")] if request == BOOKING else []
    model.script([*booking, "done"])
    return (await finish(client, request, **options)).id


async def known(client, request, **options):
    recalled = await client.memory.recall(request, **options)
    return sorted([*(x.lesson for x in recalled.lessons), *(x.answer for x in recalled.examples)])


def lose_graph(project):
    project.stack.cypher("MATCH (n {project: $project}) DETACH DELETE n", project=project.name)


async def rebuild(client):
    for execution in await client.journal.executions():
        await graph_sink.project(client.index(), client.journal.run(execution), None)
    await teachings.project_all(client.index(), client.journal)


def holds(project, marker):
    """Return whether the journal or the graph has a text."""
    files = (path for path in project.journal.parent.rglob("*") if path.is_file())
    nodes = project.stack.cypher("MATCH (n {project: $project}) RETURN n", project=project.name)
    return any(marker.encode() in path.read_bytes() for path in files) or marker in str(nodes)


async def prune(client, *, runs, lessons):
    progress = Pruning(Retention(runs, lessons), time.time() + 1)
    while not progress.done:
        progress = await retention.batch(client.journal, client.index(), progress)


async def test_a_lost_graph_gets_back_all_that_was_taught_also_with_the_last_release(project, model):
    project.configure(TEAM)
    async with served(project, book) as client:
        memory = client.memory
        await run(client, model, BOOKING)
        await memory.edit((await memory.failures())[0].id, "Dates have dots.")
        await memory.retire(await memory.add("Retired.", request=PIN))
        await memory.add("Ask for the old PIN.", request=PIN, share=True)
        # Release 0.1 kept these in the graph alone.
        for path in (project.journal.parent / "taught").iterdir():
            path.unlink()
        project.stack.cypher("MATCH (n {project: $project}) REMOVE n.teaching", project=project.name)
        await teachings.adopt(client.graph, client.journal)

        await memory.teach([{"request": PIN, "answer": "change_pin"}])
        await client.feedback(await run(client, model, LOST), 0, correction="lost_card", comment="Cards get lost.")
        await erasing.cleanup(client)
        expected = [["Dates have dots."], ["Ask for the old PIN.", "change_pin"], ["Cards get lost.", "lost_card"]]
        assert [await known(client, request) for request in (BOOKING, PIN, LOST)] == expected

        lose_graph(project)
        await erasing.cleanup(client)
        assert await known(client, PIN) == []
        await rebuild(client)
        assert [await known(client, request) for request in (BOOKING, PIN, LOST)] == expected
        assert await known(client, PIN, scope="acme") == ["Ask for the old PIN."]


async def test_feedback_given_while_neo4j_is_down_reaches_it_later(project, model, neo4j_link):
    project.configure(TEAM)
    async with served(project) as client:
        execution = await run(client, model, LOST)
        neo4j_link.cut()
        assert (await client.feedback(execution, 0, correction="lost_card")).examples
        assert not project.nodes("feedback")
        neo4j_link.restore()
        await teachings.catch_up(client.index(), client.journal, older_than=0)
        assert await known(client, LOST) == ["lost_card"]


async def test_what_a_data_set_or_a_day_taught_is_withdrawn_for_good(project, model):
    project.configure(TEAM)
    async with served(project, book) as client:
        await client.feedback(await run(client, model, BOOKING), 1, comment="Dots.", source="a.csv")
        await client.memory.teach([{"request": PIN, "answer": "change_pin"}], source="b.csv")
        with pytest.raises(UsageError, match=r"The sources are: 'a.csv', 'b.csv'"):
            await client.memory.withdraw(source="c.csv")
        counted = await client.memory.withdraw(source="a.csv", dry_run=True)
        assert await known(client, BOOKING) == ["Dots.", "done"]  # the example displaces the error's lesson
        assert project.json("withdraw", "--source", "a.csv") == vars(counted)
        assert vars(counted) == {"examples": 1, "lessons": 2, "approaches": 1}
        lose_graph(project)
        await rebuild(client)
        assert await known(client, BOOKING) == [] and not (await client.memory.recall(BOOKING)).approach
        assert await known(client, PIN) == ["change_pin"] and len(project.nodes("feedback")) == 1

        await run(client, model, BOOKING)
        stamps = [
            node["timestamp"]
            for label in ("example", "failure", "success")
            for node in project.nodes(f"{label}_pattern")
        ]
        await client.memory.withdraw(day=datetime(2020, 1, 1, tzinfo=UTC).date())
        assert await known(client, BOOKING) and await known(client, PIN)
        for day in {datetime.fromisoformat(stamp).date() for stamp in stamps}:
            await client.memory.withdraw(day=day)
        assert await known(client, BOOKING) == await known(client, PIN) == []


async def test_forget_erases_feedback_and_examples_also_from_the_runs_that_were_shown_them(project, model):
    async with served(project, book) as client:
        origin = await run(client, model, f"{LOST} zqrequest", scope="acme")
        await client.feedback(origin, 0, correction="zqanswer", comment="Mind zqcomment.", share=True)
        (imported,) = (
            await client.memory.teach([{"request": f"{LOST} zqother", "answer": "zqimported"}], scope="other")
        ).examples
        await client.memory.teach([{"request": PIN, "answer": "zqscoped"}], scope="acme", share=True)
        readers = [await run(client, model, request, scope="other") for request in (LOST, PIN)]
        assert all(marker in model.requests[-2].text for marker in ("zqanswer", "zqcomment", "zqimported"))
        await client.feedback(origin, 0.5, comment="zqchanged")

        assert (await erasing.forget(client, origin)).redacted == readers[:1]
        assert not any(holds(project, marker) for marker in ("zqrequest", "zqanswer", "zqcomment", "zqchanged"))
        assert holds(project, "zqimported") and (await erasing.forget(client, imported)).examples == 1
        assert not holds(project, "zqimported")

        await run(client, model, BOOKING, scope="acme")
        await client.memory.edit((await client.memory.failures())[0].id, "zqedit")
        assert (await erasing.forget_scope(client, "acme")).redacted == readers[1:]
        assert not holds(project, "zqscoped") and not holds(project, "zqedit")


async def test_examples_from_runs_last_as_long_as_lessons_and_those_of_people_stay(project, model):
    project.configure(TEAM)
    async with served(project, book) as client:
        await client.feedback(await run(client, model, LOST), 0, correction="zqexpiring")
        shared = await run(client, model, PIN)
        await client.feedback(shared, 0, correction="zqshared", share=True)
        await run(client, model, BOOKING)
        await client.memory.edit((await client.memory.recall(BOOKING)).lessons[0].id, "zqedit")
        await client.memory.teach([{"request": BOOKING, "answer": "imported"}])

        await prune(client, runs=0, lessons=3600)
        assert not project.nodes("chain_execution") and await known(client, LOST) == ["zqexpiring"]
        await prune(client, runs=0, lessons=0)
        assert not holds(project, "zqexpiring") and not holds(project, "zqedit")
        assert await known(client, PIN) == ["zqshared"] and await known(client, BOOKING) == ["imported"]
        await erasing.forget(client, shared)
        assert not holds(project, "zqshared")


async def test_examples_are_found_by_words_until_they_have_vectors_and_then_by_the_index(project, model, monkeypatch):
    monkeypatch.setattr(recall, "SCANNED", 0)
    project.configure('[learning]\nembeddings = "none"')
    async with await hardwon.connect() as client:
        await client.memory.teach([{"request": LOST, "answer": "lost_card"}, {"request": PIN, "answer": "change_pin"}])
        assert await known(client, "Lost bank card") == ["lost_card"]
    project.configure()
    async with await hardwon.connect() as client:
        paraphrase = "My debit card has gone missing"
        assert await known(client, "Lost bank card") == ["lost_card"] and await known(client, paraphrase) == []
        assert await client.index().embed_some() == 2
        assert await known(client, paraphrase) == ["lost_card"] and await known(client, BOOKING) == []


async def test_a_damaged_record_harms_no_other_and_can_be_erased(project, model, caplog):
    async with await hardwon.connect() as client:
        rows = [{"request": LOST, "answer": "zqdamaged"}, {"request": PIN, "answer": "change_pin"}]
        damaged, _ = (await client.memory.teach(rows)).examples
        path = project.journal.parent / "taught" / damaged
        path.write_bytes(path.read_bytes()[:-30])
        lose_graph(project)
        await rebuild(client)
        assert await known(client, PIN) == ["change_pin"] and f"hardwon forget {damaged}" in caplog.text
        await erasing.forget(client, damaged)
        assert not holds(project, "zqdamaged")
