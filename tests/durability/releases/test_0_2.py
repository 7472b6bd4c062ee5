"""What release 0.2 stored opens whole, and its unfinished runs finish."""

import json
import re
from contextlib import contextmanager

from pydantic import TypeAdapter

from hardwon.core.records import Entry
from hardwon.journal.evals import listed
from hardwon.journal.teachings import TeachingStore
from support import files
from support.releases import scenario
from support.releases.checks import ReleaseChecks, lessons_among
from support.releases.comparing import assert_decoded
from support.releases.release import connected
from support.releases.scenario import FEEDBACK_REQUESTS, OTHER_SCOPE, PROJECT
from support.served import soon

RELEASE = "0.2"


class TestRelease(ReleaseChecks):
    more_entry_kinds = frozenset({"handover", "sent-event", "taken", "unchecked", "summary"})
    calls_in_graph = ("tool-approval",)


def records(release, pattern):
    """Return the file name and the fields of each record in the journal whose path matches a pattern."""
    found = (file for file in release.home if re.fullmatch(f"journal/{PROJECT}/{pattern}", file["path"]))
    return [(file["path"].rpartition("/")[2], json.loads(file["text"])) for file in found]


@contextmanager
def watching(project, model):
    """Yield two lists, which get the block's effects and its requests to models other than the lessons' writer."""
    effects, requests = [], []
    lines, sent = len(project.ledger()), len(model.requests)
    yield effects, requests
    effects += project.ledger()[lines:]
    requests += [request for request in model.requests[sent:] if request.body["model"] != "writer"]


async def taught(client):
    """Return the examples' answers, the lessons and the approach's tools that each judged request is given."""
    found = {}
    for name, request in FEEDBACK_REQUESTS.items():
        recalled = await client.memory.recall(request, scope=OTHER_SCOPE)
        found[name] = [example.answer for example in recalled.examples] + [each.lesson for each in recalled.lessons]
        found[name] += recalled.approach.tools if recalled.approach else []
    return found


TAUGHT = {
    "confirmed": ["598.80"],
    "corrected": [scenario.CORRECTION, scenario.COMMENT],
    "withdrawn": [],
    "imported": [scenario.IMPORTED_ANSWER],
}


def test_the_records_of_families_decode_and_keep_their_fields(release):
    stored = [fields for _, fields in records(release, "families/.*")]
    assert {fields["kind"] for fields in stored} == {"mark", "started", "call-shape", "unknown-call", "key"}
    entries = TypeAdapter(Entry)
    for fields in stored:
        assert_decoded(fields, entries.validate_python(fields))


async def test_feedback_and_examples_keep_their_fields_and_are_recalled(release, restored, opened):
    stored = records(release, "taught/.*")
    assert {fields["kind"] for _, fields in stored} == {"teaching", "edit", "withdrawal"}
    async with connected(restored) as client:
        for id, fields in stored:
            assert_decoded(fields, await TeachingStore(client.journal).get(id))
        assert await taught(client) == TAUGHT


async def test_a_batch_keeps_its_records_and_its_runs(release, restored, opened):
    stored = dict(records(release, "evals/batch-.*"))
    results = next(file["text"] for file in release.project if file["path"] == "results.jsonl").splitlines()
    async with connected(restored) as client:
        (batch,) = await listed(client.journal, "batch")
        trials = {f"trial.{number}": trial for number, trial in (await batch.trials([0, 1])).items()}
        now = {"plan": await batch.plan(), "end": await batch.ending(), **trials}
        runs = await client.list(metadata={"batch": batch.id})
    assert stored.keys() == now.keys()
    for name, fields in stored.items():
        assert_decoded(fields, now[name])
    assert sorted(run.id for run in runs) == sorted(json.loads(row)["run"] for row in results)


async def test_a_thread_goes_on_in_order_with_its_file_and_its_reasoning(release, restored, finished, model):
    async with connected(restored) as client:
        with watching(restored, model) as (effects, requests):
            await (await client.get(release.waiting["second-message"])).approve(by="tester")
            await (await client.get(release.waiting["third-message"])).result()
        messages = await client.thread("ada").messages()
    assert [message.content for message in messages] == [
        *("I am Ada.", "Hello, Ada.", "What does this show?", "It shows a dot."),
        *("Refund it", "Refunded it.", "Thanks", "You are welcome."),
    ]
    assert [message.files for message in messages if message.files] == [("photo.png",)]
    assert effects == ["refund thread"]
    assert list(map(scenario.turn_of, requests)) == [("thread", 3), ("thread", 4)]
    assert [files.sent(request) for request in requests] == [["photo.png"]] * 2
    assert scenario.REASONING in [message.get("reasoning_content") for message in requests[0].messages]


async def test_a_waiting_function_is_replayed_and_goes_on(release, restored, finished, model):
    async with connected(restored) as client:
        handle = await client.get(release.waiting["waiting-function"])

        async def questions():
            return [wait for wait in await handle.waits() if wait.kind == "question"]

        with watching(restored, model) as (effects, requests):
            assert [wait.event for wait in await handle.waits()] == ["paid"]
            await handle.send("paid", 250)
            await soon(questions)
            await handle.answer(3)
            output = (await handle.result()).output
    assert output["seen"] == ["Done ✓", "ValueError", 2, 250, "red", 3]
    assert (effects, requests) == (["charge chair rest"], [])
    ticket = output["reserved"].removeprefix("reserved ")  # of run.uuid() and run.now()
    assert sum(line.startswith(f"reserve {ticket} ") for line in release.ledger) == 1


async def test_an_ended_function_is_forked_at_its_last_call(release, restored, finished, model):
    async with connected(restored) as client:
        recorded = await (await client.get(release.ended["function"])).result()
        with watching(restored, model) as (effects, requests):
            forked = await (await client.fork(recorded.id, "charge#2", result="waived")).result()
    assert forked.output == recorded.output | {"rest": "waived"}
    assert (effects, requests) == ([], [])


async def test_a_question_keeps_its_type_and_a_call_in_doubt_is_resolved(release, restored, finished, model):
    async with connected(restored) as client:
        question, in_doubt = [await client.get(release.waiting[name]) for name in ("question", "in-doubt")]
        with watching(restored, model) as (effects, _):
            assert [wait.schema for wait in await question.waits()] == [{"type": "integer"}]
            assert [wait.in_doubt for wait in await in_doubt.waits()] == [True]
            await question.answer(4200)
            await in_doubt.resolve("It arrived.")
            outputs = [(await handle.result()).output for handle in (question, in_doubt)]
    assert (outputs, effects) == ([4200, "It arrived."], [])


async def test_rebuild_brings_back_every_lesson_and_example(release, restored, finished):
    restored.close()  # so that no worker writes to the graph
    restored.stack.cypher("MATCH (n) WHERE NOT n:hardwon_schema DETACH DELETE n")
    async with connected(restored) as client:
        assert (await client.rebuild()).problems == []
        assert await taught(client) == TAUGHT
    assert lessons_among(release.nodes) - lessons_among(restored.nodes) == set()
    for label in ("example_pattern", "feedback"):
        assert {node["id"] for node in restored.nodes(label)} == {node["id"] for node in release.nodes(label)} != set()
