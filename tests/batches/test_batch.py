"""Batches from end to end, on the real stack."""

import asyncio
import csv
import json
import re
import threading
from collections import Counter

import pytest

import hardwon
from hardwon import Chain, Step
from hardwon.batches import passes
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.evals import cancellation
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from support.project import until
from support.served import served

SETTINGS = '[learning]\nembeddings = "none"\n[models.gpt-4o]\ninput_price = 1000\noutput_price = 2000\n'
BAD_KEY = error(401, "Bad key")


def rows(count):
    return [{"request": f"Row {n}"} for n in range(1, count + 1)]


def asked(request):
    return int(re.search(r"Row (\d+)", request.text)[1])


def written(project):
    path = project.folder / "out.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_a_killed_batch_goes_on_in_order_and_retries_only_what_failed(project, model):
    def script(request):
        if asked(request) in (3, 5):
            killed.wait(240)
        return BAD_KEY if asked(request) == 2 and not killed.is_set() else f"Answer {asked(request)}"

    killed = threading.Event()
    project.configure(SETTINGS)
    project.write("in.csv", "Request;Answer;Target\n" + "".join(f"Row {n};a{n};t\n" for n in range(1, 7)))
    model.script(script)
    command = ("batch", "in.csv", "--model", "gpt-4o", "--output", "out.jsonl", "--concurrency", "2")
    first = project.spawn(*command)
    until(lambda: (len(model.requests) == 5 and len(written(project)) == 2) or first.popen.poll() is not None, 240)
    with pytest.raises(hardwon.HardwonError, match="Another process is running a batch into"):
        hardwon.batch("in.csv", "out.jsonl")
    first.kill()
    killed.set()
    assert [row["status"] for row in written(project)] == ["completed", "failed"]
    assert re.search(r"in.csv:3: Run exec-\S+ failed: BadKey", first.stderr)

    done = project.cli(*command, "--json")
    assert "2 of 6 runs finished, 0 failed, $0.04 so far" in done.stderr
    assert Counter(map(asked, model.requests)) == {1: 1, 2: 2, 3: 2, 4: 1, 5: 2, 6: 1}
    assert [(row["id"], row["input"]["answer"], row["answer"], row["cost"]) for row in written(project)] == [
        (str(n), f"a{n}", f"Answer {n}", 0.02) for n in range(1, 7)
    ]
    summary = json.loads(done.stdout)
    assert (summary["completed"], summary["failed"], summary["cost"]) == (6, 0, 0.12)
    assert summary["id"] in first.stderr


async def test_a_retry_keeps_finished_calls_and_takes_up_what_someone_else_retried(project, model):
    @hardwon.tool
    def stamp(row: int) -> str:
        """Stamp a row."""
        stamps.append(row)
        return "stamped"

    def script(request):
        if not request.results:
            return call("stamp", row=asked(request))
        return BAD_KEY if asked(request) in failing else "Done"

    async def batch():
        return await asyncio.to_thread(hardwon.batch, rows(4), "out.jsonl", model="gpt-4o", tools=[stamp])

    stamps, failing = [], {2, 3, 4}
    project.configure(SETTINGS)
    model.script(script)
    assert (await batch()).errors == {"BadKey": 3}
    failed = written(project)
    assert [row["error"] and row["error"]["type"] for row in failed] == [None, "BadKey", "BadKey", "BadKey"]

    failing = {3}
    async with served(project, stamp) as client:
        # One retry completes under the row's workflow id. The other has an id of its own, and fails again.
        (retry,) = await client.retry(failed[1]["run"])
        assert (await (await client.get(retry.retried_by)).result()).answer == "Done"
        again = await client.submit(RetryInput(retry=failed[2]["run"]), new_execution_id(), None, project.name)
        assert (await again.outcome()).status == "failed"
    failing = set()
    model.requests.clear()
    summary = await batch()

    assert sorted(map(asked, model.requests)) == [3, 4] and sorted(stamps) == [1, 2, 3, 4]
    assert [(row["answer"], row["tokens"]) for row in written(project)] == [("Done", 30)] * 4
    assert (summary.completed, summary.usage.total_tokens, summary.cost) == (4, 120, pytest.approx(0.16))


async def test_a_completed_row_takes_up_the_retry_of_its_failed_items(project, model):
    chain = {"steps": [{"name": "each", "for_each": "[1, 2]", "concurrency": 1, "on_error": "collect"}]}
    project.configure(SETTINGS)
    model.script(["One", error(400, "No"), "Two"])
    assert hardwon.batch(rows(1), "out.jsonl", chain=chain).completed == 1
    async with served(project) as client:
        (retry,) = await client.retry(written(project)[0]["run"])
        await (await client.get(retry.retried_by)).result()
    hardwon.batch(rows(1), "out.jsonl", chain=chain)
    assert written(project)[0]["output"] == ["One", "Two"] and len(model.requests) == 3


async def test_a_follow_up_of_a_rows_run_is_not_taken_for_its_retry(project, model):
    def batch():
        chain = {"steps": [{"name": "each", "for_each": "[1]", "on_error": "collect"}, {"name": "last"}]}
        return hardwon.batch(rows(2), "out.jsonl", chain=chain, concurrency=1)

    project.configure(SETTINGS)
    model.script(["Item", "Answer", "Item", error(400, "No"), *["Something else"] * 4])
    first, before = batch(), written(project)
    assert [row["status"] for row in before] == ["completed", "failed"]
    async with served(project) as client:
        for row in before:
            await (await client.start("Another request", continues=row["run"])).result()
    assert batch() == first and written(project) == before
    async with served(project) as client:
        failed = await client.get(before[1]["run"])
        assert (await client.get(failed.workflow_id)).id == failed.id


async def test_an_output_belongs_to_one_batch_and_no_result_is_lost_or_bought_twice(project, model):
    def batch(data, **options):
        return hardwon.batch(data, "out.csv", chain=Chain(steps=[Step(name="echo")]), **options)

    def table(name="out.csv"):
        return list(csv.DictReader((project.folder / name).open(encoding="utf-8-sig", newline="")))

    data = [{"request": "Row 1", "status": "=1+1"}, {"request": "Row 2", "input_status": "x"}]
    project.configure(SETTINGS)
    model.script(lambda request: f'=HYPERLINK("{asked(request)}")\nmore')
    project.write("out.csv", "mine")
    with pytest.raises(hardwon.UsageError, match=r"out\.csv exists"):
        batch(data)
    first = batch(data, fresh=True)
    whole = table()
    assert [(row["input_input_status"], row["input_status"], row["status"]) for row in whole] == [
        ("'=1+1", "", "completed"),
        ("", "x", "completed"),
    ]
    assert whole[1]["answer"] == '\'=HYPERLINK("2")\nmore'
    with pytest.raises(hardwon.UsageError, match=f"belongs to {first.id}, which had other rows"):
        batch(data[:1])

    async with await hardwon.connect() as client:
        await erasing.forget(client, whole[0]["run"])
        assert batch(data) == first and len(model.requests) == 2
        (copy,) = project.folder.glob("out.*.csv")
        assert [row["status"] for row in table()] == ["erased", "completed"] and table(copy.name) == whole
        assert (await cancellation.forget(client, first.id)).journals >= 1
    assert not list(project.journal.iterdir())


async def test_a_row_that_was_refused_is_run_anew_and_a_bad_key_pauses_a_long_batch(project, model, monkeypatch):
    def break_the_chain(request):
        project.write("chains/inner.yaml", "steps: 7")
        return "Done"

    def batch():
        project.write("chains/inner.yaml", "steps: [{name: work}]")
        return hardwon.batch(rows(4), "out.jsonl", chain={"steps": [{"name": "a", "chain": "inner"}]}, concurrency=1)

    project.configure(SETTINGS)
    monkeypatch.setattr(passes, "MOST_SETUP_FAULTS", 2)
    model.script([break_the_chain, BAD_KEY, BAD_KEY])
    summary = batch()
    assert summary.errors == {"BadInput": 3}
    with pytest.raises(hardwon.BatchPaused, match="The last 2 rows failed with BadKey"):
        batch()
    assert list(map(asked, model.requests)) == [1, 2, 3]
    async with await hardwon.connect() as client:
        await cancellation.cancel(client, summary.id)
    with pytest.raises(hardwon.UsageError, match=r"was cancelled\. Pass --fresh"):
        batch()


@pytest.mark.parametrize(
    ("output", "content", "message"),
    [
        ("in.csv", "request\na", "is the input"),
        ("out.xlsx", "request\na", "ends in .jsonl or .csv"),
        ("missing/out.csv", "request\na", "Create its folder"),
        ("out.csv", "request,note\na,b\n,c", "in.csv:3: the request is empty"),
    ],
)
def test_mistakes_are_found_before_anything_starts(offline, output, content, message):
    offline.write("in.csv", content)
    with pytest.raises(hardwon.UsageError, match=message):
        hardwon.batch("in.csv", output)
    assert (offline.folder / "in.csv").read_text() == content and not (offline.folder / "out.csv").exists()
