import json
import socket
import sys

import httpx2

from hardwon.testing import call, say
from support.examples import EXAMPLES, adopt
from support.project import Process, until


def test_a_refund_that_still_waits_neither_blocks_nor_repeats_on_the_second_night(project, model):
    def script(request):
        if "You sort" in request.text:
            return json.dumps({"kind": "refund" if "kettle" in request.last else "question"})
        return call("refund", cents=3450) if "tools" in request.body and not request.results else f"Re: {request.last}"

    def desk():
        lines = (project.folder / "desk.log").read_text().splitlines() if (project.folder / "desk.log").exists() else []
        return [(entry["ticket"], entry["customer"], entry["action"]) for entry in map(json.loads, lines)]

    def night(number):
        triggered = project.stack.temporal_cli("schedule", "trigger", "--schedule-id", f"{project.name}:nightly")
        assert triggered.returncode == 0, triggered.stderr
        nights = until(lambda: project.nodes("chain_execution", chain="nightly", status="completed")[number - 1 :])
        until(lambda: len(desk()) == number)
        return {run["workflow_id"]: run["started"] for run in json.loads(nights[0]["answer"])}

    adopt(project, "triage")
    model.script(script)
    project.worker()
    assert night(1) == {"ticket-T-101": True, "ticket-T-102": True}
    until(lambda: project.json("list", "--status", "waiting"))
    tickets = json.loads((project.folder / "tickets.json").read_text())
    project.write("tickets.json", json.dumps([*tickets, {"id": "T-103", "customer": "acme", "text": "Opening hours?"}]))
    assert night(2) == {"ticket-T-101": False, "ticket-T-103": True}

    (waiting,) = project.json("list", "--status", "waiting")
    assert (waiting["scope"], waiting["approvals"][0]["arguments"]) == ("acme", {"cents": 3450})
    project.cli("approve", "ticket-T-101", "--by", "Ada")
    until(lambda: len(desk()) == 4)
    assert desk() == [
        ("T-102", "birch", "reply"),
        ("T-103", "acme", "reply"),
        ("T-101", "acme", "refund"),
        ("T-101", "acme", "reply"),
    ]


def test_a_question_is_answered_from_documents_through_an_mcp_server(project, model):
    adopt(project, "documents")
    model.script(
        [
            call("find_documents", word="carry"),
            call("read_document", name="../hardwon.toml"),
            lambda request: call("read_document", name=request.results[0]),
            lambda request: json.dumps({"answer": request.last.splitlines()[-1], "sources": [request.results[0]]}),
        ]
    )
    answer = json.loads(project.cli("run", "How much leave carries over?", "--chain", "ask").stdout)
    assert "Up to five carry over" in answer["answer"] and answer["sources"] == ["leave.md"]
    assert "The documents are: leave.md, travel.md." in model.requests[-1].results[1]


def test_a_client_that_loses_its_replica_goes_on_from_another(project, model):
    def replica():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "app:app", "--port", str(port), "--app-dir", EXAMPLES / "service"]
        project.processes.append(process := Process(command, project.folder, project.environment()))
        return process, httpx2.Client(base_url=f"http://127.0.0.1:{port}/questions", trust_env=False, timeout=60)

    def events(http, **headers):
        with http.stream("GET", "/q1/events", headers=headers) as response:
            yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    answer = " ".join(f"word{n}" for n in range(40))
    model.script([say(answer).slowly(0.08)])
    (first, one), (second, two) = replica(), replica()
    project.worker()
    until(lambda: "Uvicorn running" in first.stderr and "Uvicorn running" in second.stderr)
    assert one.put("/q1", json={"question": "Count"}).json() == two.put("/q1", json={"question": "Count"}).json()
    seen = []
    for event in events(one):
        seen.append(event)
        if event["type"] == "text":
            break
    first.kill()
    assert 0 < len(seen[-1]["text"]) < len(answer)
    seen += events(two, **{"last-event-id": str(seen[-1]["id"])})
    assert [event["id"] for event in seen] == list(range(1, len(seen) + 1))
    assert "".join(event["text"] for event in seen) == answer == seen[-1]["data"]["answer"]
    assert list(events(two)) == seen and len(model.requests) == 1
    assert two.get("/q2/events").status_code == 404
