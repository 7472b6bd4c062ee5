import asyncio
import json
import os
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from hardwon.settings.loading import load_settings
from hardwon.testing import call, say
from hardwon.tools import executor
from hardwon.worker.wiring import all_tools, project_tools
from support.chains import chain
from support.programs import free_ports
from support.project import Process, until
from support.proxy import Proxy
from support.served import finish, served, soon

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "support" / "mcp_server.py")]
STDIO = f"[mcp.kit]\ncommand = {json.dumps(COMMAND)}\n"
ONE_CALL = chain(("a", {"tool": "environment"}))


async def test_a_server_gets_only_its_environment_and_is_restarted_when_it_dies(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers-1")
    monkeypatch.setenv("REGION", "north")
    project.configure(STDIO + 'env = {MODE = "test"}\npass_env = ["REGION"]')
    async with served(project) as client:
        first = (await finish(client, chain=ONE_CALL)).output
        assert first["env"].items() >= {"MODE": "test", "REGION": "north"}.items()
        assert first["env"].keys() <= {"MODE", "REGION", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
        psutil.Process(first["pid"]).kill()

        model.script(
            [
                call("files_read"),
                call("die"),
                call("die"),
                call("kit_calculator", text=[5]),
                call("kit_calculator"),
                "ok",
            ]
        )
        assert (await finish(client)).answer == "ok"
    offered = [entry["function"]["name"] for entry in model.requests[0].body["tools"]]
    assert offered == ["calculator", "environment", "kit_calculator", "die", "files_read", "read_more"]
    _, died, again, mistyped, last = model.requests[-1].results
    assert "outcome is unknown" in died and "RepeatRefused" in again and "[5] is not of type" in mistyped
    assert project.ledger() == ["environment", "files.read", "die", "calculator"]
    assert not psutil.pid_exists(json.loads(last)["pid"])


async def test_only_our_settings_make_a_tool_idempotent(project):
    project.configure(STDIO + 'idempotent = ["die"]\ntools = ["die"]')
    async with served(project) as client:
        assert (await finish(client, chain=chain(("a", {"tool": "die"})))).status == "failed"
    assert project.ledger() == ["die"] * 3


def http_server(project, port):
    project.processes.append(server := Process([*COMMAND, str(port)], project.folder, dict(os.environ)))
    until(lambda: "Uvicorn running" in server.stderr)
    return server


def use_http(project, monkeypatch, address):
    monkeypatch.setenv("KIT_LOGIN", "key-12345678")
    project.configure(f'[mcp.kit]\nurl = "http://{address}/mcp"\napi_key_env = "KIT_LOGIN"')


async def test_a_connection_that_fails_does_not_take_the_result_of_another_call(project, monkeypatch):
    [port] = free_ports(1)
    http_server(project, port)
    with closing(Proxy(f"127.0.0.1:{port}")) as link:
        use_http(project, monkeypatch, link.address)
        async with served(project) as client:
            slow = await client.start("x", chain=chain(("a", {"tool": "environment", "args": {"text": "held"}})))
            await soon(project.ledger)
            link.refuse()
            beside = await finish(client, chain=ONE_CALL)
            project.write("released", "")
            assert "cannot be reached" in beside.error.message
            assert (await slow.result()).output["tool"] == "environment"
    assert project.ledger() == ["environment"]


async def test_an_http_server_gets_its_key_and_may_restart(project, monkeypatch):
    [port] = free_ports(1)
    server = http_server(project, port)
    use_http(project, monkeypatch, f"127.0.0.1:{port}")
    async with served(project) as client:
        assert (await finish(client, chain=ONE_CALL)).output["env"]["HARDWON_HOME"]
        server.kill()
        away = await finish(client, chain=ONE_CALL)
        assert away.error.type == "TransientToolError" and "The MCP server kit" in away.error.message
        server = http_server(project, port)
        assert (await finish(client, chain=ONE_CALL)).output["pid"] == server.popen.pid


async def test_a_refused_call_is_known_to_have_had_no_effect(offline, monkeypatch):
    [port] = free_ports(1)
    server = http_server(offline, port)
    use_http(offline, monkeypatch, f"127.0.0.1:{port}")
    toolbox = project_tools(settings := load_settings(offline.folder))
    try:
        tool = (await all_tools(settings, toolbox))["environment"]
        assert tool.check({"code": "1", "text": 7}) == {"code": 1, "text": "7", "unit": "kg"}
        calls = [{"code": code} for code in (-32042, -32021, -32603)] + [{"status": n} for n in (401, 403, 429, 502)]
        outcomes = await asyncio.gather(*(executor.call(tool, arguments, 60) for arguments in calls))
    finally:
        await toolbox.close()
        server.kill()
    assert [outcome.unknown for outcome in outcomes] == [False, False, True, False, False, False, True]
    assert [outcome.transient for outcome in outcomes] == [False, False, True, False, False, True, True]
    assert "https://crm.example/sign-in" in outcomes[0].failure.message and "HTTP 401" in outcomes[3].failure.message
    assert not any(outcome.failure.teaches for outcome in outcomes) and offline.ledger() == []


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ('[mcp.kit]\ncommand = "no-such-program --now"', 1, "No such file"),
        (
            f"[mcp.kit]\ncommand = {json.dumps([sys.executable, '-c', 'import nothing'])}",
            1,
            "No module named 'nothing'",
        ),
        (STDIO + 'approval = ["dye"]', 2, "approval: the server has no tool 'dye'. Did you mean 'die'?"),
        (STDIO + 'pass_env = ["NOT_SET"]', 2, "names the variable NOT_SET"),
        ("[mcp.kit]\ntimeout = 5", 2, "either a command or a url"),
    ],
    ids=["missing", "crashing", "slip", "unset", "empty"],
)
def test_check_says_why_a_server_cannot_be_used(offline, settings, status, message):
    offline.configure(settings)
    assert message in offline.cli("check", status=status).stderr


async def test_a_server_in_trouble_is_replaced_but_not_under_a_call(project):
    project.configure(STDIO)
    async with served(project) as client:
        slow = await client.start("x", chain=chain(("a", {"tool": "environment", "args": {"text": "slow"}})))
        await soon(project.ledger)
        beside = await finish(client, chain=ONE_CALL)
        first = await slow.result()
        later = await finish(client, chain=ONE_CALL)
    assert beside.status == "completed" and later.output["pid"] != first.output["pid"]


def test_resume_goes_through_several_paused_runs_and_check_shows_no_login(project, model):
    project.configure(STDIO + 'env = {LOGIN = "k7Qp2mXw9z"}')
    assert "k7Qp2mXw9z" not in project.cli("check", "--json").stdout
    model.script(lambda request: say("lost").after(120))
    runs = [project.spawn("run", f"Job {number}") for number in range(2)]
    until(lambda: len(model.requests) == 2)
    for run in runs:
        run.kill()
    model.script(lambda request: "ok" if request.results else call("files_read"))
    assert [result["answer"] for result in project.json("resume")] == ["ok", "ok"]
