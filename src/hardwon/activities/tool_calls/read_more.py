"""The built-in tool `read_more`, with which a model reads the rest of a text that was cut short."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hardwon import limits
from hardwon.agent.conversation import CALLS_REF, TASK_REF
from hardwon.core.position import Kind, Position
from hardwon.core.records import Page, StepBegin, ToolCall
from hardwon.journal.conversations import read_turns
from hardwon.journal.journal import RunJournal
from hardwon.tools.definition import BadArguments
from hardwon.util.text import shorten


async def read_page(run: RunJournal, frame: Position, turn: int, arguments: Mapping[str, Any]) -> tuple[str, Page]:
    """Return one page of the text that the argument `ref` names, from the argument `offset` on."""
    ref, offset = str(arguments.get("ref")), str(arguments.get("offset", 0))
    text = await _text(run, frame, turn, ref)
    if not re.fullmatch(r"\d{1,12}", offset) or int(offset) >= len(text):
        raise BadArguments(f"The offset must be a whole number below {len(text)}, the length of that text.")
    return text[int(offset) : int(offset) + limits.HEAD], Page(ref=ref, offset=int(offset), total=len(text))


async def _text(run: RunJournal, frame: Position, turn: int, ref: str) -> str:
    """Return the text that a ref names: a task, the list of the step's earlier calls, or one call's result."""
    begin = await run.need(frame.begin, StepBegin)
    if ref == TASK_REF:
        return await run.text(begin.task)
    if ref == CALLS_REF:
        exchanges = await read_turns(run, frame, 0, turn)
        return "\n".join(
            f"ref {Position.call_ref(exchange.turn, index)}: {call.name} {shorten(call.arguments.head, 200)} "
            f"gave {shorten(call.output.head, 200)}"
            for exchange in exchanges
            for index, call in enumerate(exchange.results)
        )
    named = frame.below(ref)
    if named and named.kind is Kind.TOOL_CALL and named.frame == frame:
        if call := await run.get(named, ToolCall):
            return await run.text(call.output)
        for earlier in await read_turns(run, frame, named.turn, min(named.turn + 1, begin.asked_at)):
            if named.number < len(earlier.results):
                return await run.journal.run(earlier.execution).text(earlier.results[named.number].output)
    if task := re.fullmatch(rf"{TASK_REF}(\d{{1,9}})", ref):
        for earlier in await read_turns(run, frame, int(task[1]), min(int(task[1]) + 1, begin.asked_at)):
            if earlier.asked:
                return await run.journal.run(earlier.execution).text(earlier.asked)
    raise BadArguments(f"There is no text with the ref {shorten(ref, 40)!r}.")
