import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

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
