"""Refuses a call with side effects whose id or amount comes only from an example or a lesson."""

from __future__ import annotations

import json

from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.core.records import Failure, ToolSpec
from hardwon.isolation import pool
from hardwon.journal.conversations import read_conversation
from hardwon.learning import copy_guard


async def find(call: PendingCall, spec: ToolSpec) -> Failure | None:
    """Return why a model's call must not be made, or None if it may be."""
    begin, run = call.begin, call.run
    if call.is_step or not call.start.lessons or (spec.idempotent and not spec.chain):
        return None
    conversation = await read_conversation(run, call.position.frame, call.position.turn)
    results = [result for exchange in conversation.exchanges for result in exchange.results]
    lessons = [*begin.lessons, *(result.lesson for result in results if result.lesson)]
    if not begin.examples and not lessons:
        return None
    copied = await pool.run_in_thread(lambda: copy_guard.copied_values(call.request.arguments, begin.examples, lessons))
    if not copied:
        return None
    given = [
        json.dumps([spec.description, spec.parameters], ensure_ascii=False),
        *(messages[0]["content"] for messages in begin.opening.values()),
        conversation.task,
        conversation.summary,
        *(exchange.review or "" for exchange in conversation.exchanges),
        *[
            exchange.blobs.get(exchange.asked.blob or "", exchange.asked.head)
            for exchange in conversation.exchanges
            if exchange.asked
        ],
    ]
    answered = []
    for exchange in conversation.exchanges:
        holder = run.journal.run(exchange.execution)  # in a thread, this may be an earlier message's run
        for result in exchange.results:
            output = result.failure.message if result.failure else await holder.text(result.output)
            answered.append((result.arguments.head, output))
    return await pool.run_in_thread(lambda: copy_guard.refusal(spec.name, copied, given, answered))
