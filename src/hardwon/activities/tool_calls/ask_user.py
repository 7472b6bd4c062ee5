"""The built-in tool `ask_user`, whose result is a person's answer to the model's question."""

from __future__ import annotations

import time

from hardwon.activities import waits
from hardwon.activities.tool_calls import approval
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.core.payloads import NeedsAnswer
from hardwon.core.records import Ask, ToolCall
from hardwon.tools.definition import BadArguments


async def ask_user(call: PendingCall, question: str) -> ToolCall | NeedsAnswer:
    """Record the question if it is new. Once the wait is over, record the answer, or why there is none."""
    if not question.strip():
        raise BadArguments("The question is empty.")
    until, text = waits.deadline(call.start, call.begin), await call.run.keep(question)
    asked = Ask(time=time.time(), wants="question", until=until, step=call.begin.label, question=text)
    request = await waits.ask(call.run, call.position, asked)
    call.began = request.ask.time
    if request.decision and request.decision.failure:
        advice = "There is no answer. Do not ask again. Go on without one, and say what you could not find out."
        return await call.record_failure(request.decision.failure, advice)
    return await approval.unless_granted(call, request) or request.needed
