"""Sends the signal for an answer or an event whose sender crashed after writing it to the journal."""

from __future__ import annotations

import asyncio
import logging

from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities.runtime import Runtime
from hardwon.core.position import RUN_END, RUN_START, Position
from hardwon.core.records import RunEnd, RunStart
from hardwon.errors import HardwonError
from hardwon.journal import waits
from hardwon.journal.journal import RunJournal
from hardwon.temporal import lookup
from hardwon.temporal.answers import Recipient

_EVERY = 2.0

log = logging.getLogger("hardwon")


async def keep_delivering(client: Client, runtime: Runtime) -> None:
    """Signal what was never signalled, until cancelled. Only senders leave marks, so a waiting run costs nothing."""
    while True:
        await asyncio.sleep(_EVERY)
        try:
            pending = await waits.unsignalled(runtime.journal)
        except HardwonError as error:
            log.debug("Answers will be looked for again: %s", error)
            continue
        for run, request in pending:
            try:
                await _deliver(client, runtime, run, request)
            except (RPCError, HardwonError) as error:
                log.debug("The answer to %s of %s will be signalled again: %s", request, run.execution, error)


async def _deliver(client: Client, runtime: Runtime, run: RunJournal, request: Position) -> None:
    start = await run.get(RUN_START, RunStart, fresh=True)
    if start is None or await run.get(RUN_END, RunEnd):  # a run that has yet to begin reads its inbox by itself
        await waits.signal_sent(run, request)
    elif start.temporal == runtime.temporal or await lookup.newest_run(client, start.workflow_id, run.execution):
        # The second test finds a run that began on another Temporal, and was recovered on this one.
        await Recipient(client, run, start.workflow_id).wake(request)
