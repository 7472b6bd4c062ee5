import asyncio
import json
import time
from collections import Counter

import pytest

from hardwon import limits
from hardwon.client.inputs import build_input
from hardwon.core import evals, ids
from hardwon.core.inputs import VERBATIM, read_input
from hardwon.core.payloads import Pruning, Retention
from hardwon.core.position import RUN_END
from hardwon.core.records import EventPage, Mark, RunEnd, Text, Usage, WrittenLesson
from hardwon.erasure import retention
from hardwon.errors import UsageError
from hardwon.journal.evals import EvalJournal, listed
from hardwon.journal.journal import JournalDamaged, RunErased

DAY = 86400


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


async def prune(journal, now):
    progress = Pruning(Retention(30 * DAY, 90 * DAY), now)
    while not progress.done:
        progress = await retention.batch(journal, None, progress)


async def test_no_changed_byte_and_no_cut_gives_another_entry(reopen, execution, folder):
    written = WrittenLesson(text="Refund 100", usage=Usage(input_tokens=7))
    await reopen().run(execution).put("lesson.a", written)
    data = (folder / "lesson.a").read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            (folder / "lesson.a").write_bytes(damaged)
            try:
                assert await reopen().run(execution).need("lesson.a", WrittenLesson) == written
            except JournalDamaged as error:
                assert execution in str(error) and "Refund" not in str(error)


async def test_an_entry_is_checked_for_its_kind_and_its_place_and_needs_no_checksum(reopen, execution, folder):
    await reopen().run(execution).put("a", WrittenLesson(text="x"))
    with pytest.raises(JournalDamaged, match="WrittenLesson where a RunEnd belongs"):
        await reopen().run(execution).get("a", RunEnd)
    (folder / "b").write_bytes((folder / "a").read_bytes())
    with pytest.raises(JournalDamaged, match="checksum"):
        await reopen().run(execution).get("b", WrittenLesson)
    (folder / "b").write_text('{"kind":"lesson","text":"old"}')
    assert (await reopen().run(execution).need("b", WrittenLesson)).text == "old"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:20_000], lambda data: data.replace(b"7", b"8"), lambda _: b"\xff"]
)
async def test_a_blob_that_was_cut_or_changed_is_refused(reopen, execution, folder, damage):
    text = await reopen().run(execution).keep_value([7] * 20_000)
    blob = folder / f"blob.{text.blob}"
    blob.write_bytes(damage(blob.read_bytes()))
    run = reopen().run(execution)
    for read in (run.text, run.value):
        with pytest.raises(JournalDamaged, match=execution):
            await read(text)


@pytest.mark.parametrize("depth", [220, 300, 5000])
async def test_what_could_not_be_read_back_is_not_written(reopen, execution, folder, depth):
    with pytest.raises(UsageError, match="within 100 levels"):
        await reopen().run(execution).claim("events.0", EventPage(positions=[], events=[{"a": nested(depth)}]))
    assert not folder.exists()


@pytest.mark.parametrize("depth", [100, 220, 5000])
@pytest.mark.parametrize("field", ["metadata", "inputs", "chain"])
def test_input_nested_past_the_limit_is_refused(field, depth):
    given = {field: {"a": nested(depth)}}
    for read in (lambda: build_input("Hi", given), lambda: read_input({"request": "Hi", **given})):
        with pytest.raises(UsageError, match=f"{field} is nested more than 100"):
            read()


def test_input_at_the_limit_is_taken_and_one_that_holds_itself_is_not():
    assert build_input("Hi", {"metadata": {"a": nested(99)}}).metadata == {"a": nested(99)}
    with pytest.raises(UsageError, match="nested more than 100"):
        read_input({VERBATIM: json.dumps({"request": "Hi", "inputs": {"a": nested(150)}})})
    loop = []
    loop += [loop, loop]
    with pytest.raises(UsageError, match="nested more than 100"):
        build_input("Hi", {"inputs": {"a": loop}})


async def test_the_largest_values_are_read_once_for_all_items(reopen, execution, monkeypatch):
    sizes = (limits.RESULT, limits.RESULT - 1, limits.REQUEST)
    texts = [Text(size=size, blob=str(size)) for size in sizes]
    run, reads = reopen().run(execution), Counter()

    async def read_blob(text):
        reads[text.size] += 1
        await asyncio.sleep(0)
        return "[1]"

    monkeypatch.setattr(run, "_read_blob", read_blob)
    for _ in range(3):
        await asyncio.gather(*(run.value(text) for text in texts * 20))
    assert reads == dict.fromkeys(sizes, 1)
    await run.claim(RUN_END, RunEnd(time=0, status="completed", usage=Usage(), steps=0))
    await run.value(texts[0])
    assert reads[limits.RESULT] == 2, "the run's end frees them"


async def test_a_write_to_a_forgotten_run_is_taken_back_until_its_tombstone_is_pruned(reopen, execution, folder):
    worker, other = reopen(), reopen()
    await worker.run(execution).claim("a", Mark())
    await other.mark_erased(execution)
    await other.erase(execution)
    for write in (worker.run(execution).keep("x" * 20_000), reopen().run(execution).claim("b", Mark())):
        with pytest.raises(RunErased):
            await write
        assert not folder.exists()
    await other.store.create(f"p/runs/{execution}/c", b"by a worker that died before it looked")
    await prune(other, time.time())
    assert not folder.exists() and await other.is_erased(execution)
    await prune(other, time.time() + 31 * DAY)
    assert not await other.is_erased(execution)


async def test_age_counts_from_the_end(reopen):
    journal, now = reopen(), time.time()
    waited, old, damaged = (ids.execution_id(now - 100 * DAY, seed) for seed in "abc")
    for execution, ended in ((waited, now - DAY), (old, now - 31 * DAY)):
        await journal.run(execution).put(RUN_END, RunEnd(time=ended, status="completed", usage=Usage(), steps=0))
    await journal.store.create(f"p/runs/{damaged}/end", b"{")
    long_eval = EvalJournal(journal, waited.replace("exec", "eval"))
    await long_eval.end(evals.EvalEnd(time=now - DAY, status="completed"))
    await prune(journal, now)
    assert await journal.executions() == [waited] and await long_eval.ending()
    await prune(journal, now + 30 * DAY)
    assert await journal.executions() == [] and not await long_eval.ending()


async def test_the_stores_own_files_are_named_when_damaged(reopen, caplog):
    journal = reopen()
    await journal.store.create("store.json", b'{"format"')
    with pytest.raises(JournalDamaged, match=r"store\.json"):
        await journal.identity()
    await journal.store.create(f"p/ids/{ids.digest('order-7')}", b"")
    with pytest.raises(JournalDamaged, match="order-7"):
        await journal.run_with_id("order-7")
    good, bad = (EvalJournal(journal, evals.new_id()) for _ in range(2))
    await good.end(evals.EvalEnd(time=0, status="completed"))
    await journal.store.create(f"p/evals/{bad.id}/plan", b"{}")
    assert [record.id for record in await listed(journal)] == [good.id] and bad.id in caplog.text
