"""In a rolling upgrade, a worker reads what a newer one has stored. A field that it does not know must not fail it."""

import base64
import json
from pathlib import Path

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

import hardwon
from hardwon.core.records import Entry, Record
from hardwon.journal.events import EventReader
from hardwon.settings.loading import load_settings
from hardwon.testing import call
from hardwon.worker.services import Services
from support.releases import scenario, storage
from support.releases.comparing import assert_kept
from support.replay import replay_failure
from support.served import finish, served

UNKNOWN = {"added_later": {"any": ["value"]}}
RELEASE = storage.FIXTURES / "0.1"
RUNS = json.loads((RELEASE / "runs.json").read_text())["ended"]
ENTRIES = TypeAdapter(Entry)
MAPPINGS = ("search_attributes", "spent_before")
"""The fields of payloads whose keys are data, and not the names of further fields."""


def with_unknown_fields(stored, decoded):
    """Add a field to each record in stored JSON, at every depth. Users' own data, such as inputs, stays as it is."""
    if isinstance(decoded, BaseModel):
        return {key: with_unknown_fields(value, getattr(decoded, key)) for key, value in stored.items()} | UNKNOWN
    if isinstance(decoded, dict):
        return dict(zip(stored, map(with_unknown_fields, stored.values(), decoded.values()), strict=True))
    if isinstance(decoded, list):
        return list(map(with_unknown_fields, stored, decoded))
    return stored


def restore_newer_journal(project):
    """Give a project the recorded runs and evals as a newer release might write them. Return the original entries."""
    entries, files = {}, []
    for file in storage.read_lines(RELEASE / "home.jsonl"):
        path, text = Path(file["path"]), file["text"]
        if path.match("journal/*/runs/*/*") and not path.name.startswith("blob."):
            entries[path.parent.name, path.name] = entry = ENTRIES.validate_json(text)
            stored = with_unknown_fields(json.loads(text), entry)
            if entry.kind == "events":
                stored["events"] = [event | UNKNOWN for event in stored["events"]]
            text = json.dumps(stored)
        elif path.match("journal/*/evals/*/*"):
            text = json.dumps(json.loads(text) | UNKNOWN)
        elif not path.match("journal/*/runs/*/blob.*"):
            continue
        files.append({"path": Path(project.name, *path.parts[2:]), "text": text})
    storage.restore_files(project.stack.home / "journal", files)
    return entries


def recorded_output(name):
    return next(row["output"] for row in storage.read_lines(RELEASE / "output.jsonl") if row["name"] == name)


async def test_every_entry_reads_as_it_does_without_the_field(offline):
    entries = restore_newer_journal(offline)
    journal = Services(load_settings(offline.folder)).open_journal()
    assert len(entries) > 100
    for (run, position), entry in entries.items():
        if entry.kind != "events":
            assert await journal.run(run).need(position, Record) == entry


async def test_stored_events_are_read(offline):
    restore_newer_journal(offline)
    reader = EventReader(Services(load_settings(offline.folder)).open_journal().run(RUNS["tour"]))
    events = []
    while more := await reader.more():
        events += more
    assert [event.type for event in events] == [event["type"] for event in recorded_output("tour")["events"]]


def test_an_evals_records_are_read(offline):
    restore_newer_journal(offline)
    (recorded,) = recorded_output("evals")
    assert_kept(recorded["variants"], offline.json("evals", recorded["id"])["variants"])


def test_a_retry_and_a_fork_copy_entries_with_unknown_fields(project, model):
    restore_newer_journal(project)
    project.tools(Path(scenario.__file__).with_name("tools.txt").read_text(), "graph = false")
    model.script(scenario.script(recording=False))
    assert project.json("resume", RUNS["agent-in-doubt"])["answer"] == "Ask the bank."
    assert project.json("fork", RUNS["tour"], "--step", "checked")["answer"] == '{"status": "shipped"}'
    assert list(map(scenario.turn_of, model.requests)) == [("in-doubt", 1), ("in-doubt", 2), ("plain", 0)]
    assert project.ledger() == []


def with_unknown_keys(value):
    if isinstance(value, dict):
        return {key: item if key in MAPPINGS else with_unknown_keys(item) for key, item in value.items()} | UNKNOWN
    return list(map(with_unknown_keys, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    "name",
    [
        *(f"0.1-{name}" for name in ("shapes-1", "tool-approval-0", "sent-back-0", "late-sync", "cleanup", "eval-1")),
        *(f"0.2-{name}" for name in ("function-0", "plain-client", "hand-over-1", "alert")),
    ],
)
async def test_a_workflow_takes_payloads_with_unknown_fields(name):
    history = json.loads((Path(__file__).with_name("histories") / f"{name}.json").read_text())
    changed = 0
    for event in history["events"]:
        started = event.get("workflowExecutionStartedEventAttributes", {}).get("input", {})
        result = event.get("activityTaskCompletedEventAttributes", {}).get("result", {})
        for payload in [*started.get("payloads", ()), *result.get("payloads", ())]:
            if isinstance(value := json.loads(base64.b64decode(payload.get("data", "")) or "null"), dict):
                payload["data"] = base64.b64encode(json.dumps(with_unknown_keys(value)).encode()).decode()
                changed += 1
    assert changed
    assert await replay_failure(name, history) is None


async def test_nodes_with_unknown_properties_are_listed_and_recalled(project, model):
    model.script(lambda request: "done" if request.results else call("calculator", expression="1/0"))
    async with served(project) as client:
        first = await finish(client, "Divide one by zero", scope="acme")
        project.stack.cypher("MATCH (n {project: $project}) SET n.addedLater = 1", project=project.name)
        second = await finish(client, "Divide one by zero", scope="acme")
        assert [run.id for run in await client.list()] == [second.id, first.id]
        assert [cluster.count for cluster in await client.memory.failures(scope="acme")] == [2]
        assert len((await client.memory.recall("Divide one by zero", scope="acme")).lessons) == 1


@pytest.mark.parametrize(
    "chain",
    [
        {"steps": [{"name": "a"}], "added_later": 1},
        {"steps": [{"name": "a", "added_later": 1}]},
        {"steps": [{"name": "a", "check": {"prompt": "Right?", "added_later": 1}}]},
        {"steps": [{"name": "a"}], "budget": {"added_later": 1}},
    ],
)
def test_a_chain_that_a_person_writes_stays_strict(offline, chain):
    offline.write("chains/mine.yaml", json.dumps(chain))
    assert "added_later" in offline.cli("check", status=2).stderr
    with pytest.raises(ValidationError, match="added_later"):
        hardwon.Chain.model_validate_json(json.dumps(chain))
