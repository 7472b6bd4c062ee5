import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import httpx2
import pytest

from hardwon.testing import call

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_a_chain_outside_the_checkout(project, model, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,), (sdist,) = (tmp_path / "dist").glob("*.whl"), (tmp_path / "dist").glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as built, tarfile.open(sdist) as source:
        assert {name.split("/")[0].split("-")[0] for name in built.namelist()} == {"hardwon"}
        assert "hardwon/py.typed" in built.namelist()
        assert not {name.split("/")[1] for name in source.getnames()} & {"workflows", "activities", "worker"}

    # The dependencies come from this environment, but not its link to the checkout: .pth files do not chain.
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    (next((tmp_path / "venv/lib").glob("*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])

    def run(*command):
        return subprocess.run(command, cwd=project.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert run(python, "-c", "import hardwon; print(hardwon.__file__)").startswith(str(tmp_path))
    model.script(
        [
            "Action: past_runs\nAction Input: x",
            "FINAL ANSWER: spec",
            call("past_runs", query="x"),
            "FINAL ANSWER: tasks",
        ]
    )
    assert run(python.with_name("hardwon"), "run", "Plan", "--chain", "plan", "--protocol", "text") == "tasks\n"
    assert "support.yaml" in run(python.with_name("hardwon"), "init", "starter")
    assert project.nodes("chain_execution")[0]["status"] == "completed"


@pytest.mark.ollama
@pytest.mark.timeout(900)
def test_a_chain_runs_against_real_ollama(project):
    project.configure('local_model = "HuggingFaceTB/SmolLM2-135M-Instruct"\n[models.local]\nmax_tokens = 200')
    project.write("chains/chat.yaml", "steps:\n  - {name: chat, temperature: 0, system: Answer in a few words.}")
    question = ("run", "What is the capital of France?", "--chain", "chat", "--protocol", "native")
    result = project.json(*question, "--model", "local", OPENAI_BASE_URL=None)
    assert "Paris" in result["answer"] and result["usage"]["input_tokens"] > 10 and result["usage"]["output_tokens"] > 0

    # As someone's own Ollama, whose window is not configured: the task must be fitted, not silently cut.
    served = project.stack.model()
    project.configure(f'[models.own]\nname = "narrow"\nbase_url = "{served.base_url}"\nmax_tokens = 20')
    task = "lorem ipsum " * 600 + "What is the capital of France?"
    with httpx2.Client(base_url=served.base_url.removesuffix("/v1"), trust_env=False, timeout=60) as ollama:
        narrow = {"model": "narrow", "from": served.name, "parameters": {"num_ctx": 1024}, "stream": False}
        ollama.post("/api/create", json=narrow).raise_for_status()
        run = project.spawn("run", task, "--model", "own", "--chain", "chat", "--max-turns", "1")
        run.wait(600)
        ollama.request("DELETE", "/api/delete", json={"model": "narrow"}).raise_for_status()
    assert "Cut at character" in project.json("show", run.execution(), "--call", "1")["messages"][-1]["content"]
