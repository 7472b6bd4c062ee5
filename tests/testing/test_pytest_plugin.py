"""The fixtures that users test their chains with. docs/testing.md runs them under a pytest of their own."""

import subprocess
import sys

import pytest

from hardwon import ChainFailed, UsageError, tool
from hardwon.testing import ScriptedModel, call


@pytest.fixture
def hardwon_home(stack):
    return stack.home


def test_loading_the_plugin_imports_nothing_else():
    code = "import sys, pytest; old = {*sys.modules}; import hardwon.pytest_plugin; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert sorted(loaded.split()) == ["hardwon", "hardwon.pytest_plugin"]


def test_every_model_is_scripted_and_nothing_reaches_the_projects_servers(hardwon_project, tmp_path, collector):
    @tool(approval=True)
    def refund(cents: int) -> str:
        """Pay back."""
        return f"paid {cents}"

    hardwon_project.folder, model = tmp_path, hardwon_project.model
    with ScriptedModel() as real:
        (tmp_path / "hardwon.toml").write_text(f'[models.own]\nbase_url = "{real.url}"\napi_key_env = "OWN_KEY"')
        (tmp_path / ".env").write_text(
            f"OWN_KEY=own-key-12345\nOPENAI_API_KEY=open-key-12345\nOPENAI_BASE_URL={real.url}\n"
            f"TEMPORAL_ADDRESS={real.url.split('/')[2]}\nHARDWON_STORE=journal\n"
            f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\n"
        )
        steps = [{"name": "a", "model": "own", "tools": ["refund"]}, {"name": "b", "model": "local"}, {"name": "c"}]
        model.script([call("refund", cents=5), call("refund", cents=900), "one", "FINAL ANSWER: two", "three"])
        result = hardwon_project.run(
            "Refund me", chain={"steps": steps}, tools=[refund], approve=lambda asked: asked.arguments["cents"] < 100
        )
        with pytest.raises(ChainFailed, match="no reply left"):
            hardwon_project.run("Again")

    paid, refused = model.requests[2].results
    assert (result.answer, paid) == ("three", "paid 5") and "paid" not in refused
    assert not real.requests and not collector.requests and not (tmp_path / "journal").exists()
    assert not any("key-12345" in str(request.headers) for request in model.requests)


def test_a_test_gives_the_answers_and_events_and_any_other_wait_times_out(hardwon_project, tmp_path):
    hardwon_project.folder = tmp_path
    waits = [
        {"ask": "How many?", "output_schema": {"type": "integer"}},
        {"wait": "paid"},
        {"wait": "paid"},
        {"ask": "?"},
    ]
    steps = [{"name": f"s{number}", "on_error": "continue", **keys} for number, keys in enumerate(waits)]
    seen = "{{ [steps.s0.output, steps.s1.output, steps.s2.error.type, steps.s3.error.type] }}"
    steps.append({"name": "sum", "tool": "calculator", "args": {"expression": f"Seen: {seen}"}, "approval": True})
    proposed = []

    def correct(asked):
        proposed.append(asked.arguments["expression"])
        return {"expression": "6*7"}

    result = hardwon_project.run("Go", chain={"steps": steps}, answers=[3], events={"paid": 5}, approve=correct)
    assert (result.answer, proposed) == ("42", ['Seen: [3, 5, "WaitTimedOut", "WaitTimedOut"]'])
    with pytest.raises(UsageError, match="does not fit"):
        hardwon_project.run("Go", chain={"steps": steps[:1]}, answers=["many"])


def test_a_slip_in_a_test_fails_it_at_once(hardwon_project, tmp_path):
    hardwon_project.folder, model = tmp_path / "absent", hardwon_project.model
    with pytest.raises(UsageError, match="There is no folder"):
        hardwon_project.run("Go")
    hardwon_project.folder = tmp_path
    with pytest.raises(TypeError, match="in a list"):
        model.script("hello")
    model.script(lambda request: None)
    with pytest.raises(ChainFailed, match="The script gave None"):
        hardwon_project.run("Go")
    model.script(["once"])
    assert [hardwon_project.run("Go", id=tmp_path.name).answer for _ in range(2)] == ["once", "once"]


def test_an_eval_waits_for_no_person_and_starts_nothing_for_real(hardwon_project, tmp_path):
    hardwon_project.folder = tmp_path
    gated = {"steps": [{"name": "a", "approval": True}]}
    report = hardwon_project.evaluate([{"request": "Go", "expected": 0}], chains=[gated])
    assert report.variants[0].errors == {"ApprovalRejected": 1} and report.cases[0].expected == "0"
    with pytest.raises(UsageError, match="detaches a chain"):
        hardwon_project.evaluate(
            [{"request": "Go"}],
            chains=[{"steps": [{"name": "a", "chain": "agent", "detach": True}]}],
            scorer="completes",
        )
