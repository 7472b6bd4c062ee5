"""What a retry, a fork and a follow-up copy from a journal."""

import pytest
from temporalio.exceptions import ApplicationError

from hardwon import ToolError, tool
from hardwon.core.position import in_order
from hardwon.core.records import ModelCall, StepEnd, ToolCall
from hardwon.journal.run_tree import is_part_of_step
from hardwon.testing import call, error
from support import journal_files
from support.chains import chain
from support.serverless import ServerlessWorker

AGENT = chain(("agent", {"tools": ["repeat"]}))


@tool(idempotent=True)
def repeat(times: int):
    if times < 0:
        raise ToolError("Too few.")
    return "x" * times


@pytest.fixture
def worker(offline, monkeypatch):
    return ServerlessWorker(offline, monkeypatch, repeat)


async def copied(worker, **given):
    """Start a derived run, and return its journal and the entries of its steps."""
    run = worker.journal.run((await worker.start(**given)).run.execution)
    return run, [position for position in in_order(await run.positions()) if is_part_of_step(position)]


async def test_a_retry_copies_the_usable_turns_with_their_long_texts(worker, model):
    model.script([call("repeat", times=20_000), error(400)])
    failed = await worker.run(chain=AGENT)
    run, entries = await copied(worker, retry=failed["id"])
    await worker.journal.erase(failed["id"])
    assert entries == ["s0.begin", "s0.t0", "s0.t0.c0"]
    assert await run.text((await run.need("s0.t0.c0", ToolCall)).output) == "x" * 20_000


async def test_a_retry_copies_a_finished_item_whole_and_not_a_failed_call(worker):
    each = {"for_each": "[1, -1, 2]", "concurrency": 1, "tool": "repeat", "args": {"times": "{{ item }}"}}
    failed = await worker.run(chain=chain(("each", each)))
    _, entries = await copied(worker, retry=failed["id"])
    assert entries == ["s0.begin", "s0.i0.begin", "s0.i0.t0.c0", "s0.i0.end", "s0.i1.begin"]


async def test_a_copy_of_a_copy_names_the_first_run_and_costs_nothing(worker, model):
    model.script(["one", error(400), error(400)])
    first = await worker.run(chain=chain(("a", {}), ("b", {})))
    second = await worker.run(retry=first["id"])
    run, _ = await copied(worker, retry=second["id"])
    assert (await run.need("s0.t0", ModelCall)).reused_from == first["id"]
    assert (await run.need("s0.end", StepEnd)).usage.total_tokens == 0


async def test_a_fork_copies_turns_up_to_the_result_that_it_replaces(worker, model):
    model.script([call("repeat", times=1), call("repeat", times=2), "done"])
    origin = await worker.run(chain=AGENT)
    run, entries = await copied(worker, fork=origin["id"], step="agent", turn=1, result="other")
    edited = await run.need("s0.t0.c0", ToolCall)
    assert entries == ["s0.t0", "s0.t0.c0"]
    assert (edited.output.head, edited.edited) == ("other", True)


async def test_a_follow_up_hands_each_agent_its_conversation(worker, model):
    model.script(["one", "two", "three"])
    result = await worker.run(chain=AGENT, request="first")
    for request in ("second", "third"):
        result = await worker.run(continues=result["id"], request=request)
    said = [message["content"] for message in model.requests[-1].messages if message["role"] != "system"]
    assert said == ["first", "one", "second", "two", "third"]


async def test_a_fork_that_lost_its_prior_entry_does_not_give_the_old_answer(worker, model, offline, monkeypatch):
    model.script(["one", call("repeat", times=1), "two"])
    origin = await worker.run(continues=(await worker.run(chain=AGENT))["id"])
    state = await worker.start(fork=origin["id"], step="agent", turn=2)
    journal_files.lose(worker.folder / "p" / "runs" / state.run.execution, "s0.prior")
    with pytest.raises(ApplicationError, match=r"JournalDamaged.*s0\.prior"):
        await ServerlessWorker(offline, monkeypatch, repeat).finish(state)
