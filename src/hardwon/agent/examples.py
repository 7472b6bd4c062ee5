"""Shows verified examples to a model, as turns that come after the system prompt and before the task."""

from __future__ import annotations

import json
from collections.abc import Sequence

from hardwon.core.chain import Protocol
from hardwon.core.messages import Message, TextPart, ToolCallPart, ToolResultPart, size
from hardwon.core.records import Example

_ONE = "The first request is an example: an earlier request with its verified answer. Your task comes after it."
_SEVERAL = "The first {} requests are examples: earlier ones with their verified answers. Your task comes after them."
_OTHER_VALUES = " Values in examples do not apply to your task."
_CALLS_LEFT_OUT = " Some are shown without their tool calls."


def messages(examples: Sequence[Example], protocol: Protocol, has_tools: bool) -> list[Message]:
    """Return the turns of some examples.

    The first turn says how many examples there are. Nothing marks where they end, because a model gains less from
    examples when its task is presented differently.
    """
    turns = [message for number, example in enumerate(examples) for message in _turns(example, number, protocol)]
    if turns:
        opening = _ONE if len(examples) == 1 else _SEVERAL.format(len(examples))
        if has_tools:
            opening += _OTHER_VALUES + (_CALLS_LEFT_OUT if any(each.calls is None for each in examples) else "")
        turns[0] = turns[0].preceded_by(opening)
    return turns


def fitting(examples: Sequence[Example], protocol: Protocol, room: int) -> list[int]:
    """Return the indexes of the examples that fit in `room` bytes. The last examples are the best, and go in first."""
    kept: list[int] = []
    for index in reversed(range(len(examples))):
        if size(messages([examples[other] for other in (index, *kept)], protocol, True)) <= room:
            kept.insert(0, index)
    return kept


def _turns(example: Example, number: int, protocol: Protocol) -> list[Message]:
    turns = [Message.of("user", example.shown)]
    for index, call in enumerate(example.calls or ()):
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        if protocol == "text":
            action = f"{call.thought}\nAction: {call.tool}\nAction Input: {arguments}".strip()
            turns += [Message.of("assistant", action), Message.of("user", f"Observation: {call.result}")]
            continue
        call_id = f"hw_example_{number}_{index}"
        said = [TextPart(text=call.thought)] if call.thought else []
        turns += [
            Message(
                role="assistant", parts=(*said, ToolCallPart(call_id=call_id, name=call.tool, arguments=arguments))
            ),
            Message(role="tool", parts=(ToolResultPart(call_id=call_id, name=call.tool, text=call.result),)),
        ]
    return [*turns, Message.of("assistant", ("FINAL ANSWER: " if protocol == "text" else "") + example.answer)]
