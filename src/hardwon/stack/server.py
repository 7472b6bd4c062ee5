"""The life cycle that all local servers share: choose ports, launch, wait for an answer, stop."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from hardwon.errors import StackError
from hardwon.stack import access, ports
from hardwon.stack.cache import Cache
from hardwon.stack.files import locked, quote_log, read_end, remove_tree
from hardwon.stack.process import Record, Slot, wait_until

_START_SECONDS = 180
_PORT_RACES = 5
_PORT_LOST = re.compile(r"address\b.*\balready in use", re.IGNORECASE)


class Server(ABC):
    """One server and its folder. Subclasses say what to run and how to tell that it works."""

    title: str
    usual_ports: tuple[int, ...]
    stop_seconds: float
    has_login = False
    """A server without a login runs under the guard, which shuts out the machine's other users."""
    serves = ""
    """What the server is started to serve, such as a model. A running server with a different value is replaced."""

    def __init__(self, folder: Path, cache: Cache) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.slot = Slot(folder)
        self.cache = cache
        self._access = access.AccessFile(folder)
        # This file exists until a first start succeeds, because neither database can open a half-created store.
        self._unfinished = folder / "data.unfinished"

    @abstractmethod
    def install(self) -> None:
        """Find or download the programs."""

    @abstractmethod
    def prepare(self, ports: list[int]) -> tuple[list[str], dict[str, str]]:
        """Write what the server reads at start-up. Return its command and environment."""

    @abstractmethod
    def answers(self, record: Record) -> bool:
        """Return whether the server is ready for work. This is called only once the server listens on its ports."""

    @property
    def is_new(self) -> bool:
        """Whether the server has yet to complete its first start."""
        return self._unfinished.exists()

    def running(self, record: Record) -> bool:
        return record.ready and self.slot.alive(record)

    def current(self) -> Record | None:
        """Return the record of the running server, or None if none runs or the running one must be replaced."""
        record = self.slot.read()
        return record if record and self._is_wanted(record) and self.running(record) else None

    def warning(self, record: Record) -> str | None:
        """Return a warning for the owner if the server is running and other users can reach it."""
        return self._access.warning(record) if not self.has_login and self.running(record) else None

    def start(self) -> Record:
        """Install and start the server unless it is already running, and wait until it is ready."""
        self.install()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock():
            return self.current() or self._start()

    def stop(self) -> bool:
        """Stop the server, and return whether it was running."""
        if not self.folder.is_dir():
            return False
        with self._lock():
            return self.slot.stop(self.stop_seconds)

    def _is_wanted(self, record: Record) -> bool:
        """Return whether a launched process can be kept, instead of being replaced.

        It must serve what is asked for. Without a login, it must also be from a release that has the guard.
        """
        return record.serves == self.serves and (self.has_login or self._access.covers(record))

    def _lock(self) -> AbstractContextManager[None]:
        waiting = f"Waiting for another command that is starting or stopping {self.title}"
        return locked(self.folder / "lock", lambda: self.cache.report(waiting))

    def _start(self) -> Record:
        """Launch the server and wait until it is ready. If another program takes one of its ports, try again."""
        self.cache.report(f"Starting {self.title}")
        previous = self.slot.read()
        # An interrupted command may have left a server that is still starting.
        if previous and self._is_wanted(previous) and self._wait_until_ready(previous):
            return self._mark_ready(previous)
        self.slot.stop(self.stop_seconds)
        unexplained = 0
        for attempt in range(_PORT_RACES):
            # After two attempts any free ports will do. Otherwise two stacks that each got one of the same two ports
            # would keep colliding.
            preferred = self._preferred_ports(previous) if attempt < 2 else [[] for _ in self.usual_ports]
            record = self._launch(ports.choose(preferred))
            if self._wait_until_ready(record):
                return self._mark_ready(record)
            hung = self.slot.stop(self.stop_seconds)
            raced = self._logged_a_lost_port() or not all(map(ports.is_free, record.ports))
            # Temporal can crash without a message when it loses a port, even an internal one, so one unexplained exit
            # is retried.
            unexplained += not raced
            if unexplained > 1 or (hung and not raced):
                break
        problem = f"it did not answer within {_START_SECONDS} s" if hung else "it exited"
        if raced:
            problem = "other programs took every port that it tried"
        raise StackError(
            f"Could not start {self.title}: {problem}. {quote_log(self.slot.log)}\n"
            "Fix the cause, then run `hardwon up` again."
        )

    def _preferred_ports(self, previous: Record | None) -> list[list[int]]:
        """Return the choices for each of the server's ports: the port that it had last time, and then the usual one."""
        before = previous.ports if previous else []
        return [[*before[index : index + 1], usual] for index, usual in enumerate(self.usual_ports)]

    def _launch(self, chosen: list[int]) -> Record:
        if self.is_new or not self.data.exists():
            self._unfinished.touch()
            remove_tree(self.data)
            self.data.mkdir()
        command, env = self.prepare(chosen)
        problem = None if self.has_login else access.guard_problem()
        guard = () if self.has_login or problem else access.GUARD
        if guard:
            env = env | access.GUARD_ENVIRONMENT
        record, _ = self.slot.launch(command, env, ports=chosen, serves=self.serves, wrapper=guard)
        self._access.write(record, access.open_warning(self.title, problem) if problem else None)
        return record

    def _wait_until_ready(self, record: Record) -> bool:
        """Wait until a launched server is ready, exits or loses a port, and return whether it is ready."""
        ready = False

        def decided() -> bool:
            nonlocal ready
            if not self.slot.alive(record):
                return True
            if not self.slot.listening(record):
                return self._logged_a_lost_port()
            ready = self.answers(record)
            return ready

        wait_until(decided, _START_SECONDS)
        return ready

    def _logged_a_lost_port(self) -> bool:
        return _PORT_LOST.search(read_end(self.slot.log)) is not None

    def _mark_ready(self, record: Record) -> Record:
        self._unfinished.unlink(missing_ok=True)
        record = replace(record, ready=True)
        self.slot.write(record)
        if warning := self.warning(record):
            self.cache.report(warning)
        return record
