"""What users stored with a release must open whole, and its unfinished runs must finish.

Fix a failure here in the source, with a migration if need be. Never edit or replace a recording.
"""

import copy
import re
from collections import Counter

import pytest

import hardwon
from hardwon.core.records import Record
from support.project import until
from support.releases import scenario, storage
from support.releases.comparing import assert_decoded, assert_kept
from support.releases.release import connected
from support.releases.scenario import REQUESTS, SCOPE, agent
from support.served import soon

ENTRY_KINDS = {
    *("start", "end", "retried", "step", "step-end", "model", "tool", "attempt", "attempt-error", "mark", "prior"),
    *("verdict", "ask", "decision", "partial", "events", "lesson"),
}


def lessons_among(nodes):
    """Return what identifies each failure and approach. `nodes` gives the nodes that have a label."""
    found = [*nodes("failure_pattern"), *nodes("success_pattern")]
    return {(node["executionId"], node.get("errorType"), node["timestamp"]) for node in found}


class ReleaseChecks:
    """The checks that hold for every release. Each file in tests/durability/releases has a subclass."""

    more_entry_kinds: frozenset[str]
    """The kinds of entry that the release stored in its runs, beside ENTRY_KINDS."""
    calls_in_graph: tuple[str, ...]
    """The unfinished runs whose calls the release had written to the graph. It had written only the others' steps."""

    def test_the_recording_has_every_kind_of_record(self, release):
        assert {fields["kind"] for _, _, fields in release.entries()} >= ENTRY_KINDS | self.more_entry_kinds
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

    def test_the_recording_names_no_machine(self, release):
        for path in release.folder.iterdir():
            assert not re.search(rb'File \\*"/|\b\d+@(?!anonymous)[a-z]{2}', storage.contents(path)), path.name

    async def test_every_entry_decodes_and_keeps_its_fields(self, release, restored):
        async with connected(restored) as client:
            for run, position, fields in release.entries():
                entry = await client.journal.run(run).need(position, Record)
                assert_decoded(fields, entry, f"{run}/{position}")

    def test_runs_and_evals_read_as_they_did(self, release, opened):
        """The one change since 0.1, which CHANGELOG.md lists, is that a run which was retried reads as recovered."""
        expected = copy.deepcopy(release.output)
        expected["retried"]["show"] |= {"status": "recovered", "retried_by": release.ended["retry"]}
        assert_kept(expected, opened["output"])

    def test_the_exact_messages_of_a_call_gain_nothing(self, release, opened):
        def messages(output):
            return {name: [call.get("messages") for call in output[name]["calls"]] for name in release.ended}

        assert messages(opened["output"]) == messages(release.output)

    def test_every_run_is_listed(self, release, opened):
        assert {run.id for run in opened["listed"]} >= {node["id"] for node in release.nodes("chain_execution")}
        assert [run["id"] for run in opened["paused"]] == [release.unfinished["paused"]]

    def test_the_graph_keeps_its_nodes_and_edges(self, release, opened):
        """A migration may take the text out of what has no named scope, and it sets the format marker."""

        def by_identity(rows):
            return {
                row.get("node") or (row["edge"], row["source"], row["target"]): row
                for row in rows
                if "schema" not in row
            }

        recorded, now = by_identity(release.graph), by_identity(opened["graph"])
        assert recorded.keys() - now.keys() == set()
        for identity, row in recorded.items():
            if identity != "hardwon" and row["properties"].get("scope") != "default":
                assert_kept(row, now[identity], str(identity))

    def test_lessons_are_recalled(self, opened):
        def lessons(name):
            return "\n".join(lesson.lesson for lesson in opened["recalled"][name].lessons)

        assert "A-1042" in lessons("cured")
        assert "out of paper" in lessons("uncured")
        assert lessons("edited") == scenario.EDITED_LESSON
        assert lessons("written") == scenario.WRITTEN_LESSON
        assert scenario.TAUGHT_LESSON in lessons("taught")
        assert lessons("retired") == ""
        assert [cluster.signature for cluster in opened["clusters"] if cluster.status == "retired"] == [
            "It is offline."
        ]
        assert opened["recalled"]["success"].approach.tools == ["calculator"]

    def test_unfinished_runs_finish(self, finished):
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

    def test_no_effect_happens_twice_without_approval_and_repeated_calls_keep_their_keys(self, release, finished):
        (interrupted,) = [line for line in release.ledger if line.startswith("reserve mid-call ")]
        (origins,) = [line for line in release.ledger if line.startswith("reserve fork ")]
        approved = ["refund asking", "wire step"]
        assert Counter(finished.ledger) == Counter(
            [interrupted, origins, "charge paused 2", "charge item 4", *approved]
        )
        assert set(approved) & set(finished.ledger_before_answers) == set()

    def test_a_call_that_may_repeat_an_effect_is_asked_about_or_refused(self, finished):
        assert {name: (asked.tool, bool(asked.warning)) for name, asked in finished.asked.items()} == {
            "tool-approval": ("refund", False),
            "step-approval": (None, False),
            "fork": ("charge", True),
            "step-in-doubt": ("wire", True),
        }
        assert "RepeatRefused" in finished.sent("in-doubt", 2).last
        assert "OutcomeUnknown" in finished.sent("mid-call", 1).results[0]

    def test_no_finished_model_call_is_paid_for_again(self, finished):
        turns = {"paused": [1, 2], "mid-call": [1], "chat": [3], "fork": [0, 1, 2], "asking": [1], "in-doubt": [1, 2]}
        expected = [(model, turn) for model, numbers in turns.items() for turn in numbers] + [("plain", 0)] * 2
        made = [scenario.turn_of(request) for request in finished.requests if request.body["model"] != "writer"]
        assert Counter(made) == Counter(expected)

    def test_a_conversation_goes_on_with_its_earlier_turns(self, release, finished):
        *earlier, answer, question = finished.sent("chat", 3).messages
        assert earlier == release.output["follow-up"]["calls"][-1]["messages"]
        assert (answer["content"], question["content"]) == ("43", "And one more?")

    async def test_a_recorded_conversation_becomes_a_thread(self, release, restored, finished, model):
        answers = iter(["45", "46", "47"])
        model.script(lambda request: "" if request.body["model"] == "writer" else next(answers))
        last = release.unfinished["conversation"]
        try:
            async with connected(restored) as client:
                for request in ("And again?", "Once more?"):
                    await (await client.start(request, continues=last)).result()
                await (await client.start("Over to you", thread=last, chain={"steps": [{"name": "other"}]})).result()
                said = [message.content for message in await client.thread(last).messages()]
        finally:
            *_, again, _, moved = [request for request in model.requests if request.body["model"] != "writer"]
            model.script(scenario.script(recording=False))
        assert again.messages[:-2] == finished.sent("chat", 3).messages
        assert said[:6] == ["Six times seven?", "42", "Plus one?", "43", "And one more?", "44"]
        assert [message["content"] for message in moved.messages if message["role"] != "system"] == said[:-1]
        assert said[6:] == ["And again?", "45", "Once more?", "46", "Over to you", "47"]

    def test_a_finished_run_has_one_node_for_each_step_and_call(self, release, restored, finished):
        """Its first nodes are the release's, so ids that are made in another way would double them."""
        for name, counts in {"paused": (1, 3, 2), "fan-out": (6, 0, 5), "tool-approval": (1, 2, 1)}.items():
            id = release.unfinished[name]
            labels = ("tool_call", "llm_call") if name in self.calls_in_graph else ("agent_step",)
            assert any(node["executionId"] == id for label in labels for node in release.nodes(label)), name
            until(lambda id=id: restored.nodes("chain_execution", id=id, status="completed"))
            nodes = [restored.nodes(label, executionId=id) for label in ("agent_step", "llm_call", "tool_call")]
            assert tuple(map(len, nodes)) == counts, name

    async def test_the_same_request_joins_its_recorded_run(self, release, restored, finished):
        async with connected(restored) as client:
            for id, request in scenario.REPEATABLE.items():
                assert (await client.start(id=id, **request)).id == release.ended[id]
            with pytest.raises(hardwon.UsageError, match="taken by a different request"):
                await client.start("Something else", id="plain-request")

    def test_a_run_that_was_retried_stands_for_its_retry(self, release, restored, finished):
        assert restored.json("resume", release.ended["retried"])["id"] == release.ended["retry"]

    async def test_a_new_fork_of_a_recorded_run_has_its_key_and_its_guard(self, release, restored, finished):
        before = restored.ledger()
        async with connected(restored) as client:
            fork = await client.fork(release.ended["origin"], "work")
            (asked,) = await soon(fork.approvals)
            await fork.reject(asked.call)
            await fork.result()
        assert asked.tool == "charge"
        assert restored.ledger()[len(before) :] == [line for line in release.ledger if line.startswith("reserve fork ")]

    async def test_a_known_error_joins_its_recorded_cluster(self, release, restored, finished):
        (recorded,) = [node for node in release.nodes("failure_cluster") if node.get("tool") == "order_status"]
        async with connected(restored) as client:
            run = await client.start(REQUESTS["cured"], chain=agent("cured", "order_status"), scope=SCOPE)
            await run.result()
        (failure,) = await soon(lambda: restored.nodes("failure_pattern", executionId=run.id))
        assert failure["clusterId"] == recorded["id"]
