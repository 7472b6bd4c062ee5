import subprocess
import sys


def test_listing_the_commands_imports_nothing_slow():
    program = "import sys, hardwon.cli.main; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "hardwon.cli.runs" in imported
    assert {"asyncio", "pydantic", "temporalio", "neo4j", "jinja2", "starlette"}.isdisjoint(imported)


def test_garbage_is_collected_as_usual_after_the_start():
    program = """
import gc
from hardwon.cli.main import _postpone_garbage_collection

_postpone_garbage_collection()
print(gc.get_threshold()[0])
kept = [[] for _ in range(800_000)]
print(gc.get_threshold()[0], len(gc.callbacks))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["750000", "50000", "0"]


def test_a_long_command_with_few_imports_collects_its_garbage():
    program = """
import asyncio, gc
from hardwon.cli.main import _postpone_garbage_collection

_postpone_garbage_collection()
from hardwon.cli import session

print(gc.get_threshold()[0])
session._COLLECT_AFTER = 0
session.wait_for(asyncio.sleep(0.05))
print(gc.get_threshold()[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["750000", "50000"]
