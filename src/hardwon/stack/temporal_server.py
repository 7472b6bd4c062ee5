"""Runs Temporal's development server, with its data in a SQLite file."""

from __future__ import annotations

import json
import time

from hardwon.stack import programs
from hardwon.stack.ports import LOOPBACK
from hardwon.stack.process import Record, clean_environment, run_command
from hardwon.stack.server import Server

NAMESPACE = "default"
_RETENTION = f"{30 * 24}h"
_NAMESPACE_REFRESH_SECONDS = 0.5
_UNLIMITED = 100_000
_SETTINGS: dict[str, object] = {
    "frontend.enableServerVersionCheck": False,
    "system.namespaceCacheRefreshInterval": f"{_NAMESPACE_REFRESH_SECONDS}s",
    # These two take an agent's turn from about 200 ms to about 40 ms.
    "system.enableActivityEagerExecution": True,
    "history.transferProcessorMaxPollRPS": 10_000,
    # The default limits protect a shared cluster. Here they would refuse heartbeats of a thousand runs.
    "history.timerProcessorMaxPollRPS": 10_000,
    "history.visibilityProcessorMaxPollRPS": 10_000,
    "frontend.rps": _UNLIMITED,
    "frontend.namespaceRPS": _UNLIMITED,
    "frontend.namespaceRPS.visibility": _UNLIMITED,
    "frontend.namespaceCount": _UNLIMITED,  # long polls: each client that waits for a result holds one
    "frontend.persistenceMaxQPS": _UNLIMITED,
    "history.rps": _UNLIMITED,
    "history.persistenceMaxQPS": _UNLIMITED,
    "matching.rps": _UNLIMITED,
    "matching.persistenceMaxQPS": _UNLIMITED,
    # Deleting a workflow waits for these, and `hardwon forget` should not take minutes to have its effect.
    "history.transferProcessorUpdateAckInterval": "2s",
    "history.visibilityProcessorUpdateAckInterval": "2s",
    # With several partitions, a task can wait where nobody polls and be forwarded at a limited rate.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}
# The user's Temporal profiles are ignored, because they name other servers and hold the keys to those.
_NO_PROFILES = ("--disable-config-file", "--disable-config-env", "--env-file", "no-such-file.yaml")
_NO_NEWS = "--ui-disable-news-fetch"


class TemporalServer(Server):
    title = "Temporal"
    usual_ports = (7233, 8233)  # clients, web UI
    stop_seconds = 5

    def install(self) -> None:
        self._cli = str(programs.temporal(self.cache))

    def prepare(self, ports: list[int]) -> tuple[list[str], dict[str, str]]:
        env = clean_environment(TEMPORAL_VERSION_CHECK_DISABLED="1", GOGC="300")  # GOGC trades memory for CPU
        command = [self._cli, "server", "start-dev", *_NO_PROFILES]
        if _NO_NEWS in run_command([*command, "--help"], env, self.folder)[1]:  # versions without it fetch no news
            command.append(_NO_NEWS)
        command += ["--ip", LOOPBACK, "--port", str(ports[0]), "--ui-port", str(ports[1])]
        # The database's path is relative, because Temporal puts it in a URL without escaping it.
        command += ["--db-filename", f"{self.data.name}/temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
        for key, value in _SETTINGS.items():
            command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
        return command, env

    def answers(self, record: Record) -> bool:
        """Return whether Temporal is ready. On its first start, also set how long it keeps closed workflows."""
        # "Not found" for a workflow that does not exist proves that the service which stores workflows is up.
        found, output = self._call(record, "workflow", "describe", "--workflow-id", "hardwon-readiness")
        if not found and "workflow not found" not in output.lower():
            return False
        if self.is_new:
            if not self._call(record, "operator", "namespace", "update", "--retention", _RETENTION)[0]:
                return False
            time.sleep(_NAMESPACE_REFRESH_SECONDS)  # a run that closed sooner would be kept for one day
        return True

    def _call(self, record: Record, *arguments: str) -> tuple[bool, str]:
        target = ("--address", f"{LOOPBACK}:{record.ports[0]}", "--namespace", NAMESPACE)
        command = [self._cli, *arguments, *target, "--command-timeout", "5s", *_NO_PROFILES]
        return run_command(command, clean_environment(), self.folder)
