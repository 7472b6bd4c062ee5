"""Alerts: telling the project's webhook that a run waits or has failed.

An alert's workflow is started just before the journal entry that it reports is written. So no crash can leave an entry
without its alert, and an alert whose entry never comes is dropped. Each attempt reads the journal anew.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from hardwon.core import evals, ids, payloads, queues
from hardwon.core.failures import FailureKind
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Ask, Decision, Record, RunEnd, RunStart
from hardwon.errors import UsageError
from hardwon.journal.journal import RunJournal
from hardwon.journal.waits import Wait
from hardwon.settings.schema import NotifySettings
from hardwon.sinks.webhook import NotDelivered, Webhook, signing_key
from hardwon.util.text import iso, map_strings

_TRY_FOR = timedelta(days=3)
_LONGEST_RETRY_AFTER = 3600
_TEXT = 2000
"""The most characters of each text in an alert."""

log = logging.getLogger("hardwon")


class Alerts:
    """Starts and sends a project's alerts. A process that lacks the secret only starts them, for a worker to send."""

    def __init__(self, client: Client, store: str, settings: NotifySettings, secret: str | None) -> None:
        self._client = client
        self._store = store
        self._settings = settings
        self._webhook = Webhook(settings.url, signing_key(secret, settings.secret_env)) if secret else None
        self.queue = queues.housekeeping(store, "alerts")
        self.can_send = self._webhook is not None

    def require_secret(self) -> None:
        if not self.can_send:
            raise UsageError(f"{self._settings.secret_env} is not set, so alerts cannot be signed. Set it.")

    async def before_write(self, run: RunJournal, position: Position, entry: Record) -> None:
        """Start the alert for an entry that is about to be written, if the entry calls for one."""
        waits = isinstance(entry, Ask) and not entry.reused_from
        if waits or (isinstance(entry, RunEnd) and entry.status == "failed"):
            start = await run.start()
            if not evals.is_trial(start.metadata):
                await self._start("waiting" if waits else "failed", run, position)

    async def report_refusal(self, run: RunJournal) -> None:
        """Start the alert for a run whose input a worker has refused, and which therefore has no entries."""
        await self._start("failed", run, RUN_START)

    async def send(self, run: RunJournal, position: Position) -> None:
        """Make one attempt to send the alert about a position, unless there is no longer anything to report."""
        assert self._webhook
        if (message := await self._message(run, position)) is None:
            return
        try:
            await self._webhook.post(f"msg_{ids.digest(run.execution, str(position))}", message)
        except NotDelivered as error:
            log.warning("%s %s", error, "The alert is dropped." if error.final else "The alert will be sent again.")
            delay = timedelta(seconds=min(error.retry_after, _LONGEST_RETRY_AFTER)) if error.retry_after else None
            kind = type(error).__name__
            raise ApplicationError(str(error), type=kind, non_retryable=error.final, next_retry_delay=delay) from None

    async def _start(self, event: str, run: RunJournal, position: Position) -> None:
        if event in self._settings.events:
            with suppress(WorkflowAlreadyStartedError):
                await self._client.start_workflow(
                    payloads.ALERT_WORKFLOW,
                    payloads.PositionRef(payloads.RunRef(run.execution, self._store), position),
                    id=f"{run.execution}-alert-{position}",
                    task_queue=self.queue,
                    execution_timeout=_TRY_FOR,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )

    async def _message(self, run: RunJournal, position: Position) -> dict[str, Any] | None:
        """Return an alert's body, or None if its run was erased, did not fail after all, or no longer waits."""
        link = f"{self._settings.dashboard_url.rstrip('/')}/runs/{run.execution}"
        data: dict[str, Any] = {"id": run.execution, "project": run.journal.project, "chain": None, "url": link}
        if position == RUN_START:
            refused = activity.info().scheduled_time.timestamp()
            return _envelope("failed", refused, data | {"error": {"type": FailureKind.BAD_INPUT}})
        if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
            return None
        data["chain"], with_text = start.chain.name, self._settings.include_text
        if with_text:
            about = start.model_dump(include={"workflow_id", "scope", "metadata"})
            data |= map_strings(about, lambda text: text[:_TEXT])
            data["request"] = start.request.head[:_TEXT]
        end = await run.get(RUN_END, RunEnd)
        if end and end.failure and position == RUN_END:
            error = {"type": end.failure.type} | ({"message": end.failure.message[:_TEXT]} if with_text else {})
            return _envelope("failed", end.time, data | {"error": error})
        if end:
            return None
        if position == RUN_END or (ask := await run.get(position, Ask)) is None:
            raise ApplicationError("The entry that the alert reports has not been written yet.")
        if ask.until < time.time() or await run.get(position.parent.decision, Decision):
            return None
        # A function may name its steps, its events and its chains after the run's text.
        hides_step = not with_text and Kind.FUNCTION_CALL in position.frame.kinds
        wait = {
            "call": position.parent,
            "kind": ask.wants,
            "step": None if hides_step else ask.step,
            "tool": ask.tool,
        }
        wait |= {"expires": Wait.of(position.parent, ask, {}, None).expires}
        if with_text:
            wait |= {"arguments": ask.arguments.head[:_TEXT], "warning": ask.warning}
            wait |= {"question": ask.question.head[:_TEXT] if ask.question else None, "event": ask.event}
        return _envelope("waiting", ask.time, data | {"wait": wait})


def _envelope(event: str, happened: float, data: dict[str, Any]) -> dict[str, Any]:
    return {"type": f"run.{event}", "timestamp": iso(happened), "data": data}
