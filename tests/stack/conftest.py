from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import pytest

from hardwon.stack import access
from hardwon.stack.local import LocalStack
from hardwon.stack.process import wait_until
from support.tiny_model import Hub


@pytest.fixture
def new_stack(tmp_path: Path) -> Iterator[Callable[..., LocalStack]]:
    """Makes stacks whose homes lie in tmp_path, and stops them afterwards."""
    stacks: list[LocalStack] = []

    def make(name: str = "home", **options) -> LocalStack:
        stacks.append(LocalStack(tmp_path / name, **options))
        return stacks[-1]

    yield make
    for stack in stacks:
        stack.down()


@pytest.fixture
def is_gone() -> Callable[[int], bool]:
    def gone(pid: int) -> bool:
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return gone


@pytest.fixture
def kill(is_gone) -> Callable[[int], None]:
    def kill_and_wait(pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        assert wait_until(lambda: is_gone(pid), 60)

    return kill_and_wait


@pytest.fixture
def listeners() -> Callable[[int], set[tuple[str, int]]]:
    def addresses(pid: int) -> set[tuple[str, int]]:
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections("tcp")]
        return {(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets if s.status == "LISTEN"}

    return addresses


@pytest.fixture
def alter_guard(monkeypatch) -> Callable[[str], None]:
    """Makes each guard that starts from now on run a statement first."""

    def alter(statement: str) -> None:
        imports = "import os, sys; from hardwon.stack import guard, seccomp, sockets"
        source = f"{imports}; {statement}; sys.exit(guard.main(sys.argv[1:]))"
        monkeypatch.setattr(access, "GUARD", (sys.executable, "-c", source))

    return alter


@pytest.fixture
def shuts_out_others(tmp_path: Path, alter_guard) -> Callable[[int], bool]:
    """Tells whether a port closes another user's connection without a word.

    Only root can give a socket to another user. For anybody else, the guard changes its owner for that moment.
    """
    other, swapped = 54321, tmp_path / "owner-swapped"
    if os.geteuid() != 0:
        alter_guard(f"os.geteuid = lambda: {other} if os.path.exists({str(swapped)!r}) else os.getuid()")

    def shuts_out(port: int) -> bool:
        swapped.touch()
        try:
            with socket.socket() as visitor:
                if os.geteuid() == 0:
                    os.fchown(visitor.fileno(), other, -1)
                visitor.settimeout(30)
                visitor.connect(("127.0.0.1", port))
                visitor.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")  # a gRPC port answers too
                return visitor.recv(1) == b""
        except ConnectionResetError:
            return True
        finally:
            swapped.unlink()

    return shuts_out


@pytest.fixture
def hub(monkeypatch) -> Iterator[Hub]:
    """Stands in for Hugging Face, in the processes that the test starts."""
    hub = Hub()
    with hub.serving() as address:
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield hub
