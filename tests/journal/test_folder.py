"""The folder store keeps the entries of a run's steps in one log, and is still write-once."""

import asyncio
import fcntl
import shutil
import sys
from subprocess import PIPE, Popen

from hardwon.core.position import RUN_END
from hardwon.core.records import Attempt
from hardwon.journal import cache
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.journal.stores.folder import FolderStore
from hardwon.util.secrets import Scrubber
from support import journal_files
from support.serverless import ServerlessWorker

RUN = "p/runs/exec-1-abcdef"
NAMES = [f"s0.t{turn}" for turn in range(60)]


async def everything(store):
    names = await store.names(RUN)
    together = await store.read_all([f"{RUN}/{name}" for name in names])
    assert together == [await store.read(f"{RUN}/{name}") for name in names]
    return dict(zip(names, together, strict=True))


def holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


APPEND_ALL = """
import sys
from hardwon.journal.stores.append_log import AppendLog

print("ready", flush=True)
names = input().split()
log = AppendLog(sys.argv[1])
print(*(name for name in names if log.append(name, b"the same bytes")))
"""


def test_one_of_several_processes_wins_each_name(tmp_path):
    command = [sys.executable, "-c", APPEND_ALL, tmp_path / "log"]
    writers = [Popen(command, stdin=PIPE, stdout=PIPE, text=True) for _ in range(3)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
    for writer in writers:
        print(*NAMES, file=writer.stdin, flush=True)
    won = [name for writer in writers for name in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0] * 3
    assert sorted(won) == sorted(NAMES)


async def test_a_store_sees_what_another_wrote_and_the_first_write_stands(tmp_path):
    one, other = FolderStore(tmp_path), FolderStore(tmp_path)
    for name in NAMES:
        assert await other.read(key := f"{RUN}/{name}") is None
        assert [await one.create(key, b"a b "), await other.create(key, b"late")] == [True, False]
        one, other = other, one
    assert await everything(one) == await everything(FolderStore(tmp_path)) == dict.fromkeys(NAMES, b"a b ")
    assert [path.name for path in (tmp_path / RUN).iterdir()] == [journal_files.LOG]


async def test_a_write_that_was_cut_short_at_any_byte_is_absent(tmp_path):
    store, log = FolderStore(tmp_path), tmp_path / RUN / journal_files.LOG
    await store.create(f"{RUN}/s0.t0", b"first")
    before = len(log.read_bytes())
    await store.create(f"{RUN}/s0.t1", b"second one")
    whole = log.read_bytes()
    for size in range(before, len(whole)):
        log.write_bytes(whole[:size])
        store = FolderStore(tmp_path)
        assert await everything(store) == {"s0.t0": b"first"}
        assert await store.create(f"{RUN}/s0.t1", b"again")
        expected = {"s0.t0": b"first", "s0.t1": b"again"}
        assert await everything(store) == await everything(FolderStore(tmp_path)) == expected


async def test_a_file_of_release_0_1_holds_its_position(tmp_path):
    (tmp_path / RUN).mkdir(parents=True)
    journal_files.write_as_files(tmp_path / RUN, {"s0.t0": b"old"})
    store = FolderStore(tmp_path)
    assert [await store.create(f"{RUN}/{name}", b"new") for name in ("s0.t0", "s0.t1")] == [False, True]
    assert await everything(store) == {"s0.t0": b"old", "s0.t1": b"new"}


async def test_replaced_and_deleted_text_leaves_the_disk_with_the_writes_that_lost(tmp_path):
    store, late = FolderStore(tmp_path), FolderStore(tmp_path)
    for name, data in (("s0.begin", b"secret"), ("s0.t0", b"kept")):
        await store.create(f"{RUN}/{name}", data)
    with (tmp_path / RUN / journal_files.LOG).open("ab") as log:
        log.write(b"\x18\ns0.t0 token a secret that lost\n\x18\ns0.t1 token a secret that was cu")
    (tmp_path / "_scratch" / f"runs.exec-1-abcdef.{journal_files.LOG}1").write_text("a secret that a kill left")
    assert await everything(late) == {"s0.begin": b"secret", "s0.t0": b"kept"}
    await store.replace(f"{RUN}/s0.begin", b"clean")
    assert not holding(tmp_path, b"secret")
    assert [await late.create(f"{RUN}/{name}", b"secret") for name in ("s0.t0", "s0.t2")] == [False, True]
    await store.delete(f"{RUN}/s0.t2")
    assert await everything(late) == {"s0.begin": b"clean", "s0.t0": b"kept"} and not holding(tmp_path, b"secret")


async def test_no_write_is_lost_while_another_entry_is_replaced(tmp_path):
    writer, eraser = FolderStore(tmp_path), FolderStore(tmp_path)
    await writer.create(f"{RUN}/s1.end", b"")

    async def keep_replacing():
        while not writing.done():
            await eraser.replace(f"{RUN}/s1.end", b"x")

    writing = asyncio.gather(*(writer.create(f"{RUN}/{name}", b"x") for name in NAMES))
    won, _ = await asyncio.gather(writing, keep_replacing())
    assert all(won)
    assert await everything(writer) == dict.fromkeys([*NAMES, "s1.end"], b"x")


async def test_a_store_notices_a_log_that_was_restored(tmp_path):
    store, backup = FolderStore(tmp_path / "live"), FolderStore(tmp_path / "backup")
    await store.create(f"{RUN}/s0.t0", b"live")
    for name in NAMES[:2]:
        await backup.create(f"{RUN}/{name}", b"from the backup")
    shutil.copytree(tmp_path / "backup", tmp_path / "live", dirs_exist_ok=True)
    assert await everything(store) == dict.fromkeys(NAMES[:2], b"from the backup")


async def test_a_process_that_is_frozen_with_the_lock_does_not_stop_the_run(tmp_path):
    store = FolderStore(tmp_path)
    await store.create(f"{RUN}/s0.t0", b"1")
    with (tmp_path / RUN / journal_files.LOG).open() as frozen:
        fcntl.flock(frozen, fcntl.LOCK_EX)
        assert await store.create(f"{RUN}/s0.t1", b"2")
    assert await everything(store) == {"s0.t0": b"1", "s0.t1": b"2"}


async def test_a_changed_byte_in_a_lines_token_or_data_gives_the_entry_or_damage(tmp_path):
    def run():
        return Journal(FolderStore(tmp_path), "p", Scrubber()).run("exec-1-abcdef")

    await run().claim("s0.t0.a0", attempt := Attempt(time=1, owner="Ada", timeout=1))
    whole, outcomes = (log := tmp_path / RUN / journal_files.LOG).read_bytes(), set()
    for index in range(whole.index(b" ") + 1, len(whole) - 1):
        if whole[index] != ord(" "):
            log.write_bytes(whole[:index] + b"x" + whole[index + 1 :])
            try:
                outcomes.add(await run().get("s0.t0.a0", Attempt) == attempt)
            except JournalDamaged:
                outcomes.add("damaged")
    assert outcomes == {True, "damaged"}


async def test_ended_runs_leave_the_cache(offline, model, monkeypatch):
    monkeypatch.setattr(cache, "_RETIRED_KEPT", 2)
    model.script(lambda request: "done")
    worker = ServerlessWorker(offline, monkeypatch)
    runs = [worker.journal.run((await worker.run())["id"]) for _ in range(4)]
    for name in ("start", "s0.t0", RUN_END):
        assert [run.remembered(name) is not None for run in runs] == [False, False, True, True]
