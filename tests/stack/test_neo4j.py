from __future__ import annotations

import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from neo4j import GraphDatabase
from neo4j.exceptions import AuthError

from hardwon.stack import ports
from hardwon.stack.neo4j_server import Neo4jServer


def query(info, text: str, password: str | None = None) -> list:
    with GraphDatabase.driver(info.uri, auth=(info.username, password or info.password)) as driver:
        return [row[0] for row in driver.execute_query(text).records]


@pytest.fixture(autouse=True)
def usual_port(monkeypatch) -> None:
    """A port that nothing else on the machine competes for, so that a restart finds it free."""
    monkeypatch.setattr(Neo4jServer, "usual_ports", (0,))


def test_the_graph_is_private_and_survives_down_and_kill(new_stack, tmp_path, kill, listeners):
    stack = new_stack("a hôme: 日本")
    with ThreadPoolExecutor(3) as pool:
        first, same, temporal = pool.map(
            lambda start: start(), [stack.start_neo4j, stack.start_neo4j, stack.start_temporal]
        )
    assert first == same
    assert temporal.running
    query(first, "CREATE (:note {text: 'before down'})")
    assert query(first, "SHOW SETTINGS 'dbms.usage_report.enabled' YIELD value") == ["false"]
    assert listeners(first.pid) == {("127.0.0.1", int(first.uri.rpartition(":")[2]))}
    for attempt in range(5):  # by default, Neo4j locks an account after three
        with pytest.raises(AuthError):
            query(first, "RETURN 1", password=f"neo4j{attempt or ''}")
    assert query(first, "RETURN 1") == [1]

    folder, server = tmp_path / "a hôme: 日本/stack/neo4j", psutil.Process(first.pid)
    assert (folder / "password").stat().st_mode & 0o777 == 0o600
    assert first.password not in f"{first!r} {server.cmdline()} {server.environ()}"
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if first.password.encode() in path.read_bytes()] == ["password"]

    assert stack.down() == ["temporal", "neo4j"]
    second = stack.start_neo4j()
    query(second, "CREATE (:note {text: 'before kill'})")
    kill(second.pid)
    assert not stack.neo4j().running
    third = stack.start_neo4j()
    assert (third.uri, third.password) == (second.uri, first.password)
    assert query(third, "MATCH (n:note) RETURN n.text ORDER BY n.text") == ["before down", "before kill"]


def test_a_port_taken_during_the_start_is_given_up(new_stack, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        taken = rival.getsockname()[1]
        choices, choose = [[taken]], ports.choose
        monkeypatch.setattr(ports, "choose", lambda preferred: choices.pop() if choices else choose(preferred))
        info = new_stack().start_neo4j()
    assert info.uri != f"bolt://127.0.0.1:{taken}"
    assert query(info, "RETURN 1") == [1]
