"""Failed runs, exported as cases and evaluated."""

import csv

import pytest

import hardwon
from hardwon.evals.design import design
from hardwon.settings.loading import load_settings
from hardwon.testing import error
from support.served import finish, served

FORMULA = '=HYPERLINK("x", "y")\r\n-1'


async def test_failed_runs_become_cases_that_hold_no_formula_and_run_as_they_did(project, model):
    project.write(
        "chains/toned.yaml",
        "inputs: {tone: plain, length: short}\nsteps: [{name: a, prompt: '{{ inputs.tone }}: {{ request }}'}]",
    )
    model.script(lambda request: "fine" if "easy" in request.last else error(400, "No."))
    async with served(project) as client:
        await finish(client, "easy")
        for _ in range(2):
            failed = await finish(client, FORMULA, chain="toned", scope="@acme", inputs={"tone": "dry"})
    asked = model.requests[-1].last

    (printed,) = project.json("cases", "--output", "failed.csv")
    assert (printed["id"], printed["request"], printed["inputs"]) == (failed.id, FORMULA, {"tone": "dry"})
    with (project.folder / "failed.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["request"], row["scope"]) == (failed.id, f"'{FORMULA}", "'@acme")
    assert row["inputs"] == '{"tone": "dry"}' and row["error"].startswith("ModelRejected")

    refund = hardwon.tool(name="refund", approval=lambda: False)(lambda: "refunded")
    with pytest.raises(hardwon.UsageError, match="repeat their side effects through refund"):
        hardwon.evaluate("failed.csv", scorer="completes", tools=[refund])
    report = hardwon.evaluate("failed.csv", chains=["toned"], scorer="completes", lessons=False)
    assert model.requests[-1].last == f"dry: {FORMULA}" and asked.endswith(model.requests[-1].last)
    assert report.variants[0].errors == {"ModelRejected": 1} and report.problems() == ["No run of toned completed."]
    assert len(project.nodes("chain_execution", scope="@acme")) == 3


async def test_a_design_differs_with_the_code_of_a_tool_and_repeats_side_effects_if_told_to(offline):
    @hardwon.tool(name="refund")
    def before():
        return "refunded"

    @hardwon.tool(name="refund")
    def after():
        return "refused"

    cases, options = [{"id": "exec-1-abcdef", "request": "Refund"}], {"scorer": "completes", "repeat": True}
    digests = [
        design(cases, options, load_settings(), {"refund": one}).plan().digest for one in (before, before, after)
    ]
    assert digests[0] == digests[1] != digests[2]
