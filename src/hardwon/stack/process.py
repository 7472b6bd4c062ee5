"""Launches detached processes that a later command can recognise and stop.

A pid alone does not identify a process, because the system reuses pids, as after a reboot. So each process is recorded
with its start time and with a random token that it carries in its environment.
"""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from hardwon.errors import StackError
from hardwon.stack.files import write_private

_TOKEN = "HARDWON_PROCESS"
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LD_LIBRARY_PATH")
# The program starts only once a line arrives. If the launcher dies before it has recorded the pid, the
# pipe closes instead and the shell exits, so no server ever runs unrecorded.
_GATE = ("/bin/sh", "-c", 'read -r go && exec "$@" </dev/null', "hardwon")


@dataclass(frozen=True)
class Record:
    """The stored details of the last process that was launched in a folder."""

    pid: int
    created: float
    token: str
    folder: str
    inode: int
    program: str
    ports: list[int] = field(default_factory=list)
    serves: str = ""
    """What the server was started to serve, as in `Server.serves`."""
    ready: bool = False
    """Whether the server has answered since it was launched."""


class Slot:
    """A folder in which at most one process runs. Callers hold a lock to launch or stop it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "output.log"
        self._file = folder / "process.json"

    def read(self) -> Record | None:
        try:
            return Record(**json.loads(self._file.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, record: Record) -> None:
        write_private(self._file, json.dumps(asdict(record)))

    def launch(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        ports: Sequence[int] = (),
        serves: str = "",
        wrapper: Sequence[str] = (),
    ) -> tuple[Record, subprocess.Popen[bytes]]:
        """Start a program in a session of its own, with the folder as its working directory.

        A `wrapper` is a command that runs the program. Its process is then the one recorded.
        """
        token = secrets.token_hex(16)
        with suppress(FileNotFoundError):
            self.log.replace(self.folder / "previous.log")
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                [*_GATE, *wrapper, *command],
                cwd=self.folder,
                env={**env, _TOKEN: token},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert child.stdin is not None
        with child.stdin as gate:
            record = Record(
                pid=child.pid,
                created=psutil.Process(child.pid).create_time(),
                token=token,
                folder=str(self.folder),
                inode=self.folder.stat().st_ino,
                program=command[0],
                ports=list(ports),
                serves=serves,
            )
            self.write(record)
            gate.write(b"\n")
        threading.Thread(target=child.wait, name="hardwon-reaper", daemon=True).start()
        return record, child

    def alive(self, record: Record) -> bool:
        """Return whether the recorded process is still running."""
        leader = self._leader(record)
        with suppress(psutil.Error):
            return leader is not None and leader.status() != psutil.STATUS_ZOMBIE
        return False

    def listening(self, record: Record) -> bool:
        """Return whether the recorded process or its descendants, and not another program, listen on all its ports."""
        held = set()
        for member in self._members(record):
            with suppress(psutil.Error):
                held |= {c.laddr[1] for c in member.net_connections("tcp") if c.status == psutil.CONN_LISTEN}
        return held.issuperset(record.ports)

    def stop(self, grace: float = 0) -> bool:
        """End the process and its descendants, wait until their ports are free, and return whether it was alive."""
        if (record := self.read()) is None:
            return False
        was_alive = self.alive(record)
        members = self._members(record)
        for send, timeout in ((psutil.Process.terminate, grace), (psutil.Process.kill, 20)):
            for member in members:
                with suppress(psutil.Error):
                    send(member)
            if wait_until(lambda: all(map(_ended, members)), timeout):
                return was_alive
        raise StackError(f"Process {record.pid} ({record.program}) did not stop. End it with `kill -9`.")

    def _launched_here(self, record: Record) -> bool:
        """Return whether the process was launched in this folder. A moved folder counts, but a copy does not."""
        return record.folder == str(self.folder) or record.inode == self.folder.stat().st_ino

    def _leader(self, record: Record) -> psutil.Process | None:
        """Return the recorded process, or None if it is gone or its pid now belongs to another process."""
        with suppress(psutil.Error, OSError):
            process = psutil.Process(record.pid)
            # Either match is enough: setting the clock shifts the start time, and the environment is unreadable during
            # exec and exit.
            same = process.create_time() == record.created or process.environ().get(_TOKEN) == record.token
            if same and self._launched_here(record):
                return process
        return None

    def _members(self, record: Record) -> list[psutil.Process]:
        """Return the process and its descendants, including the descendants that have outlived it."""
        members = [leader] if (leader := self._leader(record)) else []
        for pid in psutil.pids() if self._launched_here(record) else ():
            with suppress(psutil.Error, OSError):
                if pid != record.pid and os.getsid(pid) == record.pid:
                    process = psutil.Process(pid)
                    if _exiting(process) or process.environ().get(_TOKEN) == record.token:
                        members.append(process)
        return members


def _exiting(process: psutil.Process) -> bool:
    """Return whether a process is exiting. It then has lost its memory, and so its token, but may still hold ports."""
    return process.memory_info().vms == 0


def _ended(process: psutil.Process) -> bool:
    try:
        # The main thread turns zombie first. The sockets stay open until the last thread is gone.
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)
    except psutil.Error:
        return True


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll a condition until it holds or the time is up, and return whether it held."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


def clean_environment(**extra: str) -> dict[str, str]:
    """Return an environment with UTF-8 file names and none of the user's keys, proxies or server settings."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, "LC_ALL": "en_US.UTF-8" if psutil.MACOS else "C.UTF-8", **extra}


def run_command(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> tuple[bool, str]:
    """Run a short command. Return whether it succeeded, and everything that it printed."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as exc:
        return False, str(exc)
    return done.returncode == 0, done.stdout.decode(errors="replace").strip()
