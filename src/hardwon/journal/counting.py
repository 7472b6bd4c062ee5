"""How a run's turns are numbered and its tokens are counted.

The journal numbers an agent's turns from 0 through all the messages of its thread. People see only the turns that
answer the run's own message, numbered from 1.
"""

from __future__ import annotations

from hardwon.core.position import Position
from hardwon.core.records import ModelCall, StepBegin, ToolCall, Usage


def turn_number(call: Position, begin: StepBegin) -> int | None:
    """Return the number that people see for a call's turn, or None if the turn answered an earlier message."""
    return call.turn - begin.asked_at + 1 if is_own_turn(call, begin) else None


def turn_index(number: int, begin: StepBegin) -> int:
    """Return the journal's index for the turn that people know by this number."""
    return begin.asked_at + number - 1


def is_own_turn(call: Position, begin: StepBegin) -> bool:
    """Return whether a call's turn works on the step's current task, as opposed to an earlier message."""
    return call.turn >= begin.asked_at


def billed_usage(call: ModelCall | ToolCall) -> Usage:
    """Return what this run paid for a call. Tool calls, and model calls reused from another run, cost nothing."""
    return call.usage if isinstance(call, ModelCall) and not call.reused_from else Usage()
