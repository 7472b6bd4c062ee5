"""Tells who can reach a server that has no login: whether the guard works here, and whether a server uses it."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from hardwon.stack.files import write_private
from hardwon.stack.process import Record, clean_environment, run_command

GUARD = (sys.executable, "-P", "-m", "hardwon.stack.guard")
GUARD_ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2])}  # the guard imports this copy of hardwon

_TRIAL_SERVER = """
import select, socket
with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
    select.select([listener], [], [])
    listener.setblocking(False)
    listener.accept()
"""


def guard_problem() -> str | None:
    """Try the guard on a small server. Return why it does not work on this system, or None if it does."""
    trial = [*GUARD, sys.executable, "-I", "-S", "-c", _TRIAL_SERVER]
    works, output = run_command(trial, clean_environment(**GUARD_ENVIRONMENT))
    return None if works else output.rpartition("\n")[2] or "the guard was killed"


def open_warning(title: str, problem: str) -> str:
    """Return the warning for a server that runs without the guard because of `problem`."""
    return (
        f"Every user of this machine can reach {title}, which has no login. Shutting them out needs Linux 5.19 or "
        f"later with seccomp and ptrace allowed, and failed here ({problem}). "
        "If you share this machine, use a server of your own that has a login."
    )


class AccessFile:
    """Records whether a folder's process was launched under the guard.

    The file is separate from the process's Record, because older releases cannot read a Record with a new field.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "access.json"

    def write(self, record: Record, warning: str | None) -> None:
        write_private(self._file, json.dumps({record.token: warning}))

    def covers(self, record: Record) -> bool:
        """Return whether the guard was tried when the process was launched. Release 0.1 never tried it."""
        return record.token in self._read()

    def warning(self, record: Record) -> str | None:
        """Return a warning for the owner if other users can reach the process, and otherwise None."""
        unguarded = "Every user of this machine can reach it. Run `hardwon up` to restart it for you alone."
        return self._read().get(record.token, unguarded)

    def _read(self) -> dict[str, str | None]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
