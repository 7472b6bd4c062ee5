import subprocess
import sys


def test_listing_the_commands_imports_nothing_slow():
    program = "import sys, hardwon.cli.main; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "hardwon.cli.runs" in imported
    assert {"asyncio", "pydantic", "temporalio", "neo4j", "jinja2", "starlette"}.isdisjoint(imported)
