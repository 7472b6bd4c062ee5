"""Run the docs' examples and compare their output with what the page shows. CONTRIBUTING.md has the rules."""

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
BLOCK = re.compile(
    r"^```(sh|python|cypher|yaml|toml)\n((?:(?!```).*\n)*)```\n(?:\n```output\n((?:(?!```).*\n)+)```)?", re.MULTILINE
)
"""A code block's language and code, and the `output` block directly after it, if there is one."""
# These two start and stop servers, which tests/stack and tests/deploy do.
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text()) and page.stem not in ("local-stack", "compose")]
# A provider's page has only settings, which need a key to be run.
PROVIDER_PAGES = [page for page in RUNNABLE if page.parent.name == "providers"]
RUNNABLE = [page for page in RUNNABLE if page not in PROVIDER_PAGES]
TUTORIAL = ROOT / "docs" / "tutorial.md"
ARGUMENTS = {
    "refund": {"cents": 500},
    "order_status": {"order_id": "A-1042"},
    "stock": {"item": "chair"},
    "price": {"item": "chair"},
    "calculator": {"expression": "17*23"},
}
TYPED = {"sections": ["Cost", "Noise"], "passed": True, "reasons": ""}
MASKS = {
    "<id>": r"\b(exec|eval|batch|failure|success)-\d+-\w+",
    "<example>": r"\bexample-\w+",
    "<date>": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    "time <compared>": r"(?m)^time  .*",
    "<duration>": r"\b\d[\d.]* m?s\b",
    "<price>": r"\$\d[\d.]*",
    "<default model> →": r"(?<=model )\S+ →",
    "<score>": r"\([01]\.\d\d\)",
    " ": r"(?<=\S) {2,}",  # a column's width follows the values in it
}


def masked(output):
    """Replace the parts of an output that differ between runs, or that follow the default model and its price."""
    for mask, pattern in MASKS.items():
        output = re.sub(pattern, mask, output)
    return [line.rstrip() for line in output.splitlines()]


def support_agent(request):
    """Act as the tutorial's model, which copies an order id as typed unless an error or a lesson corrects it."""
    if "queue" in request.messages[0]["content"]:
        examples = [message["content"] for message in request.messages if message["role"] == "assistant"]
        return examples[-1] if examples else "shipping"
    if not request.body.get("tools"):
        return f"Hello! {request.last.partition('The facts: ')[2].strip()}"
    prefix, number = re.search(r"order (A-)?(\d+)", request.text).groups(default="")
    if request.results and "No order" not in request.results[-1]:
        return f"Your order A-{number} is {request.results[-1]}."
    if request.results or "<n> became A-<n>" in request.text:
        prefix = "A-"
    tool = "refund" if "arrived broken" in request.last else "order_status"
    return call(tool, order_id=prefix + number)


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
    # Several pages use the same project name, and one must not be given another's lessons.
    project.stack.cypher("MATCH (n) WHERE n.project IS NOT NULL DETACH DELETE n")
    model.script(script)
    return run


def tool_errors(model):
    """Return the distinct tool errors that the model was sent."""
    return {result for request in model.requests for result in request.results if result.startswith("Error")}


def follow(page, project, reader):
    """Write the page's files and run its examples in order. Fail if any prints something other than the page shows."""
    differences = []
    for language, code, shown in BLOCK.findall(page.read_text()):
        printed = ""
        if named := re.match(r"# ([\w/]+\.\w+)\n", code):
            project.write(named[1], code)
        elif language == "cypher":
            project.stack.cypher(code)
        elif language != "yaml":
            printed = reader(*{"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}[language], code)
        if shown and masked(printed) != masked(shown):
            differences.append(f"{code}--- prints:\n{printed}--- but the page shows:\n{shown}")
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)


@pytest.mark.parametrize("page", [page for page in RUNNABLE if page != TUTORIAL], ids=lambda page: page.stem)
def test_a_pages_examples_run(project, reader, model, page):
    if page.stem == "running":
        project.worker()
    follow(page, project, reader)
    assert not tool_errors(model)


def test_the_tutorial_survives_its_crash_and_learns_its_lesson(project, reader, model):
    model.script(support_agent)
    follow(TUTORIAL, project, reader)

    assert len([request for request in model.requests if "My order A-1042 arrived broken" in request.text]) == 3
    assert len(list((project.folder / "outbox").iterdir())) == 3
    assert len(tool_errors(model)) == 1
    after_the_lesson = [request.text for request in model.requests if "order 1043" in request.text]
    assert after_the_lesson and not any("1042" in text for text in after_the_lesson)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_shown_output_follows_an_example_that_runs(page):
    text = page.read_text()
    compared = [shown for _, _, shown in BLOCK.findall(text) if shown and page in RUNNABLE]
    assert len(compared) == text.count("```output")


def test_no_two_pages_use_the_same_run_id():
    """Pages with no hardwon.toml share the default project, where an id is taken by its first run."""
    ids = [id for page in RUNNABLE for id in set(re.findall(r"--id ([\w-]+)", page.read_text()))]
    assert [id for id in ids if ids.count(id) > 1] == []


def test_masking_hides_ids_times_and_prices_but_not_results():
    shown = "exec-1798720971141-eoat5d  completed (22.7 s, 30 tokens, $0.01) → 391"
    assert masked(shown) == masked("exec-1798885512204-k3v9qa completed (85 ms, 30 tokens, $0.0002) → 391")
    for old, new in [("391", "392"), ("30 tokens", "45 tokens"), ("completed", "failed")]:
        assert masked(shown) != masked(shown.replace(old, new))


@pytest.mark.parametrize(
    ("name", "printed"), [("demo", "→ 391"), ("tools_and_chain", "49.9"), ("plain_temporal", "391")]
)
def test_an_example_runs(project, reader, model, name, printed):
    if name == "plain_temporal":
        project.worker()
    assert printed in reader(sys.executable, ROOT / "examples" / f"{name}.py")
    assert not tool_errors(model)


def test_the_providers_pages_have_valid_settings_and_name_every_provider():
    for page in PROVIDER_PAGES:
        for _, code, _ in BLOCK.findall(page.read_text()):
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
        ("chains", hardwon.Step.model_fields.keys() - {"function"}),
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
