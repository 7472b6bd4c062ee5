from __future__ import annotations

import errno
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from hardwon.stack import access, ports, sockets
from hardwon.stack.guard import Guard
from hardwon.stack.process import Slot, clean_environment, wait_until

# Each logs what it receives, and answers with the port that `accept` reported.
BLOCKING = """
import socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
while True:
    connection, peer = listener.accept()
    print(connection.recv(100).decode(), flush=True)
    connection.sendall(str(peer[1]).encode())
    connection.close()
"""
NON_BLOCKING = """
import asyncio, sys
async def answer(reader, writer):
    print((await reader.read(100)).decode(), flush=True)
    writer.write(str(writer.get_extra_info("peername")[1]).encode())
    writer.close()
async def main():
    await (await asyncio.start_server(answer, sys.argv[1], int(sys.argv[2]))).serve_forever()
asyncio.run(main())
"""
IN_A_SUBPROCESS = f"""
import subprocess, sys, time
subprocess.run([sys.executable, "-c", {BLOCKING!r}, *sys.argv[1:]])
time.sleep(300)
"""
SIGNALLED = f"""
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
{NON_BLOCKING}"""


@pytest.fixture
def guarded(tmp_path):
    slot = Slot(tmp_path)

    def launch(source):
        (port,) = ports.choose([[]])
        command = [sys.executable, "-c", source, ports.LOOPBACK, str(port)]
        env = clean_environment(**access.GUARD_ENVIRONMENT)
        record, _ = slot.launch(command, env, ports=[port], wrapper=access.GUARD)
        assert wait_until(lambda: slot.listening(record), 60), slot.log.read_text()
        return SimpleNamespace(port=port, pid=record.pid, log=slot.log)

    yield launch
    slot.stop()


def is_served(port):
    with socket.create_connection((ports.LOOPBACK, port), timeout=30) as client:
        client.sendall(b"owner")
        return client.recv(100).decode() == str(client.getsockname()[1])


@pytest.mark.parametrize("source", [BLOCKING, NON_BLOCKING, IN_A_SUBPROCESS], ids=["blocking", "asyncio", "subprocess"])
def test_only_the_owner_reaches_the_server(shuts_out_others, guarded, source):
    server = guarded(source)
    assert is_served(server.port)
    assert shuts_out_others(server.port)
    assert is_served(server.port)
    assert server.log.read_text().split() == ["owner", "owner"]


def test_a_sender_that_has_already_left_is_not_taken_for_root(guarded):
    server = guarded(NON_BLOCKING)
    psutil.Process(server.pid).suspend()
    with socket.create_connection((ports.LOOPBACK, server.port)) as client:
        client.sendall(b"unknown")
    psutil.Process(server.pid).resume()
    assert is_served(server.port)
    assert server.log.read_text().split() == ["owner"]


def test_a_listener_on_a_departed_clients_port_does_not_vouch_for_it():
    with socket.create_server((ports.LOOPBACK, 0)) as ours, socket.create_server((ports.LOOPBACK, 0)) as server:
        assert not sockets.is_ours(ours.getsockname(), server.getsockname())


def test_no_connection_is_lost_in_a_crowd_or_to_signals(guarded):
    server = guarded(SIGNALLED)
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(is_served, [server.port] * 400))
    assert wait_until(lambda: psutil.Process(server.pid).num_fds() < 10, 10)


def test_a_connection_that_missed_its_call_goes_to_the_next():
    def miss(connection, peer):
        raise OSError(errno.ESRCH, "the caller was interrupted")

    guard, answers = Guard(), []
    with socket.create_server((ports.LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()) as end:
        for succeed in (miss, lambda connection, peer: answers.append(peer)):
            guard.answer(SimpleNamespace(listener=listener.dup, succeed=succeed, fail=answers.append))
        assert answers == [errno.ESRCH, end.getsockname()]


@pytest.mark.parametrize("victim", [0, 1], ids=["guard", "server"])
def test_the_guard_and_the_server_end_together(guarded, kill, is_gone, victim):
    server = guarded(BLOCKING)
    pids = [server.pid, psutil.Process(server.pid).children()[0].pid]
    kill(pids[victim])
    assert wait_until(lambda: all(map(is_gone, pids)) and ports.is_free(server.port), 30)


def test_the_port_of_a_subprocess_that_died_is_freed(guarded, kill):
    server = guarded(IN_A_SUBPROCESS)
    assert is_served(server.port)
    kill(psutil.Process(server.pid).children()[0].children()[0].pid)
    assert wait_until(lambda: ports.is_free(server.port), 30)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("import platform; platform.machine = lambda: 'riscv64'", "this is Linux on riscv64"),
        ("seccomp._WAIT_KILLABLE_RECV = 1 << 30", os.strerror(errno.EINVAL)),
        ("seccomp._PIDFD_GETFD = 9999", os.strerror(errno.ENOSYS)),
        ("sockets._NETLINK_SOCK_DIAG = 9999", os.strerror(errno.EAGAIN)),
    ],
    ids=["processor", "old kernel", "no pidfd_getfd", "no sock_diag"],
)
def test_a_system_on_which_the_guard_fails_is_recognised(alter_guard, sabotage, cause):
    assert access.guard_problem() is None
    alter_guard(sabotage)
    assert cause in access.guard_problem()
