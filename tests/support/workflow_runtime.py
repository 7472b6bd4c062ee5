"""A stand-in for Temporal's workflow runtime, so that the scheduler runs on a plain event loop with no server."""

import asyncio
import logging
from types import SimpleNamespace

from temporalio import workflow
from temporalio.converter import DataConverter


def through_temporal(value):
    """Return a payload as Temporal would deliver it."""
    converter = DataConverter.default.payload_converter
    return converter.from_payload(converter.to_payload(value), type(value))


class WorkflowRuntime:
    """Runs each activity as `perform(name, argument)`. The clock moves only when the test sets `now`.

    Conditions are checked on every pass of the event loop, or every `poll` seconds if activities do real I/O.
    """

    def __init__(self, monkeypatch, perform, poll=0):
        self.now, self.history_length, self.memo = 1000.0, 0, {}
        self._perform, self._poll = perform, poll
        replacements = {
            "time": lambda: self.now,
            "info": lambda: SimpleNamespace(
                get_current_history_length=lambda: self.history_length, is_continue_as_new_suggested=lambda: False
            ),
            "patched": lambda name: True,
            "memo_value": self.memo.get,
            "upsert_memo": self.memo.update,
            "logger": logging.getLogger("workflow"),
            "start_activity": self._start_activity,
            "wait_condition": self._wait_condition,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(workflow, name, replacement)

    def _start_activity(self, name, argument, **options):
        self.history_length += 1
        return asyncio.create_task(self._perform(name, through_temporal(argument)))

    async def _wait_condition(self, condition, timeout=None):
        began = self.now
        while not condition():
            if timeout is not None and self.now >= began + timeout:
                raise TimeoutError
            await asyncio.sleep(self._poll)
