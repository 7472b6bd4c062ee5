"""A coding agent that edits workspace/solution.py until the tests beside it pass.

The tests run the model's code with your permissions, so use a container for a model that you do not trust.

hardwon run "Make slug() drop punctuation" --chain fix
"""

import subprocess
import sys
from pathlib import Path

import hardwon

WORKSPACE = Path(__file__).parents[1] / "workspace"


@hardwon.tool(idempotent=True)
def read_solution() -> str:
    """Return the source of solution.py."""
    return (WORKSPACE / "solution.py").read_text()


@hardwon.tool(idempotent=True)
def write_solution(source: str) -> None:
    """Replace the source of solution.py."""
    (WORKSPACE / "solution.py").write_text(source)


@hardwon.tool(idempotent=True)
def run_tests() -> None:
    """Run the tests."""
    command = [sys.executable, "-B", "-m", "unittest"]
    tests = subprocess.run(command, cwd=WORKSPACE, env={}, capture_output=True, text=True, timeout=30)
    if tests.returncode:
        raise hardwon.ToolError(tests.stderr[-4000:])


@hardwon.chain
async def fix(run: hardwon.Run, request: str, attempts: int = 5) -> str:
    """Change the code until its tests pass."""
    changes: list[str] = []
    while True:
        try:
            await run.tool(run_tests)
            return "\n".join([*changes, "The tests pass."])
        except hardwon.StepFailed as failed:
            if len(changes) == attempts:
                raise
            prompt = f"{request}\nThe tests fail:\n{failed.error.message}\nFix the code, and say what you changed."
        changes.append(await run.agent("edit", prompt, tools=[read_solution, write_solution]))
