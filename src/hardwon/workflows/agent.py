"""The agent loop: think, act, observe, until there is an answer or a reason to give up."""

from __future__ import annotations

import asyncio

from temporalio import workflow

from hardwon.core import ids, state
from hardwon.core.state import Fault, Frame
from hardwon.workflows import calling
from hardwon.workflows.walk import Walk

MOST_REPEATS = 5


async def run_frame(walk: Walk, frame: Frame) -> bool | None:
    """Return whether the step completed, or None if it stopped at a turn because the walk did."""
    if frame.turn_limit is None:
        begun = await calling.start(state.BEGIN_STEP, state.AtFrame(walk.state.run, frame), state.Begun)
        frame.name, frame.turn, frame.turn_limit = begun.name, begun.turn, begun.turn_limit
        walk.wrote(None if begun.ended or begun.turn else ids.begin(frame.path))
        if begun.ended:
            return not begun.failed
    while True:
        await walk.sit_out(frame)
        if walk.should_stop:
            return None
        turn = await _think(walk, frame)
        if turn.wait:
            continue
        if turn.last:
            return await _end(walk, frame)
        if turn.calls and not walk.cancelled:
            await _act(walk, frame, turn.calls)
        if walk.cancelled:
            return None
        frame.misses = 0 if turn.calls else frame.misses + 1
        if frame.repeats >= MOST_REPEATS:
            message = f"The agent made the same call with the same result {frame.repeats} times in a row."
            return await _end(walk, frame, Fault("AgentStuck", message))
        if frame.turn + 1 >= frame.turn_limit:
            message = f"The agent used all {frame.turn_limit} turns without an answer. Raise max_turns."
            return await _end(walk, frame, Fault("MaxTurnsExceeded", message))
        frame.turn += 1


async def _think(walk: Walk, frame: Frame) -> state.Turn:
    position = ids.model_call(frame.path, frame.turn)
    turn = await walk.call(state.CALL_MODEL, state.AtFrame(walk.state.run, frame), state.Turn, position)
    if turn.wait:
        frame.wait = state.Wait(turn.wait, workflow.time() + turn.delay)
        frame.tries, frame.waited = frame.tries + 1, frame.waited + turn.spent + turn.delay
    else:
        frame.wait, frame.tries, frame.waited = None, 0, 0
        walk.state.input_tokens += turn.input_tokens
        walk.state.output_tokens += turn.output_tokens
        walk.wrote(position)
    walk.publish()
    return turn


async def _act(walk: Walk, frame: Frame, calls: int) -> None:
    async def call(index: int) -> str:
        position = ids.tool_call(frame.path, frame.turn, index)
        request = state.CallTool(walk.state.run, frame.path, frame.step, frame.turn, index)
        digest = "" if walk.cancelled else await walk.call(state.CALL_TOOL, request, str, position)
        walk.wrote(position)
        return digest

    # Every call is waited for, so that none is under way when the step ends.
    results = await asyncio.gather(*map(call, range(calls)), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    digest = ids.digest(*results)
    frame.digest, frame.repeats = digest, frame.repeats + 1 if digest == frame.digest else 1


async def _end(walk: Walk, frame: Frame, fault: Fault | None = None) -> bool:
    completed = await calling.start(state.END_STEP, state.EndStep(walk.state.run, frame, fault), bool)
    walk.wrote(ids.end(frame.path))
    return completed
