"""Files from the command line and the SDK to the model, the views and erasure, on real servers."""

import base64
import json
import re
import sys
from pathlib import Path

from hardwon import File, ToolError, tool
from hardwon.client import erasing
from hardwon.journal.run_tree import read_tree
from hardwon.sinks.span_builder import SpanBuilder
from hardwon.testing import call, say
from hardwon.tracing.runtree import run_object
from support.chains import chain
from support.dashboard import open_dashboard
from support.files import PDF, PNG, pdf, png, sent
from support.project import until
from support.served import finish, histories, history_bytes, served


def encoded(data):
    return base64.b64encode(data).decode()


def holding(project, file):
    """Return the paths in the project's journal that hold a file's bytes, raw or encoded."""
    stored = {path: path.read_bytes() for path in project.journal.parent.rglob("*") if path.is_file()}
    return [path for path, data in stored.items() if file.data in data or encoded(file.data).encode() in data]


def test_a_file_survives_a_kill_and_is_shown_followed_up_and_forgotten(project, model):
    invoice, scan = pdf("invoice.pdf"), png("scan.png")
    for file in (invoice, scan):
        (project.folder / file.name).write_bytes(file.data)
    model.script([say("never seen").after(120), "done", "again"])
    run = project.spawn("run", "Read", "--file", "invoice.pdf", "--id", "one")
    until(lambda: model.requests)
    run.kill()
    assert "different request" in project.cli("run", "Read", "--file", "scan.png", "--id", "one", status=2).stderr
    (project.folder / "invoice.pdf").unlink()
    assert "'invoice.pdf' cannot be read" in project.cli("run", "Read", "--file", "invoice.pdf", status=2).stderr
    assert project.json("resume", "one")["answer"] == "done" and len(holding(project, invoice)) == 1

    later = project.json("run", "And this?", "--continue", "one", "--file", "scan.png")["id"]
    assert [sent(request) for request in model.requests[1:]] == [["invoice.pdf"], ["invoice.pdf", "scan.png"]]
    assert "File: invoice.pdf (application/pdf, 22 bytes)" in project.cli("show", later).stdout
    assert "[File: scan.png (image/png" in project.cli("show", later, "--call", "1").stdout
    assert [file["name"] for file in project.json("show", later)["files"]] == ["invoice.pdf", "scan.png"]

    queued = project.json("run", "Wait", "--detach", "--file", "scan.png")["id"]
    assert len(holding(project, scan)) == 2
    assert project.stack.temporal_cli("workflow", "terminate", "--workflow-id", queued).returncode == 0
    for id in (queued, "one"):
        project.cli("forget", id)
    assert holding(project, invoice) == holding(project, scan) == []


async def test_history_events_spans_and_pages_name_files_and_never_hold_them(project, model):
    @tool(idempotent=True)
    def export() -> File:
        return File(data=PDF + b"<script>alert(1)</script>", name='<b>"x".html')

    scan = png("scan.png")
    model.script([call("export"), "done"])
    async with served(project, export) as client:
        handle = await client.start("Read", files=[scan])
        events = json.dumps([event.to_dict() async for event in handle.events()])
        history = b"".join(map(history_bytes, await histories(client, await handle.result())))
        run = client.journal.run(handle.id)
        spans = json.dumps([run_object(span) async for span in SpanBuilder(run, await read_tree(run)).spans()])
        assert all("scan.png" in text and ".html" in text and encoded(PNG)[:40] not in text for text in (events, spans))
        assert PNG not in history and encoded(PNG)[:40].encode() not in history and b"scan.png" not in history

        async with open_dashboard(client.services) as web:
            home = f"/runs/{handle.id}"
            page = (await web.get(home)).text
            image = await web.get(re.search(r'<img src="(/runs/[^"]+)"', page)[1])
            rows = [(await web.get(f"{home}?at={at}")).text for at in set(re.findall(r'\?at=([^"]+)"', page))]
            [link] = {found for row in rows for found in re.findall(r'href="([^"]+/files/[^"]+)">&lt;b&gt;', row)}
            download = await web.get(link)
            assert (await web.get(f"{home}/files/{'0' * 32}")).status_code == 404
    assert not any('<b>"x"' in row or f'src="{link}"' in row for row in rows)
    assert (image.content, image.headers["content-type"]) == (scan.data, "image/png")
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"] == "attachment; filename*=UTF-8''%3Cb%3E%22x%22.html.pdf"
    for response in (image, download):
        assert response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["content-security-policy"].startswith("sandbox; default-src 'none'")


async def test_a_detached_chain_gets_the_files_and_a_redacted_run_keeps_them(project, model):
    @tool(idempotent=True)
    def book(name: str) -> File:
        if name == "Zelda":
            raise ToolError("No table for Zelda.")
        return png("ticket")

    async with served(project, book) as client:
        model.script([call("book", name="Zelda"), "no luck"])
        source = await finish(client, "Book a table", scope="acme")
        model.script([call("book", name="Bobby"), "fine", "fine", "fine"])
        advised = await finish(client, "Book a table", scope="acme", files=[pdf("menu")])
        assert (await erasing.forget(client, source.id)).redacted == [advised.id]
        assert len(holding(project, pdf("menu"))) == len(holding(project, png("ticket"))) == 1

        started = await finish(client, chain=chain(("a", {"chain": "agent", "detach": True})), files=[png("map")])
        await (await client.get(started.output["id"])).result()
    assert sent(model.requests[-1]) == ["map"]


async def test_an_mcp_servers_images_and_resources_reach_the_model(project, model):
    command = [sys.executable, str(Path(__file__).parents[1] / "support" / "mcp_server.py")]
    project.configure(f"[mcp.kit]\ncommand = {json.dumps(command)}\n")
    blocks = [
        {"type": "text", "text": "Here."},
        {"type": "image", "data": encoded(png("shot").data), "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///in/Q1%20report.pdf", "blob": encoded(pdf("report").data)}},
        {"type": "image", "data": encoded(b"<svg/>"), "mimeType": "image/svg+xml"},
    ]
    model.script([call("environment", blocks=blocks), "done"])
    async with served(project) as client:
        await finish(client)
    assert sent(model.requests[-1]) == ["shot", "report"]
    told = "Here.\n[image: file.png, attached]\n[resource: Q1 report.pdf, attached]\n[image: image/svg+xml, not shown]"
    assert json.loads(model.requests[-1].results[0])[0] == told


def test_the_offline_project_takes_files(hardwon_project, tmp_path):
    hardwon_project.folder = tmp_path
    hardwon_project.model.script(["done"])
    hardwon_project.run("Read", files=[png("scan")])
    assert sent(hardwon_project.model.requests[0]) == ["scan"]


async def test_the_built_in_chains_give_the_files_to_the_steps_that_need_them(project, model):
    task = {"id": "a", "title": "Add", "description": "Add up", "depends_on": [], "acceptance_criteria": ["A sum"]}
    verdict = '{"reasons": "", "passed": true}'
    model.script(["spec", "tasks", "spec", json.dumps({"tasks": [task]}), "5", verdict, "report"])
    async with served(project) as client:
        answers = [(await finish(client, chain=name, files=[pdf("a")])).answer for name in ("plan", "deliver")]
    assert answers == ["tasks", "report"]
    assert [sent(request) for request in model.requests] == [["a"], [], ["a"], [], ["a"], [], []]
