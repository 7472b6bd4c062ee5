"""What an agent sees of a thread's earlier messages. These need no server."""

import json
import re
import time
from itertools import pairwise

import pytest
from temporalio.exceptions import ApplicationError

from hardwon import File, ToolContext, UsageError, tool
from hardwon.cli.options import read_history
from hardwon.core import payloads
from hardwon.core.files import to_upload
from hardwon.core.history import as_turns
from hardwon.core.inputs import UPLOADED, read_input
from hardwon.core.position import ROOT
from hardwon.journal.conversations import NO_ANSWER, messages_sent
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, calls, error
from support.chains import chain, echo
from support.files import PNG
from support.serverless import ServerlessWorker


@tool(idempotent=True)
def page(size: int = 1):
    return "p" * size + "END"


@tool(idempotent=True)
def sizes(ctx: ToolContext):
    return [len(file.data) for file in ctx.files]


@pytest.fixture(autouse=True)
def no_other_senders(monkeypatch):
    monkeypatch.setattr("hardwon.activities.threads._SETTLE", 0)


@pytest.fixture
def worker(offline, monkeypatch):
    return ServerlessWorker(offline, monkeypatch, page, sizes)


def said(request):
    return [message["content"] for message in request.messages if message["role"] != "system"]


async def send(worker, request, **options):
    return await worker.run(request=request, **{"thread": "t"} | options)


async def test_a_long_thread_copies_nothing_and_keeps_its_summary_and_its_prefix(offline, monkeypatch, model):
    offline.configure('model = "small"\n[models.small]\ncontext_window = 3000')
    worker, asked, summaries = ServerlessWorker(offline, monkeypatch), [], []

    def script(request):
        if request.last.startswith("Message") and "Answer" not in request.last:
            asked.append(request)
            return "Answer " + "word " * 100
        summaries.append(request)
        return f"Summary {len(summaries)}."

    model.script(script)
    results = [await send(worker, f"Message {n:02}.", chain=chain(("a", {}))) for n in range(40)]

    assert len(asked) == 40 and len(summaries) >= 3 and "Summary 1." in summaries[1].last
    assert f"Summary {len(summaries)}." in said(asked[-1])[0] and "Message 00" not in asked[-1].text
    pairs = pairwise(asked)
    assert sum(after.messages[: len(before.messages)] != before.messages for before, after in pairs) == len(summaries)
    for number in (1, 20, 39):
        run = worker.journal.run(results[number]["id"])
        assert await messages_sent(run, ROOT.step(0), number) == asked[number].messages
    stored = [b"".join(path.read_bytes() for path in worker.folder.glob(f"p/runs/{r['id']}/*")) for r in results]
    assert [re.findall(rb"Message (\d\d)\.", data) for data in stored[-2:]] == [[b"38"] * 2, [b"39"] * 2]


async def test_a_thread_goes_on_after_each_way_of_failing(worker, model):
    model.script([error(400), call("page"), error(400), call("page"), "fine"])
    steps = chain(("a", {"tools": ["page"]}))
    failed = [await send(worker, "one", chain=steps), await send(worker, "two")]
    failed.append(await send(worker, "three", chain=steps, max_turns=1))
    assert [result["status"] for result in failed] == ["failed"] * 3
    assert (await send(worker, "four"))["answer"] == "fine"
    assert said(model.requests[-1]) == [
        "one", NO_ANSWER, "two", None, "pEND", NO_ANSWER, "three", None, "pEND", NO_ANSWER, "four"
    ]  # fmt: skip
    with pytest.raises(ApplicationError, match="has gone on"):
        await worker.run(retry=failed[2]["id"])


async def test_a_retry_takes_the_place_of_its_message_and_a_fork_begins_another_thread(worker, model):
    model.script(["1", call("page"), error(400), "2", "3", "other 2", "other 3", "4"])
    await send(worker, "one", chain=chain(("a", {"tools": ["page"]})))
    retried = await worker.run(retry=(await send(worker, "two"))["id"])
    await send(worker, "three")
    assert said(model.requests[-1]) == ["one", "1", "two", None, "pEND", "2", "three"]
    fork = await worker.run(fork=retried["id"], step="a")
    await worker.run(continues=fork["id"], request="three again")
    assert said(model.requests[-1]) == ["one", "1", "two", "other 2", "three again"]
    await worker.run(continues=retried["id"], request="four")
    assert said(model.requests[-1])[-4:] == ["2", "three", "3", "four"]


async def test_each_message_uses_the_chain_as_it_is_and_another_chain_sees_the_conversation(offline, worker, model):
    model.script(lambda request: call("page") if request.last == "one" else echo(request))
    offline.write("chains/sales.yaml", "inputs: {tone: dry, who: all}\nsteps: [{name: a, system: Old, tools: [page]}]")
    offline.write("chains/help.yaml", "steps: [{name: a}]")
    await send(worker, "one", chain="sales", inputs={"who": "Ada"})
    offline.write(
        "chains/sales.yaml",
        """
        inputs: {tone: warm, who: all}
        steps:
          - {name: first, tool: page}
          - {name: a, system: "{{ inputs.tone }} {{ inputs.who }}", prompt: "{{ request }}", tools: [page]}
        """,
    )
    await send(worker, "two")
    assert "warm Ada" in model.requests[-1].messages[0]["content"]
    assert said(model.requests[-1]) == ["one", None, "pEND", "<pEND>", "two"]
    await send(worker, "three", chain="help")
    await send(worker, "four")
    assert said(model.requests[-1]) == ["one", "<pEND>", "two", "<two>", "three", "<three>", "four"]
    await send(worker, "five", chain="sales")
    assert said(model.requests[-1]) == [
        "one", None, "pEND", "<pEND>", "two", "<two>", "three", "<three>", "four", "<four>", "five"
    ]  # fmt: skip


async def test_an_agent_sees_nothing_that_its_chain_kept_from_it_or_that_another_scope_said(worker, model):
    model.script(echo)
    guarded = chain(("a", {"when": "'secret' not in request"}), name="guarded")
    for request in ("one", "a secret", "two"):
        await send(worker, request, chain=guarded, scope="acme")
    assert said(model.requests[-1]) == ["one", "<one>", "two"]
    per_tenant = chain(("a", {"chain": chain(("b", {})), "scope": "{{ request }}"}), name="tenants")
    for request in ("birch", "cedar", "birch"):
        await send(worker, request, chain=per_tenant)
    assert said(model.requests[-1]) == ["birch", "<birch>", "birch"]
    with pytest.raises(ApplicationError, match="not of the scope 'birch'"):
        await send(worker, "mine", scope="birch")


async def test_read_more_reaches_the_texts_of_earlier_messages(worker, model):
    reads = [("read_more", {"ref": ref, "offset": 20_000}) for ref in ("t0.c0", "task0")]
    model.script([call("page", size=20_000), "1", calls(*reads, ("read_more", {"ref": "calls", "offset": 0})), "2"])
    await send(worker, "q" * 20_000 + "ASKED", chain=chain(("a", {"tools": ["page"]})))
    await send(worker, "two")
    result, task, listed = model.requests[-1].results[1:]
    assert (result, task) == ("END", "ASKED") and listed.startswith("ref t0.c0: page")


async def test_files_are_stored_once_and_one_that_the_model_refuses_does_not_end_the_thread(worker, model):
    async def send_file(request, *files, **options):
        uploads = [to_upload(file, file.name) for file in files]
        given = json.dumps({"request": request, "thread": "t", "files": uploads, **options})
        await worker.journal.upload(execution := new_execution_id(), given.encode())
        start = payloads.StartRun({UPLOADED: True}, execution, time.time())
        return await worker.finish(await worker.perform(payloads.START_RUN, start))

    model.script(["1", "2", call("sizes"), "3", error(400, "Invalid image: unsupported image format"), "5"])
    await send_file("one", File(data=PNG, name="a.png"), chain=chain(("a", {"tools": ["sizes"]})))
    await send_file("two")
    await send_file("three")
    assert [file.data for file in model.requests[-1].files] == [PNG]
    assert json.loads(model.requests[-1].results[0]) == [len(PNG)]
    assert len(list(worker.folder.rglob("blob.*"))) == 1
    assert (await send_file("four", File(data=PNG + b"bad")))["error"]["type"] == "UnsupportedFile"
    assert (await send_file("five"))["answer"] == "5"
    assert [file.data for file in model.requests[-1].files] == [PNG]


HISTORY = [
    {"role": "system", "content": "Old rules."},
    {"role": "assistant", "content": "Welcome."},
    {"role": "user", "content": [{"type": "text", "text": "Où est"}, {"type": "image_url", "image_url": {}}]},
    {"type": "human", "content": "A-7?"},
    {"role": "assistant", "content": None, "tool_calls": [{}]},
    {"role": "tool", "content": "{}"},
    {"role": "assistant", "content": "In Lyon."},
]


async def test_imported_messages_come_first_in_every_later_message_and_in_a_retry(worker, model):
    model.script([call("page"), error(400), "1", "2", "3"])
    failed = await send(worker, "one", history=HISTORY, chain=chain(("a", {"tools": ["page"]})))
    await worker.run(retry=failed["id"])
    await send(worker, "two")
    await send(worker, "three", chain=chain(("b", {})))
    imported = ["[The conversation begins.]", "Welcome.", "Où est\n\nA-7?", "In Lyon.", "one"]
    assert [said(request)[:5] for request in model.requests] == [imported] * 5
    with pytest.raises(ApplicationError, match="only its first"):
        await send(worker, "four", history=HISTORY)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(HISTORY).encode(),
        json.dumps({"messages": HISTORY}, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(HISTORY, ensure_ascii=False).encode("utf-16"),
        "".join(f"{json.dumps(message)}\r\n" for message in HISTORY).encode() + b"\r\n",
    ],
    ids=["plain", "object with a BOM", "UTF-16", "lines"],
)
def test_a_history_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "old.json").write_bytes(data)
    history = read_input({"request": "x", "history": read_history(str(path))}).history
    assert as_turns(history) == [("", "Welcome."), ("Où est\n\nA-7?", "In Lyon.")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"history": "hello"}, "must be a list"),
        ({"history": [{"role": "robot", "content": "x"}]}, "message 1 needs the `role`"),
        ({"history": [{"role": "user", "text": "x"}]}, "message 1 needs text"),
        ({"thread": "a", "continues": "b"}, "only one of them"),
        ({"thread": ""}, "thread"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        read_input({"request": "x", **given})
