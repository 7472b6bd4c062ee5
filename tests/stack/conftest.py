from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import pytest

from hardwon.stack.local import LocalStack
from hardwon.stack.process import wait_until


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
        sockets = psutil.Process(pid).net_connections("tcp")
        return {(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets if s.status == "LISTEN"}

    return addresses
