from __future__ import annotations

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import httpx2
import psutil
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus

from hardwon.errors import StackError
from hardwon.stack import access, ports
from hardwon.stack.process import Slot, wait_until
from hardwon.stack.temporal_server import TemporalServer
from support.project import Project, Stack

START = """
import json, pathlib, sys
from hardwon.stack.local import LocalStack
info = LocalStack(pathlib.Path(sys.argv[1])).start_temporal()
print(json.dumps({"pid": info.pid, "address": info.address, "modules": list(sys.modules)}))
"""


def start_in_a_command(home) -> dict:
    """Capturing the output would hang if the server kept the command's pipes."""
    done = subprocess.run([sys.executable, "-c", START, home], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(autouse=True)
def usual_ports(monkeypatch) -> None:
    """Ports that nothing else on the machine competes for, so that a restart finds them free."""
    monkeypatch.setattr(TemporalServer, "usual_ports", tuple(ports.choose([[], []])))


def port_of(info) -> int:
    return int(info.address.rpartition(":")[2])


async def test_workflows_survive_down_and_kill(new_stack, tmp_path, kill):
    stack = new_stack("a hôme? 100% 日本")
    first = stack.start_temporal()
    client = await Client.connect(first.address, namespace=first.namespace)
    await client.start_workflow("Any", id="before-down", task_queue="nobody")
    namespace = await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=first.namespace))
    assert namespace.config.workflow_execution_retention_ttl.ToTimedelta() >= timedelta(days=30)
    assert (tmp_path / "a hôme? 100% 日本/stack/temporal/data/temporal.db-wal").exists()

    assert stack.down() == ["temporal"]
    assert stack.temporal() == replace(first, running=False)
    assert stack.down() == []
    second = stack.start_temporal()
    client = await Client.connect(second.address)
    await client.start_workflow("Any", id="before-kill", task_queue="nobody")

    kill(second.pid)
    assert not stack.temporal().running
    third = stack.start_temporal()
    assert third.pid != second.pid
    assert (third.address, third.ui) == (second.address, second.ui)
    client = await Client.connect(third.address)
    runs = await asyncio.gather(*(client.get_workflow_handle(f"before-{x}").describe() for x in ("down", "kill")))
    assert [run.status for run in runs] == [WorkflowExecutionStatus.RUNNING] * 2


def test_the_server_is_detached_and_private(new_stack, tmp_path, monkeypatch, listeners):
    monkeypatch.setenv("OPENAI_API_KEY", "users-secret")
    monkeypatch.setenv("TEMPORAL_API_KEY", "users-secret")
    (tmp_path / "home").mkdir(mode=0o755)
    stack = new_stack()
    pid = start_in_a_command(tmp_path / "home")["pid"]

    assert stack.temporal().running
    assert os.getsid(pid) == pid
    assert "users-secret" not in psutil.Process(pid).environ().values()
    assert not [file for file in psutil.Process(pid).open_files() if file.path.endswith("lock")]
    assert {host for host, _ in listeners(pid)} == {"127.0.0.1"}
    assert (tmp_path / "home").stat().st_mode & 0o777 == 0o700

    again = start_in_a_command(tmp_path / "home")
    assert again["pid"] == pid
    assert not {"temporalio", "neo4j", "rattler", "huggingface_hub", "asyncio"} & set(again["modules"])

    shutil.copytree(tmp_path / "home", tmp_path / "copy")
    copy = new_stack("copy")
    assert not copy.temporal().running
    assert copy.down() == []
    assert stack.temporal().running


async def test_an_open_server_is_replaced_by_one_for_its_owner_alone(
    new_stack, tmp_path, monkeypatch, listeners, shuts_out_others, is_gone, kill
):
    def shut_ports(info):
        return [shuts_out_others(port) for _, port in listeners(info.pid)]

    def status():
        return Project(tmp_path / "project", Stack(tmp_path / "home"), "").cli("status").stdout

    stack = new_stack()
    with monkeypatch.context() as as_release_0_1:
        as_release_0_1.setattr(TemporalServer, "has_login", True)
        old = stack.start_temporal()
    (tmp_path / "home/stack/temporal/access.json").unlink()
    client = await Client.connect(old.address)
    run = await client.start_workflow("Any", id="unfinished", task_queue="nobody")
    assert shut_ports(old) == [False] * 7
    assert "Every user of this machine can reach it. Run `hardwon up`" in status()

    new = stack.start_temporal()

    assert is_gone(old.pid)
    assert new == replace(old, pid=new.pid) == stack.start_temporal()
    assert "Every user" not in status()
    assert (await run.describe()).status == WorkflowExecutionStatus.RUNNING
    page = f"{new.ui}/api/v1/namespaces/default/workflows/unfinished"
    # The UI takes a second longer to find its server.
    assert wait_until(lambda: run.result_run_id in httpx2.get(page, trust_env=False).text, 30)
    assert shut_ports(new) == [True] * 7

    kill(psutil.Process(new.pid).children()[0].pid)
    assert wait_until(lambda: not stack.temporal().running, 30)
    again = stack.start_temporal()
    assert again.address == old.address
    assert shut_ports(again) == [True] * 7


def test_where_the_guard_cannot_run_the_owner_is_told(new_stack, monkeypatch):
    monkeypatch.setattr(access, "guard_problem", lambda: "this is Darwin on arm64")
    lines = []
    stack = new_stack(report=lines.append)
    info = stack.start_temporal()
    assert info.running
    assert "Every user of this machine can reach Temporal" in info.warning and "Darwin" in info.warning
    assert stack.start_temporal() == info
    assert lines.count(info.warning) == 1


def test_a_taken_port_is_avoided_and_the_new_one_kept(new_stack):
    stack = new_stack()
    first = stack.start_temporal()
    stack.down()
    with socket.create_server(("127.0.0.1", port_of(first))):
        moved = stack.start_temporal()
    assert moved.running
    assert moved.address != first.address
    stack.down()
    assert stack.start_temporal().address == moved.address


@pytest.mark.parametrize("lost", [0, 1], ids=["client port", "UI port"])
def test_a_port_lost_to_another_home_is_not_adopted(new_stack, tmp_path, monkeypatch, listeners, lost):
    winner = new_stack("winner").start_temporal()
    contested = ports.choose([[], []])
    contested[lost] = Slot(tmp_path / "winner/stack/temporal").read().ports[lost]
    choices, choose = [contested], ports.choose
    monkeypatch.setattr(ports, "choose", lambda preferred: choices.pop() if choices else choose(preferred))

    loser = new_stack("loser").start_temporal()

    assert loser.address != winner.address
    assert loser.ui != winner.ui
    assert ("127.0.0.1", port_of(loser)) in listeners(loser.pid)


def test_racing_commands_start_one_server_for_each_home(new_stack, tmp_path, listeners):
    stacks = [new_stack("a"), new_stack("b")]
    with ThreadPoolExecutor(4) as pool:
        a1, a2, b1, b2 = pool.map(start_in_a_command, [tmp_path / name for name in "aabb"])
    assert a1["pid"] == a2["pid"] != b1["pid"] == b2["pid"]
    assert a1["address"] != b1["address"]
    for info in (stack.temporal() for stack in stacks):
        assert ("127.0.0.1", port_of(info)) in listeners(info.pid)


def test_a_stale_pid_is_neither_trusted_nor_signalled(new_stack, tmp_path):
    stack = new_stack()
    first = stack.start_temporal()
    stack.down()
    stranger = subprocess.Popen(["sleep", "300"], start_new_session=True)
    try:
        slot = Slot(tmp_path / "home/stack/temporal")
        slot.write(replace(slot.read(), pid=stranger.pid))
        assert not stack.temporal().running
        assert stack.down() == []
        second = stack.start_temporal()
        assert second.pid != stranger.pid
        assert second.address == first.address
        assert stranger.poll() is None
    finally:
        stranger.kill()
        stranger.wait()


def test_an_interrupted_start_is_finished_by_the_next(new_stack, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    stack = new_stack()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TemporalServer, "answers", interrupt)
        stack.start_temporal()
    starting = stack.temporal()
    assert not starting.running
    assert stack.start_temporal() == replace(starting, running=True)


def test_a_failed_start_quotes_the_log_and_keeps_the_data(new_stack, tmp_path):
    stack = new_stack()
    stack.start_temporal()
    stack.down()
    folder = tmp_path / "home/stack/temporal"
    for file in (folder / "data").iterdir():
        file.unlink()
    (folder / "data/temporal.db").write_text("damaged " * 1000)

    with pytest.raises(StackError, match="not a database") as failure:
        stack.start_temporal()

    assert str(folder / "output.log") in str(failure.value)
    assert (folder / "data/temporal.db").read_text().startswith("damaged")


def test_a_half_created_database_is_created_again(new_stack, tmp_path):
    folder = tmp_path / "home/stack/temporal"
    (folder / "data").mkdir(parents=True)
    (folder / "data/temporal.db").write_text("half " * 1000)
    (folder / "data.unfinished").touch()
    assert new_stack().start_temporal().running


def test_looking_and_stopping_create_nothing(new_stack, tmp_path):
    stack = new_stack(cache=tmp_path / "cache")
    assert (stack.temporal(), stack.neo4j(), stack.model(), stack.down()) == (None, None, None, [])
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_is_a_file_is_explained(new_stack, tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(StackError, match="HARDWON_HOME"):
        new_stack().start_temporal()
