"""Failed runs, exported as cases and evaluated."""

import csv

import hardwon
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

    project.cli("cases", "--output", "failed.csv")
    with (project.folder / "failed.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["request"], row["scope"]) == (failed.id, f"'{FORMULA}", "'@acme")
    assert row["inputs"] == '{"tone": "dry"}' and row["error"].startswith("ModelRejected")

    report = hardwon.evaluate("failed.csv", chains=["toned"], scorer="completes", lessons=False)
    assert model.requests[-1].last == f"dry: {FORMULA}" and asked.endswith(model.requests[-1].last)
    assert report.variants[0].errors == {"ModelRejected": 1} and report.problems() == ["No run of toned completed."]
    assert len(project.nodes("chain_execution", scope="@acme")) == 3
