"""The three jobs that are written as Python chains, each through a `kill -9` of its worker."""

import json

import hardwon
from hardwon.testing import call, say
from support.examples import adopt
from support.files import PNG
from support.project import until
from support.served import soon

NEVER = 600


def lines(project, name):
    return (project.folder / name).read_text().splitlines()


async def test_the_support_agent_gets_its_answer_while_no_worker_runs(project, model):
    adopt(project, "support")
    model.script(
        [
            call("orders"),
            call("ask_user", question="Which of your two kettles?"),
            lambda request: call("refund", order=request.results[-1].split()[-1]),
            lambda request: request.results[-1],
            "You are welcome.",
        ]
    )
    worker = project.worker()
    async with await hardwon.connect() as client:
        first = await client.start("My kettle leaks", chain="support", scope="ada", thread="ada-1")
        await soon(first.waits)
        worker.kill()
        answer = await client.start("It is A-1043", scope="ada", thread="ada-1")
        project.worker()
        assert (await answer.result()).answer == (await first.result()).answer == "Refunded 5900 cents."
        await (await client.start("Thanks", scope="ada", thread="ada-1")).result()
    assert lines(project, "refunds.log") == ["A-1043 5900"]
    assert len(model.requests) == 5 and "Which of your two kettles?" in json.dumps(model.requests[-1].messages)


def test_an_invoice_is_read_twice_paid_and_posted_as_the_supervisor_corrected_it(project, model):
    def reading(total):
        return json.dumps({"supplier": "Acme", "line_cents": [100_000, 20_000], "total_cents": total})

    adopt(project, "invoice")
    (project.folder / "invoice.png").write_bytes(PNG)
    model.script([reading(102_000), reading(120_000)])
    worker = project.worker()
    project.cli("run", "Read it", "--chain", "invoice", "--file", "invoice.png", "--id", project.name, "--detach")
    until(lambda: project.json("list", "--status", "waiting"))
    worker.kill()
    project.cli("send", project.name, "payment")
    project.worker()
    until(lambda: any(run["approvals"] for run in project.json("list", "--status", "waiting")))
    project.cli("approve", project.name, "--arguments", '{"supplier": "Acme", "cents": 118000}')

    (run,) = until(lambda: project.nodes("chain_execution", status="completed"))
    assert run["answer"] == "Posted 118000 cents for Acme."
    assert lines(project, "books.log") == ["Acme 118000"]
    assert len(model.requests) == 2 and "102000" in model.requests[1].text


def test_the_coding_agent_goes_on_from_its_second_attempt(project, model):
    source = "import re\n\ndef slug(title):\n    return '-'.join(re.findall({!r}, title.lower()))\n"
    adopt(project, "coding")
    model.script(
        [
            call("write_solution", source=source.format(r"[\w!]+")),
            "Dropped commas.",
            say("This reply is lost.").after(NEVER),
            call("write_solution", source=source.format(r"\w+")),
            "Dropped the rest.",
        ]
    )
    run = project.spawn("run", "Make slug() drop punctuation", "--chain", "fix")
    until(lambda: len(model.requests) == 3)
    run.kill()

    assert project.cli("resume", run.execution()).stdout == "Dropped commas.\nDropped the rest.\nThe tests pass.\n"
    assert len(model.requests) == 5
    assert "'hello-world!' != 'hello-world'" in model.requests[3].text
