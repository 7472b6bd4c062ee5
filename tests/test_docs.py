"""The docs' examples are run. CONTRIBUTING.md says how blocks are read."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hardwon
from hardwon.settings import schema
from hardwon.settings.providers import PROVIDERS
from hardwon.testing import call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|cypher|yaml|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These two start and stop servers, which tests/stack and tests/deploy do.
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text()) and page.stem not in ("local-stack", "compose")]
# A provider's page has only settings, which need a key to be run.
PROVIDER_PAGES = [page for page in RUNNABLE if page.parent.name == "providers"]
RUNNABLE = [page for page in RUNNABLE if page not in PROVIDER_PAGES]
ARGUMENTS = {
    "refund": {"cents": 500},
    "order_status": {"order_id": "A-1042"},
    "stock": {"item": "chair"},
    "price": {"item": "chair"},
    "calculator": {"expression": "17*23"},
}
TYPED = {"sections": ["Cost", "Noise"], "passed": True, "reasons": ""}


@pytest.fixture
def reader(project, model):
    """Someone in an empty folder, whose model uses the first tool that it knows."""

    def script(request):
        if schema := request.body.get("response_format"):
            return json.dumps({key: TYPED[key] for key in schema["json_schema"]["schema"]["required"]})
        offered = [entry["function"]["name"] for entry in request.body.get("tools", ())]
        known = [name for name in ARGUMENTS if name in offered]
        return call(known[0], **ARGUMENTS[known[0]]) if known and not request.results else f"Done: {request.last}"

    def run(*command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = project.environment(PATH=path, TEMPORAL_ADDRESS=project.stack.temporal().address)
        done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    (project.folder / "hardwon.toml").unlink()
    model.script(script)
    yield run
    assert not [result for request in model.requests for result in request.results if result.startswith("Error")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_a_pages_examples_run(project, reader, page):
    if page.stem == "running":
        project.worker()
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# ([\w/]+\.\w+)\n", code):
            project.write(named[1], code)
        elif language == "cypher":
            project.stack.cypher(code)
        elif language != "yaml":
            reader(*{"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}[language], code)


@pytest.mark.parametrize(
    ("name", "printed"), [("demo", "→ 391"), ("tools_and_chain", "49.9"), ("plain_temporal", "391")]
)
def test_an_example_runs(project, reader, name, printed):
    if name == "plain_temporal":
        project.worker()
    assert printed in reader(sys.executable, ROOT / "examples" / f"{name}.py")


def test_the_providers_pages_have_valid_settings_and_name_every_provider():
    for page in PROVIDER_PAGES:
        for _, code in BLOCK.findall(page.read_text()):
            assert schema.ProjectFile.model_validate(tomllib.loads(code)).models
    text = "".join(page.read_text() for page in PROVIDER_PAGES)
    assert [name for name in PROVIDERS if not re.search(rf'[`"]{name}[`"]', text)] == []


def test_every_public_name_setting_and_step_key_is_documented():
    models = (
        schema.ProjectFile,
        schema.ModelEntry,
        schema.RetentionSettings,
        schema.WorkerSettings,
        schema.LearningSettings,
    )
    settings = {key for model in models for key in model.model_fields} - {"models", "retention", "worker", "learning"}
    for page, names in (
        ("running", hardwon.__all__),
        ("settings", settings),
        ("chains", hardwon.Step.model_fields),
        ("tools", schema.McpEntry.model_fields),
    ):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert [name for name in names if not re.search(rf"[`.]{name}`", text)] == []
    assert all(getattr(hardwon, name) for name in hardwon.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
