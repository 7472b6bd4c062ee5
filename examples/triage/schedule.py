"""Have Temporal start the nightly chain at 02:00 UTC. Run this once, with `hardwon worker` serving this folder."""

import asyncio

from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec

import hardwon


async def main() -> None:
    async with await hardwon.connect() as client:
        name = f"{client.project}-nightly"
        start = ScheduleActionStartWorkflow(
            "ChainWorkflow",
            {"request": "Triage the open tickets.", "chain": "nightly"},
            id=name,
            task_queue=client.project,
        )
        await client.temporal.create_schedule(name, Schedule(start, ScheduleSpec(cron_expressions=["0 2 * * *"])))
        print(f"To run it now: temporal schedule trigger --schedule-id {name}")


asyncio.run(main())
