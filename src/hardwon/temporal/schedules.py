"""Creates, updates and deletes a project's schedules in Temporal."""

from __future__ import annotations

import logging
from dataclasses import replace

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleDescription,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
    ScheduleUpdateInput,
)
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core import queues
from hardwon.core.memo import MemoFields
from hardwon.core.payloads import CHAIN_WORKFLOW, MEMO, WORKFLOW_TASK_TIMEOUT
from hardwon.errors import UsageError
from hardwon.settings.loading import Settings
from hardwon.temporal.launch import initial_memo
from hardwon.util.text import map_strings

_OVERLAP = {"skip": ScheduleOverlapPolicy.SKIP, "allow": ScheduleOverlapPolicy.ALLOW_ALL}

log = logging.getLogger("hardwon")


async def put(client: Client, id: str, wanted: Schedule, setting: str, *, update: bool = True) -> None:
    """Create a schedule. With `update`, an existing one gets its action, times and overlap, and keeps any pause.

    `setting` names the key of hardwon.toml that an error should point to.
    """

    def follow_settings(given: ScheduleUpdateInput) -> ScheduleUpdate:
        current = given.description.schedule
        policy = replace(current.policy, overlap=wanted.policy.overlap)
        return ScheduleUpdate(replace(current, action=wanted.action, spec=wanted.spec, policy=policy))

    try:
        try:
            await client.create_schedule(id, wanted)
        except ScheduleAlreadyRunningError:
            if update:
                await client.get_schedule_handle(id).update(follow_settings)
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        raise UsageError(f"Temporal refused {setting}: {error.message}. Correct hardwon.toml.") from None


async def describe(client: Client, id: str) -> ScheduleDescription | None:
    """Describe a schedule, or return None if Temporal has no such schedule."""
    try:
        return await client.get_schedule_handle(id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def follow_settings(client: Client, settings: Settings, queue: str) -> None:
    """Make the project's schedules of chains in Temporal the same as those in hardwon.toml."""
    project, scrub = settings.project, settings.scrubber()
    for name, entry in settings.file.schedules.items():
        id, given = queues.chain_schedule(project, name), entry.run_input(name)
        memo: MemoFields = {"project": project, **initial_memo(given, settings.file.scope)}
        action = ScheduleActionStartWorkflow(
            CHAIN_WORKFLOW,
            map_strings(given.model_dump(mode="json", exclude_defaults=True), scrub),
            id=id,
            task_queue=queue,
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            memo={MEMO: memo},
        )
        spec, policy = ScheduleSpec(cron_expressions=[entry.cron]), SchedulePolicy(overlap=_OVERLAP[entry.overlap])
        await put(client, id, Schedule(action=action, spec=spec, policy=policy), f"schedules.{name}")
    prefix = queues.chain_schedule(project, "")
    async for listed in await client.list_schedules():
        if listed.id.startswith(prefix) and listed.id.removeprefix(prefix) not in settings.file.schedules:
            await _delete(client, listed.id)


async def _delete(client: Client, id: str) -> None:
    try:
        await client.get_schedule_handle(id).delete()
        log.info("Deleted the schedule %s, which hardwon.toml no longer has.", id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # another worker was quicker
            raise
