import asyncio
import os
import re
from collections import Counter

import pytest

import hardwon
from hardwon.core.records import Retried
from hardwon.journal.journal import Journal
from hardwon.journal.stores.folder import FolderStore
from hardwon.journal.stores.s3 import S3Store
from hardwon.testing import call, say
from hardwon.util.secrets import Scrubber
from support.s3 import s3_server
from support.served import soon


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        yield env


async def test_the_endpoint_may_be_given_for_s3_alone(s3, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3["AWS_ENDPOINT_URL"])
    assert await S3Store("s3://journal", os.environ).read("ready") == b"yes"


@pytest.mark.parametrize("kind", ["folder", "s3"])
async def test_a_store_is_write_once_under_a_race(s3, tmp_path, kind):
    store = FolderStore(tmp_path) if kind == "folder" else S3Store("s3://journal/contract", os.environ)
    racers = [Journal(store, "race", Scrubber()) for _ in range(8)]
    for racer in racers:
        racer.patient = True  # as a worker's is: a busy server may ask for a write to be tried again
    claims = [racer.run("exec-1-abcdef").claim("retried", Retried(execution=str(n))) for n, racer in enumerate(racers)]
    won = await asyncio.gather(*claims)
    assert won.count(True) == 1
    assert (await racers[0].run("exec-1-abcdef").get("retried", Retried)).execution == str(won.index(True))
    assert [await store.create("p/run/a", b"1"), await store.create("p/run/a", b"2")] == [True, False]
    await store.create("p/run-2/b", b"")
    assert (sorted(await store.names("p")), await store.names("p/run"), await store.names("none")) == (
        ["run", "run-2"],
        ["a"],
        [],
    )
    await store.delete_under("p/run")
    await store.delete("p/absent")
    assert (await store.read("p/run/a"), await store.read("p/run-2/b")) == (None, b"")
    async with store.presence("me"):
        assert (await store.liveness("me"), await store.liveness("nobody")) == ("alive", "dead")


async def test_a_worker_starts_although_the_reply_to_its_first_write_was_lost(s3):
    store = S3Store("s3://journal/lost-reply", os.environ)
    await store.create("_workers/me", b"")  # what the client's retry finds after a lost reply
    async with store.presence("me"):
        assert await store.liveness("me") == "alive"


async def test_a_process_that_is_no_worker_sees_a_killed_worker_fall_silent(s3):
    store = S3Store("s3://journal/onlooker", os.environ)
    await store.create("store.json", b"{}")
    await store.create("_workers/killed", b"")

    async def is_silent():
        return await store.liveness("killed") == "silent"

    await soon(is_silent)


async def test_three_workers_with_no_shared_folder_finish_100_chains_while_one_is_killed(
    project, model, s3, tmp_path, monkeypatch
):
    server = project.stack.neo4j()
    settings = {
        "TEMPORAL_ADDRESS": project.stack.temporal().address,
        "NEO4J_URI": server.uri,
        "NEO4J_PASSWORD": server.password,
    }
    for name, value in (settings | {"HARDWON_STORE": f"s3://journal/{project.name}"}).items():
        monkeypatch.setenv(name, value)
    project.tools(
        "@tool(timeout=5)\ndef charge(job: int) -> str:\n    note(job)\n    return 'charged'",
        '[retention]\nexecutions = "0s"',
    )

    def script(request):
        job = re.search(r"^job (\d+)", request.messages[1]["content"], re.MULTILINE)[1]
        return (say(f"done {job}") if request.results else call("charge", job=job)).after(0.5)

    def served_by(key):
        return [request for request in model.requests if request.headers["authorization"] == f"Bearer {key}"]

    model.script(script)
    workers = {key: project.worker(HARDWON_HOME=str(tmp_path / key), OPENAI_API_KEY=key) for key in "abc"}
    wrong = project.spawn("worker", HARDWON_STORE="s3://journal/wrong")
    assert wrong.wait() == 2 and "s3://journal/wrong" in wrong.stderr and "same HARDWON_STORE" in wrong.stderr
    async with await hardwon.connect() as client:
        starts = asyncio.gather(*(client.start(f"job {n} " + "x" * 200_000 * (n == 0)) for n in range(100)))
        await soon(lambda: len(served_by("a")) >= 10)
        workers["a"].kill()
        results = await asyncio.gather(*(handle.result() for handle in await starts))
        assert [result.answer for result in results] == [f"done {n}" for n in range(100)]
        assert set(Counter(project.ledger()).values()) == {1} and served_by("b") and served_by("c")
        paid = Counter(request.text for request in served_by("b") + served_by("c"))
        assert set(paid.values()) == {1}
        await soon(lambda: len(project.nodes("chain_execution", status="completed")) == 100)
        assert len(project.nodes("llm_call")) == 200 and not any((tmp_path / key).exists() for key in workers)
        assert project.json("show", results[0].id)["request"].endswith("x" * 200_000)
        assert project.json("cleanup")["journals"] == 100
        assert await client.journal.executions() == []
    assert "AWS_* variables" in project.cli("worker", status=1, AWS_SECRET_ACCESS_KEY="wrong").stderr
