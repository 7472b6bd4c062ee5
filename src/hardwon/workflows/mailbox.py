"""Mailbox: the signals with values that a workflow has received and the journal does not have yet."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError

from hardwon.core import payloads
from hardwon.workflows import activity_options


class Mailbox:
    """Hands signals to the activity `deliver`, one at a time and in order.

    It is not part of the run's state, so the workflow drains it before it continues as new or ends.
    """

    def __init__(self) -> None:
        self._signals: deque[payloads.Signal] = deque()
        self._received = 0
        self._run: payloads.RunRef | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._signals

    def open(self, run: payloads.RunRef) -> None:
        """Begin to deliver, now that the run has a journal."""
        self._run = run
        self._start()

    def put(self, name: str, fields: dict[str, Any]) -> None:
        self._received += 1
        id = f"{workflow.info().run_id}/{self._received}"
        self._signals.append(payloads.Signal(name, fields, id, workflow.time()))
        self._start()

    async def drain(self) -> None:
        """Wait until the journal has every signal so far."""
        while self._signals:
            await activity_options.wait(lambda: self.is_empty)

    def _start(self) -> None:
        if self._run and self._signals and self._task is None:
            self._task = asyncio.create_task(self._deliver_all(self._run))

    async def _deliver_all(self, run: payloads.RunRef) -> None:
        while self._signals:
            signal = self._signals[0]
            try:
                await activity_options.start(
                    payloads.DELIVER, payloads.Deliver(run, signal), type(None), summary=signal.name
                )
            except ActivityError as error:
                workflow.logger.warning("A signal `%s` could not be recorded: %s", signal.name, error.cause)
            self._signals.popleft()
        self._task = None
