"""Seeing a batch through on a contestant, or finding out where it stopped."""

import asyncio
import time

from peers.contestants import Failed

STALL = 20
"""Seconds without a model request, after which runs count as stalled."""


async def complete(contestant, batch, *, resume=False, stall=STALL):
    """Return each run's requests, once every run has followed its script to the answer."""
    prompts = batch.prompts()
    runs = [asyncio.create_task(contestant.run(name, None if resume else prompt)) for name, prompt in prompts.items()]
    try:
        await _watch(contestant.model, batch, runs, stall)
    except (Failed, TimeoutError) as error:
        turn = max((run[-1].turn for run in await contestant.model.requests(batch)), default=0)
        for run in runs:
            run.cancel()
        await asyncio.gather(*runs, return_exceptions=True)
        reason = await contestant.abandon(list(prompts)) or str(error)
        raise Failed(f"{'died' if isinstance(error, Failed) else 'stalled'} at turn {turn}", reason) from None
    await contestant.settle()
    requests = await contestant.model.requests(batch)
    if len(requests) != batch.runs or any(run.result() != "done" for run in runs):
        raise Failed("gave a wrong answer")
    for run in requests:
        if {request.turn for request in run} != set(range(1, batch.turns + 2)):
            raise Failed("left the script")
        if run[-1].bytes - run[0].bytes < batch.turns * batch.size:
            raise Failed("dropped results")
    return requests


async def _watch(model, batch, runs, stall):
    began = time.monotonic()
    while runs:
        done, runs = await asyncio.wait(runs, timeout=2, return_when=asyncio.FIRST_EXCEPTION)
        for run in done:
            run.result()
        if runs and time.monotonic() - began > stall:
            began = max([began, *(run[-1].time for run in await model.requests(batch))])
            if time.monotonic() - began > stall:
                raise TimeoutError(f"no model request for {stall} s")
