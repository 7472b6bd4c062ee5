"""Who the dashboard answers, and what it does without its services."""

import html
import json
import os
import re
import signal
import socket
from contextlib import closing
from types import SimpleNamespace

import httpx2
import pytest

from hardwon import UsageError
from hardwon.stack import sockets
from hardwon.testing import call
from hardwon.ui.guard import choose_token
from support.chains import chain
from support.project import until
from support.proxy import Proxy
from support.served import finish, served
from support.shop import address_of

ALONE = {"HARDWON_LOCAL_STACK": "false"}
TOKEN = "a-token-of-some-length-1"


@pytest.fixture
def bare(offline):
    offline.configure("graph = false")
    yield offline
    offline.close()


def visit(server):
    return httpx2.Client(base_url=address_of(server), trust_env=False, timeout=60)


def test_it_prints_its_address_as_json(bare):
    server = bare.spawn("ui", "--port", "0", "--json", **ALONE)
    until(lambda: server.stdout.endswith("}\n"))
    assert httpx2.get(json.loads(server.stdout)["url"], trust_env=False, timeout=60).status_code == 200


def test_it_answers_only_its_own_pages_on_loopback(bare):
    server = bare.spawn("ui", "--port", "0", **ALONE)
    with visit(server) as web:
        home = web.get("/")
        assert home.url.host == "127.0.0.1" and "No runs yet" in home.text
        assert "default-src 'none'" in home.headers["content-security-policy"]
        assert "Set graph = true" in web.get("/trends").text
        assert web.get("/", headers={"host": "localhost:9000"}).status_code == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80"):
            assert web.get("/", headers={"host": host}).status_code == 403
        assert "only the user who started it" in web.get("/", headers={"x-forwarded-for": "127.0.0.1"}).text
        own = f"http://127.0.0.1:{home.url.port}"
        elsewhere = [{"origin": origin} for origin in ("http://other.example", "http://127.0.0.1:1", "null")]
        for headers in (*elsewhere, {"sec-fetch-site": "same-site"}):
            assert web.post("/runs/x/cancel", headers=headers).status_code == 403
        assert web.post("/runs/x/cancel", headers={"origin": own}).status_code == 404
        assert web.get("/runs/x/cancel").status_code == 405
    server.popen.send_signal(signal.SIGINT)
    assert server.wait() == 130 and "Traceback" not in server.stderr


def test_with_a_token_it_answers_only_those_who_have_it(bare):
    server = bare.spawn("ui", "--port", "0", HARDWON_UI_TOKEN=TOKEN, **ALONE)
    with visit(server) as web:
        for refused in (web.get("/"), web.get("/?token=wröng"), web.post("/runs/x/cancel")):
            assert refused.status_code == 401 and bare.name not in refused.text
        assert web.get("/", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
        welcome = web.get(f"/diff?a=1&token={TOKEN}")
        assert welcome.headers["location"] == "/diff?a=1" and "HttpOnly" in welcome.headers["set-cookie"]
        assert web.get("/").status_code == 200
        assert web.post("/runs/x/cancel", headers={"origin": "http://other.example"}).status_code == 403
    assert TOKEN not in server.stdout + server.stderr + welcome.headers["set-cookie"]


def test_beyond_loopback_there_is_always_a_token(monkeypatch):
    def token(address, given=None):
        return choose_token(SimpleNamespace(getsockname=lambda: (address, 8321)), given)

    monkeypatch.setattr(sockets, "shows_users", lambda listener: True)
    assert token("127.0.0.1") is token("::1", "") is None
    assert len({token(address) for address in ("0.0.0.0", "::", "192.0.2.1")} - {None}) == 3


def test_there_is_a_token_wherever_visitors_cannot_be_told_apart(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as near, socket.create_server(("0.0.0.0", 0)) as far:
        assert choose_token(near, None) is choose_token(near, "") is None
        assert len({choose_token(far, None), choose_token(far, "")} - {None}) == 2
        assert choose_token(far, TOKEN) == TOKEN
        with pytest.raises(UsageError, match="16 or more"):
            choose_token(far, "short")
        monkeypatch.setattr(sockets, "_NETLINK_SOCK_DIAG", 9999)
        assert choose_token(near, None)


def test_another_user_of_the_machine_is_not_taken_for_ours(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as visitor:
        visitor.connect(listener.getsockname())
        ends = visitor.getsockname(), listener.getsockname()
        assert sockets.is_ours(*ends)
        if os.geteuid() == 0:
            os.fchown(visitor.fileno(), 54321, -1)
        else:
            monkeypatch.setattr(os, "geteuid", lambda: 54321)
        assert not sockets.is_ours(*ends)
        visitor.close()
        assert not sockets.is_ours(*ends)


def test_a_port_that_is_taken_is_reported(bare):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "Choose another with --port" in bare.cli("ui", "--port", port, status=1, **ALONE).stderr


async def test_while_the_graph_is_away_runs_are_read_from_the_journal(project, model, neo4j_link):
    model.script(lambda request: "Done")
    async with served(project) as client:
        apples, pears = [await finish(client, f"Count the {fruit}", lessons=False) for fruit in ("apples", "pears")]
    neo4j_link.cut()
    with visit(project.spawn("ui", "--port", "0")) as web:

        def listed(**query):
            page = web.get("/", params=query).text
            assert "read from the journal" in page
            return re.findall(r'href="/runs/([^"]+)" data-row', page)

        assert listed() == [pears.id, apples.id] and listed(status="failed") == []
        assert listed(q="APPLE") == listed(before=f"x~{pears.id}") == [apples.id]
        assert "Count the pears" in web.get(f"/runs/{pears.id}").text


def test_while_temporal_is_away_the_pages_say_so(project):
    with (
        closing(Proxy(project.stack.temporal().address)) as link,
        visit(project.spawn("ui", "--port", "0", TEMPORAL_ADDRESS=link.address)) as web,
    ):
        until(lambda: "No run matches" in web.get("/?status=queued").text)
        assert "temporal-outage" not in web.get("/inbox").text
        link.cut()
        until(lambda: "temporal-outage" in web.get("/inbox").text)
        queued = web.get("/?status=queued").text
        assert "temporal-outage" in queued and "No run matches" not in queued


async def test_every_row_of_every_shape_of_step_has_a_page(project, model):
    project.configure("graph = false")
    project.write("chains/helper.yaml", "description: Help.\nsteps: [{name: help}]")
    shapes = chain(
        ("sum", {"tool": "calculator", "args": {"expression": "6*7"}}),
        ("never", {"when": False}),
        ("inner", {"chain": "helper", "needs": ["sum"]}),
        ("lead", {"prompt": "Lead", "tools": "helper", "check": "Is it right?", "needs": ["sum", "inner"]}),
    )
    verdicts = [json.dumps({"passed": passed, "reasons": "Too short"}) for passed in (False, True)]
    model.script(["Helped", call("helper", request="More"), "Helped", "Draft", verdicts[0], "Final", verdicts[1]])
    server = project.spawn("ui", "--port", "0")
    async with served(project) as client:
        result = await finish(client, chain=shapes)
    assert result.answer == "Final"
    with visit(server) as web:
        home = f"/runs/{result.id}"
        rows = re.findall(r'\?at=([\w.]+)" data-row', web.get(home).text)
        assert " ".join(rows) == (
            "s0 s0.t0.c0 s1 s2 s2.s0 s2.s0.t0 s3 s3.t0 s3.t0.c0 s3.t0.k0 s3.t0.k0.s0 s3.t0.k0.s0.t0 "
            "s3.t1 s3.r1 s3.r1.t0 s3.t1.verdict s3.t2 s3.r2 s3.r2.t0 s3.t2.verdict"
        )
        for row in rows:
            page = web.get(home, params={"at": row}).raise_for_status().text
            fork = html.unescape(re.search(r'href="([^"]+)">Fork from here', page)[1])
            assert "Start the fork" in web.get(fork).text
        assert "Too short" in web.get(home, params={"at": "s3.t1.verdict"}).text
        assert until(lambda: web.get(f"{home}/graph").raise_for_status().text.count('class="box step')) == 4
        assert until(lambda: "did the same" in web.get(f"/diff?a={result.id}&b={result.id}").raise_for_status().text)
