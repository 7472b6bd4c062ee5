"""Which files steps, tools and derived runs get. These tests need no server."""

import itertools
import json

import pytest
from pydantic import BaseModel, ConfigDict
from temporalio.exceptions import ApplicationError

from hardwon import File, ToolContext, tool
from hardwon.core import payloads
from hardwon.core.files import to_upload
from hardwon.core.inputs import UPLOADED
from hardwon.journal.journal import JournalDamaged
from hardwon.journal.run_tree import read_tree
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, calls, error, say
from hardwon.views.diff import compare
from support.chains import chain
from support.files import PNG, long_pdf, pdf, png, sent
from support.models import MODELS, entry
from support.serverless import ServerlessWorker

FILES = [pdf("a.pdf"), png("B[1].PNG")]
NAMES = [file.name for file in FILES]


@tool(idempotent=True)
def shoot(name: str) -> File:
    return png(name)


@tool(idempotent=True)
def names(ctx: ToolContext) -> list:
    assert all(file.data.endswith(file.name.encode()) for file in ctx.files)
    return [file.name for file in ctx.files]


@pytest.fixture
def open_worker(offline, monkeypatch):
    def opened(*tools, settings=""):
        offline.configure(settings)
        return ServerlessWorker(offline, monkeypatch, shoot, names, *tools)

    return opened


async def run(worker, files=FILES, **given):
    """Run a request as a client sends one with files: through an upload."""
    execution = new_execution_id()
    upload = {"request": "Read", "files": [to_upload(file, file.name) for file in files], **given}
    await worker.journal.upload(execution, json.dumps(upload).encode())
    return await worker.finish(
        await worker.perform(payloads.START_RUN, payloads.StartRun({UPLOADED: True}, execution, 1))
    )


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize("provider", MODELS)
async def test_each_api_gets_the_files_and_each_request_begins_with_the_last(open_worker, model, provider, protocol):
    worker = open_worker(settings=f'model = "m"\n{entry("m", provider, model.url)}')
    if protocol == "native":
        shots = [calls(("shoot", {"name": "c"}), ("shoot", {"name": "d"})), call("shoot", name="e")]
    else:
        shots = [f'Action: shoot\nAction Input: {{"name": "{name}"}}' for name in "cde"]
    model.script([*shots, *["FINAL ANSWER: done"] * 3])
    first = await run(worker, protocol=protocol)
    second = await run(worker, [pdf("f")], continues=first["id"])
    assert (await run(worker, [], continues=second["id"]))["status"] == "completed"

    assert sent(model.requests[0]) == NAMES and json.dumps(NAMES) in model.requests[0].last
    assert sent(model.requests[-1]) == [*NAMES, "c", "d", "e", "f"]
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert after.messages[: len(before.messages)] == before.messages


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, NAMES),
        ({"files": False}, []),
        ({"prompt": "Own"}, []),
        ({"prompt": "Own", "files": True}, NAMES),
        ({"prompt": "Own", "files": "{{ files }}"}, NAMES),
        ({"files": "B[1].PNG"}, ["B[1].PNG"]),
        ({"files": ["*.png", "*.gif"]}, ["B[1].PNG"]),
        ({"files": ["{{ steps.shots.files }}", "a.pdf", "*.pdf"]}, ["x", "y", "a.pdf"]),
        ({"for_each": "steps.shots.files[1:]", "files": "{{ item }}"}, ["y"]),
        ({"chain": "agent"}, NAMES),
        ({"chain": "agent", "prompt": "Own"}, []),
        ({"chain": "agent", "files": "{{ steps.shots.files[0] }}"}, ["x"]),
        ({"files": [], "check": {"prompt": "Right?", "files": "a.pdf"}}, ["a.pdf"]),
    ],
)
async def test_a_step_gets_the_files_that_it_selects(open_worker, model, keys, expected):
    model.script(lambda request: '{"reasons": "", "passed": true}')
    shots = {"tool": "shoot", "for_each": ["x", "y"], "args": {"name": "{{ item }}"}}
    steps = chain(("seen", {"tool": "names"}), ("shots", shots), ("read", keys))
    assert (await run(open_worker(), chain=steps))["status"] == "completed"
    assert sent(model.requests[-1]) == expected


@pytest.mark.parametrize(
    ("files", "message"), [("b.pdf", "no file is named 'b.pdf'. Did you mean 'a.pdf'?"), ("{{ 3 }}", "is not a file")]
)
async def test_a_step_fails_if_it_names_a_file_that_is_not_there(open_worker, model, files, message):
    result = await run(open_worker(), chain=chain(("a", {"files": files})))
    assert message in result["error"]["message"] and not model.requests


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"tool": "names"}, NAMES),
        ({"tool": "names", "files": "*.pdf"}, ["a.pdf"]),
        ({"chain": chain(("b", {"tool": "names"})), "files": "*.pdf"}, ["a.pdf"]),
    ],
)
async def test_a_tool_reads_the_files_of_its_step_or_its_chain(open_worker, keys, expected):
    assert json.loads((await run(open_worker(), chain=chain(("a", keys))))["answer"]) == expected


async def test_a_chain_that_a_model_calls_gets_the_files(open_worker, model):
    model.script([call("agent", request="Look"), "seen", "done"])
    await run(open_worker(), chain=chain(("a", {"tools": ["agent"]})))
    assert "Look" in model.requests[1].last and sent(model.requests[1]) == NAMES


async def test_files_that_nothing_would_read_or_that_came_through_temporal_are_refused(open_worker):
    worker = open_worker()
    deaf = chain(("a", {"prompt": "Own"}))
    for steps in (deaf, chain(("outer", {"chain": deaf})), chain(("outer", {"chain": deaf, "files": "*"}))):
        with pytest.raises(ApplicationError, match="No step of the chain 'chain' would get the files"):
            await run(worker, chain=steps)
    with pytest.raises(ApplicationError, match="cannot be sent through Temporal"):
        await worker.start(files=[to_upload(png("a"), "a")])


async def test_a_retry_and_a_fork_have_their_own_copies(open_worker, model):
    worker = open_worker()
    model.script([call("shoot", name="c"), error(400, "This model does not support image input."), *["done"] * 3])
    failed = await run(worker)
    assert failed["error"]["type"] == "UnsupportedFile" and "B[1].PNG (image/png)" in failed["error"]["message"]
    retried = await worker.run(retry=failed["id"])
    await worker.journal.erase(failed["id"])
    forked = await worker.run(fork=retried["id"], step="agent", turn=2)
    await worker.run(fork=forked["id"], step="agent", turn=1, result="No picture.")
    assert [sent(request) for request in model.requests[2:]] == [[*NAMES, "c"], [*NAMES, "c"], NAMES]


async def test_a_large_image_does_not_fill_the_window_and_outlasts_a_compaction(open_worker, model):
    window = entry("m", "openai-chat", model.url, "context_window = 12000", 'compaction = "drop"')
    worker, large = open_worker(settings=f'model = "m"\n{window}'), File(data=PNG + bytes(2_000_000))
    model.script(["first", *(call("shoot", name=str(n)) for n in range(8)), "done"])
    first = await run(worker, [large])
    assert (await run(worker, [], continues=first["id"]))["answer"] == "done"
    assert len(model.requests[2].files) == 2 and "were removed" in model.requests[-1].text
    assert all([file.data for file in request.files].count(large.data) == 1 for request in model.requests)
    assert len(model.requests[-1].files) <= 5


async def test_new_pictures_under_one_name_are_not_taken_for_a_stuck_agent(open_worker, model):
    frames = iter(range(100))

    @tool(idempotent=True)
    def screen():
        return ["The screen:", File(data=PNG + b"%d" % next(frames), name="screen.png")]

    model.script([*[call("screen")] * 6, "done"])
    assert (await run(open_worker(screen), []))["answer"] == "done"
    assert sent(model.requests[-1]) == list("012345") and "repeated" not in model.requests[-1].text


async def test_a_result_whose_files_cannot_be_passed_on_is_an_error_for_the_model(open_worker, model):
    class Page(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        scan: File

    @tool(idempotent=True)
    def fetch(kind: str):
        return [png("a")] * 101 if kind == "many" else Page(scan=png("a"))

    model.script([calls(("fetch", {"kind": "many"}), ("fetch", {"kind": "nested"})), "done"])
    await run(open_worker(fetch), [])
    many, nested = model.requests[-1].results
    assert "over 100 files" in many and "inside a Pydantic model" in nested and not model.requests[-1].files


async def test_a_file_is_stored_once_and_verified(open_worker, model):
    worker = open_worker()
    model.script([call("shoot", name="c"), "done"])
    journal = worker.journal.run((await run(worker, [png("c"), png("c")]))["id"])
    [stored] = [path for path in worker.folder.rglob("*") if path.is_file() and PNG in path.read_bytes()]
    [file] = (await journal.start()).files
    stored.write_bytes(png("d").data)
    worker.journal.cache.drop(journal._cache_key(f"file.{file.blob}"))
    with pytest.raises(JournalDamaged, match="was cut or changed"):
        await journal.file_data(file)


async def test_diff_tells_two_files_of_one_name_apart(open_worker, model):
    worker = open_worker()
    model.script(["done", "done"])
    runs = [worker.journal.run((await run(worker, [File(data=PNG + end)]))["id"]) for end in (b"a", b"b")]
    difference = (await compare(*[(each, await read_tree(each)) for each in runs])).parting
    assert difference.a.what == "files" and difference.a.text != difference.b.text


async def test_a_run_without_files_stores_nothing_about_them(open_worker, model):
    worker = open_worker()
    model.script([call("names"), "done", "again"])
    await worker.run(continues=(await worker.run())["id"])
    assert not [path for path in worker.folder.rglob("*") if path.is_file() and b'"files' in path.read_bytes()]


async def test_a_name_is_found_however_its_accents_are_encoded(open_worker, model):
    model.script(["done"] * 2)
    worker = open_worker()
    for saved, written in itertools.permutations(["M\u00e4rz.pdf", "Ma\u0308rz.pdf"]):
        await run(worker, [pdf(saved)], chain=chain(("a", {"files": written})))
    assert [len(request.files) for request in model.requests] == [1, 1]


@pytest.mark.parametrize("provider", MODELS)
async def test_old_pictures_are_dropped_when_a_provider_takes_no_more(open_worker, model, provider):
    numbers = iter(range(12))

    def script(request):
        if len(request.files) > 8:
            return error(400, f"Too much media: 0 document pages + {len(request.files)} images > 8")
        if not request.tools:
            return "Pictures were taken."
        return "done" if (number := next(numbers, None)) is None else call("shoot", name=str(number))

    model.script(script)
    worker = open_worker(settings=f'model = "m"\n{entry("m", provider, model.url)}')
    assert (await run(worker, max_turns=20))["answer"] == "done"
    last = model.requests[-1]
    assert sent(last)[:2] == NAMES and sent(last)[-1] == "11" and "Pictures were taken." in last.text


async def test_a_file_that_is_too_long_is_sent_once_and_named_in_the_error(open_worker, model):
    model.script(lambda request: error(400, "prompt is too long: 500000 tokens > 200000 maximum"))
    failure = (await run(open_worker(), [long_pdf(300)]))["error"]
    assert failure["type"] == "ContextOverflow" and "long.pdf (application/pdf). Give fewer" in failure["message"]
    assert len(model.requests) == 1


async def test_a_pdf_counts_by_its_pages_and_leaves_room_for_text(open_worker, model):
    @tool(idempotent=True)
    def note() -> str:
        return "x" * 3000

    worker = open_worker(note, settings="[models.gpt-4o]\ncontext_window = 100000")
    statuses = []
    for pages in (1, 100):
        model.script([call("note").costing(0, 0), say("done").costing(0, 0)])
        statuses.append((await run(worker, [long_pdf(pages)], budget={"tokens": 100_000}))["status"])
    assert statuses == ["completed", "failed"]

    model.script([call("note"), call("note"), "done"])
    await run(worker, [long_pdf(100)])
    assert model.requests[-1].results == ["x" * 3000] * 2
