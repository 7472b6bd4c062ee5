"""Tools that print, fork or live in a package, as the command line meets them."""

import json
import multiprocessing
import subprocess
import sys

import pytest

from hardwon.journal.locks import RunLocks
from hardwon.journal.stores.folder import FolderStore
from hardwon.settings.loading import load_settings

NOISY = """
import atexit, multiprocessing, subprocess
from concurrent.futures import ProcessPoolExecutor

POOL = ProcessPoolExecutor(1)
print("at import")
subprocess.run(["echo", "child at import"])
atexit.register(print, "at exit")

@tool
async def crunch() -> int:
    os.write(1, b"in a call")
    with multiprocessing.Pool(1) as pool:
        pool.apply_async(time.sleep, [600])
        time.sleep(0.3)
    return POOL.submit(abs, -3).result()
"""


def test_a_run_prints_only_its_result_and_exits_beside_a_process_pool(project):
    project.tools(NOISY)
    project.write("chains/crunch.yaml", "steps:\n  - {name: a, tool: crunch}\n")
    done = project.cli("run", "Go.", "--chain", "crunch", "--json")
    assert json.loads(done.stdout)["answer"] == "3"
    assert all(text in done.stderr for text in ("at import", "child at import", "in a call", "at exit"))


async def test_a_forked_child_holds_no_lock(offline, tmp_path):
    locks, store = RunLocks(load_settings(offline.folder)), FolderStore(tmp_path / "journal")
    forking = multiprocessing.get_context("fork")
    started = forking.Event()
    child = forking.Process(target=lambda: started.set() or forking.Event().wait(60))
    try:
        with locks.hold("run"):
            async with store.presence("worker"):
                child.start()
                assert started.wait(60) and not locks.is_paused("run")
                # A worker that is killed leaves its file behind.
                (tmp_path / "journal/_workers/killed").hardlink_to(tmp_path / "journal/_workers/worker")
        assert locks.is_paused("run") and await store.liveness("killed") == "dead"
    finally:
        child.kill()


KILLED = """
import os, pathlib, sys
from concurrent.futures import ProcessPoolExecutor
from hardwon.util.forking import open_lock_file

lock, pool = open_lock_file(pathlib.Path(sys.argv[1])), ProcessPoolExecutor(1)
print(pool.submit(abs, -3).result(), flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_pool_does_not_outlive_a_process_that_was_killed(tmp_path):
    # The output ends only when the pool's child, which shares it, has gone too.
    done = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "lock"], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout) == (-9, b"3\n")


@pytest.mark.parametrize("inits", [["src/shop"], []], ids=["package", "namespace"])
def test_a_tools_file_may_import_its_siblings_relatively(offline, inits):
    for folder in inits:
        offline.write(f"{folder}/__init__.py", "")
    offline.write("src/shop/prices.py", "print('loading')\nVAT = 25\n")
    offline.write(
        "src/shop/tools.py", "import hardwon\nfrom .prices import VAT\nvat = hardwon.tool(name='vat')(lambda: VAT)\n"
    )
    offline.configure('tools = ["src/shop/tools.py"]')
    assert "vat" in json.dumps(offline.json("check"))
