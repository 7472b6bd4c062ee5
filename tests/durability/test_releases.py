"""What users stored with a release must open whole, and its unfinished runs must finish.

Fix a failure here in the source, with a migration if need be. Never edit or replace a recording.
"""

import asyncio
import copy
import json
import re
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

import hardwon
from hardwon.core.records import Record
from hardwon.testing import ScriptedModel
from support import journal_files
from support.project import Project, Stack, until
from support.releases import reading, scenario, storage
from support.releases.comparing import assert_kept
from support.releases.scenario import PROJECT, REQUESTS, SCOPE, agent
from support.served import soon

RELEASES = sorted(path for path in storage.FIXTURES.iterdir() if (path / "runs.json").exists())
ENTRY_KINDS = {
    *("start", "end", "retried", "step", "step-end", "model", "tool", "attempt", "attempt-error", "mark", "prior"),
    *("verdict", "ask", "decision", "partial", "events", "lesson", "unknown"),
}
ENTRY = re.compile(rf"journal/{PROJECT}/runs/(?P<run>[^/]+)/(?!blob\.)(?P<position>.+)")


class Release:
    def __init__(self, folder):
        self.folder = folder
        runs = json.loads((folder / "runs.json").read_text())
        self.ended, self.unfinished = runs["ended"], runs["unfinished"]
        self.home, self.project, self.graph = (self._rows(name) for name in ("home", "project", "graph"))
        self.output = {row["name"]: row["output"] for row in self._rows("output")}
        self.ledger = next(file["text"] for file in self.project if file["path"] == "ledger").splitlines()

    def nodes(self, label):
        return [row["properties"] for row in self.graph if label in row.get("labels", ())]

    def entries(self):
        """Return each journal entry's run, position and stored fields."""
        stored = []
        for file in self.home:
            if found := ENTRY.fullmatch(file["path"]):
                name, data = found["position"], file["text"].encode()
                named = journal_files.logged(data) if name == journal_files.LOG else {name: data}
                stored += [(found["run"], position, json.loads(entry)) for position, entry in named.items()]
        return stored

    def _rows(self, name):
        return storage.read_lines(self.folder / f"{name}.jsonl")


@dataclass
class Finished:
    """What came of going on with a release's unfinished and failed runs."""

    results: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    ledger_before_answers: list = field(default_factory=list)
    ledger: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def sent(self, model, turn):
        (request,) = [request for request in self.requests if scenario.turn_of(request) == (model, turn)]
        return request


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return Release(request.param)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(scenario.script(recording=False)) as model:
        yield model


@pytest.fixture(scope="module")
def restored(release, model, tmp_path_factory):
    """The recorded project on a stack of its own, as a user has it just after an upgrade."""
    folder = tmp_path_factory.mktemp("release")
    stack = Stack(folder / "home")
    project = Project(folder / "project", stack, model.url)
    project.name = PROJECT
    project.env |= scenario.environment(model)
    storage.restore_files(project.folder, release.project)
    storage.restore_files(stack.home, release.home)
    storage.restore_temporal(stack, (release.folder / "temporal.db.xz").read_bytes())
    try:
        stack.up()
        storage.restore_graph(stack, release.graph)
        yield project
    finally:
        project.close()
        stack.down()


@asynccontextmanager
async def connected(project):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in project.env.items():
            patch.setenv(name, value)
        async with await hardwon.connect(project.folder) as client:
            yield client


@pytest.fixture(scope="module")
def opened(release, restored):
    """What today's code reads before any run goes on."""

    async def read_memory():
        async with connected(restored) as client:
            recalled = {name: await client.memory.recall(request, scope=SCOPE) for name, request in REQUESTS.items()}
            return {
                "recalled": recalled,
                "clusters": await client.memory.failures(scope=SCOPE),
                "listed": await client.list(limit=1000),
            }

    found = asyncio.run(read_memory()) | {"output": reading.read(restored, release.ended)}
    return found | {"paused": restored.json("list", "--status", "paused"), "graph": storage.dump_graph(restored.stack)}


@pytest.fixture(scope="module")
def finished(release, restored, opened, model):
    def new_lines():
        return restored.ledger()[len(release.ledger) :]

    async def finish():
        done = Finished()
        async with connected(restored) as client:
            handles = {name: await client.get(id) for name, id in release.unfinished.items()}
            for name, process in resumed.items():
                handles[name] = await client.get(process.execution())
            for name in ("tool-approval", "step-approval", "fork", "step-in-doubt"):
                (done.asked[name],) = await soon(handles[name].approvals)
            done.ledger_before_answers = new_lines()
            for name, asked in done.asked.items():
                await (handles[name].reject if name == "fork" else handles[name].approve)(asked.call, by="tester")
            done.results = {name: await handle.outcome() for name, handle in handles.items()}
        return done

    restored.write("go", "")
    model.requests.clear()
    resumed = {name: restored.spawn("resume", release.ended[name]) for name in ("agent-in-doubt", "step-in-doubt")}
    resumed["paused"] = restored.spawn("resume", release.unfinished["paused"])
    restored.worker()
    done = asyncio.run(asyncio.wait_for(finish(), 180))
    for process in resumed.values():
        assert process.wait() == 0, process.stderr
    done.ledger, done.requests = new_lines(), list(model.requests)
    return done


def test_the_recording_has_every_kind_of_record(release):
    assert {fields["kind"] for _, _, fields in release.entries()} >= ENTRY_KINDS
    paths = "\n".join(file["path"] for file in release.home)
    parts = ("/blob.", "/ids/", "/uploads/", "/open/", "/plan", "/trial.", "/revised.", "store.json")
    assert [part for part in parts if part not in paths] == []
    assert {label for row in release.graph for label in row.get("labels", ())} >= {
        *("hardwon_schema", "chain_execution", "agent_step", "llm_call", "tool_call"),
        *("failure_pattern", "failure_cluster", "success_pattern"),
    }
    assert {row.get("edge") for row in release.graph} >= {
        *("derived_from", "belongs_to", "follows", "within", "part_of", "occurred_in", "instance_of", "was_given")
    }


def test_the_recording_names_no_machine(release):
    for path in release.folder.iterdir():
        assert not re.search(rb'File \\*"/|\b\d+@(?!anonymous)[a-z]{2}', storage.contents(path)), path.name


async def test_every_entry_decodes_and_keeps_its_fields(release, restored):
    async with connected(restored) as client:
        for run, position, fields in release.entries():
            entry = await client.journal.run(run).need(position, Record)
            assert_kept(fields, entry.model_dump(mode="json"), f"{run}/{position}")


def test_runs_and_evals_read_as_they_did(release, opened):
    """The one change, which CHANGELOG.md lists, is that a run which was retried now reads as recovered."""
    expected = copy.deepcopy(release.output)
    expected["retried"]["show"] |= {"status": "recovered", "retried_by": release.ended["retry"]}
    assert_kept(expected, opened["output"])


def test_the_exact_messages_of_a_call_gain_nothing(release, opened):
    def messages(output):
        return {name: [call.get("messages") for call in output[name]["calls"]] for name in release.ended}

    assert messages(opened["output"]) == messages(release.output)


def test_every_run_is_listed(release, opened):
    assert {run.id for run in opened["listed"]} >= {node["id"] for node in release.nodes("chain_execution")}
    assert [run["id"] for run in opened["paused"]] == [release.unfinished["paused"]]


def test_the_graph_keeps_its_nodes_and_edges(release, opened):
    """A migration may take the text out of what has no named scope, and it sets the format marker."""

    def by_identity(rows):
        return {
            row.get("node") or (row["edge"], row["source"], row["target"]): row for row in rows if "schema" not in row
        }

    recorded, now = by_identity(release.graph), by_identity(opened["graph"])
    assert recorded.keys() - now.keys() == set()
    for identity, row in recorded.items():
        if identity != "hardwon" and row["properties"].get("scope") != "default":
            assert_kept(row, now[identity], str(identity))


def test_lessons_are_recalled(opened):
    def lessons(name):
        return "\n".join(lesson.lesson for lesson in opened["recalled"][name].lessons)

    assert "A-1042" in lessons("cured")
    assert "out of paper" in lessons("uncured")
    assert lessons("edited") == scenario.EDITED_LESSON
    assert lessons("written") == scenario.WRITTEN_LESSON
    assert scenario.TAUGHT_LESSON in lessons("taught")
    assert lessons("retired") == ""
    assert [cluster.signature for cluster in opened["clusters"] if cluster.status == "retired"] == ["It is offline."]
    assert opened["recalled"]["success"].approach.tools == ["calculator"]


def test_unfinished_runs_finish(finished):
    answers = {name: result.output or result.summary for name, result in finished.results.items()}
    items = [item if isinstance(item, str) else item["error"]["type"] for item in answers.pop("fan-out")]
    assert items == ["charged item 0", "charged item 1", "OutcomeUnknown", "OutcomeUnknown", "charged item 4"]
    assert answers == {
        "paused": "Both are paid.",
        "mid-call": "One is in doubt.",
        "conversation": "44",
        "fork": "Paid.",
        "tool-approval": "Refunded.",
        "step-approval": "Done ✓",
        "queued": "Done ✓",
        "agent-in-doubt": "Ask the bank.",
        "step-in-doubt": "wired step",
    }


def test_no_effect_happens_twice_without_approval_and_repeated_calls_keep_their_keys(release, finished):
    (interrupted,) = [line for line in release.ledger if line.startswith("reserve mid-call ")]
    (origins,) = [line for line in release.ledger if line.startswith("reserve fork ")]
    approved = ["refund asking", "wire step"]
    assert Counter(finished.ledger) == Counter([interrupted, origins, "charge paused 2", "charge item 4", *approved])
    assert set(approved) & set(finished.ledger_before_answers) == set()


def test_a_call_that_may_repeat_an_effect_is_asked_about_or_refused(finished):
    assert {name: (asked.tool, bool(asked.warning)) for name, asked in finished.asked.items()} == {
        "tool-approval": ("refund", False),
        "step-approval": (None, False),
        "fork": ("charge", True),
        "step-in-doubt": ("wire", True),
    }
    assert "RepeatRefused" in finished.sent("in-doubt", 2).last
    assert "OutcomeUnknown" in finished.sent("mid-call", 1).results[0]


def test_no_finished_model_call_is_paid_for_again(finished):
    turns = {"paused": [1, 2], "mid-call": [1], "chat": [3], "fork": [0, 1, 2], "asking": [1], "in-doubt": [1, 2]}
    expected = [(model, turn) for model, numbers in turns.items() for turn in numbers] + [("plain", 0)] * 2
    made = [scenario.turn_of(request) for request in finished.requests if request.body["model"] != "writer"]
    assert Counter(made) == Counter(expected)


def test_a_conversation_goes_on_with_its_earlier_turns(release, finished):
    *earlier, answer, question = finished.sent("chat", 3).messages
    assert earlier == release.output["follow-up"]["calls"][-1]["messages"]
    assert (answer["content"], question["content"]) == ("43", "And one more?")


async def test_a_recorded_conversation_becomes_a_thread(release, restored, finished, model):
    model.script(["45", "46", "47"])
    last = release.unfinished["conversation"]
    try:
        async with connected(restored) as client:
            for request in ("And again?", "Once more?"):
                await (await client.start(request, continues=last)).result()
            await (await client.start("Over to you", thread=last, chain={"steps": [{"name": "other"}]})).result()
            said = [message.content for message in await client.thread(last).messages()]
    finally:
        *_, again, _, moved = model.requests
        model.script(scenario.script(recording=False))
    assert again.messages[:-2] == finished.sent("chat", 3).messages
    assert said[:6] == ["Six times seven?", "42", "Plus one?", "43", "And one more?", "44"]
    assert [message["content"] for message in moved.messages if message["role"] != "system"] == said[:-1]
    assert said[6:] == ["And again?", "45", "Once more?", "46", "Over to you", "47"]


def test_a_finished_run_has_one_node_for_each_step_and_call(release, restored, finished):
    """Its first nodes are the release's, so ids that are made in another way would double them."""
    for name, counts in {"paused": (1, 3, 2), "fan-out": (6, 0, 5), "tool-approval": (1, 2, 1)}.items():
        id = release.unfinished[name]
        assert any(node["executionId"] == id for node in release.nodes("tool_call") + release.nodes("llm_call"))
        until(lambda id=id: restored.nodes("chain_execution", id=id, status="completed"))
        nodes = [restored.nodes(label, executionId=id) for label in ("agent_step", "llm_call", "tool_call")]
        assert tuple(map(len, nodes)) == counts, name


async def test_the_same_request_joins_its_recorded_run(release, restored, finished):
    async with connected(restored) as client:
        for id, request in scenario.REPEATABLE.items():
            assert (await client.start(id=id, **request)).id == release.ended[id]
        with pytest.raises(hardwon.UsageError, match="taken by a different request"):
            await client.start("Something else", id="plain-request")


def test_a_run_that_was_retried_stands_for_its_retry(release, restored, finished):
    assert restored.json("resume", release.ended["retried"])["id"] == release.ended["retry"]


async def test_a_new_fork_of_a_recorded_run_has_its_key_and_its_guard(release, restored, finished):
    before = restored.ledger()
    async with connected(restored) as client:
        fork = await client.fork(release.ended["origin"], "work")
        (asked,) = await soon(fork.approvals)
        await fork.reject(asked.call)
        await fork.result()
    assert asked.tool == "charge"
    assert restored.ledger()[len(before) :] == [line for line in release.ledger if line.startswith("reserve fork ")]


async def test_a_known_error_joins_its_recorded_cluster(release, restored, finished):
    (recorded,) = [node for node in release.nodes("failure_cluster") if node.get("tool") == "order_status"]
    async with connected(restored) as client:
        run = await client.start(REQUESTS["cured"], chain=agent("cured", "order_status"), scope=SCOPE)
        await run.result()
    (failure,) = await soon(lambda: restored.nodes("failure_pattern", executionId=run.id))
    assert failure["clusterId"] == recorded["id"]


async def test_rebuild_leaves_out_only_the_lesson_that_the_release_erased(release, restored, finished):
    def lessons(nodes):
        found = [*nodes("failure_pattern"), *nodes("success_pattern")]
        return {(node["executionId"], node.get("errorType"), node["timestamp"]) for node in found}

    erased = next(node for node in release.nodes("failure_pattern") if "out of paper" in node["errorMessage"])
    restored.stack.cypher("MATCH (n:failure_pattern {id: $id}) DETACH DELETE n", id=erased["id"])  # as 0.1 did
    async with connected(restored) as client:
        await client.rebuild()
        restored.stack.cypher("MATCH (n:failure_pattern|success_pattern|chain_execution) DETACH DELETE n")
        await client.rebuild()
    missing = lessons(release.nodes) - lessons(restored.nodes)
    assert missing == {(erased["executionId"], erased["errorType"], erased["timestamp"])}
