"""Sends the signal for an approval decision whose sender crashed after writing the decision to the journal."""

from __future__ import annotations

import asyncio
import logging

from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities.runtime import Runtime
from hardwon.core.position import RUN_END, RUN_START, Position
from hardwon.core.records import Decision, RunEnd, RunStart
from hardwon.errors import HardwonError
from hardwon.journal import approvals
from hardwon.journal.journal import RunJournal
from hardwon.temporal import lookup

_EVERY = 2.0

log = logging.getLogger("hardwon")


async def keep_delivering(client: Client, runtime: Runtime) -> None:
    """Look for decisions that were never signalled, and signal them, until cancelled."""
    while True:
        await asyncio.sleep(_EVERY)
        try:
            pending = await approvals.unsignalled(runtime.journal)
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
    if start and not await run.get(RUN_END, RunEnd):
        decision = await run.get(request.decision, Decision)
        if decision is None or start.temporal != runtime.temporal:
            return
        await lookup.signal_decision(client, start.workflow_id, run.execution, request, decision)
    await approvals.signal_sent(run, request)
