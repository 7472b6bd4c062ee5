"""The labels of a run's activities in Temporal's UI. They hold names and positions, and never a run's text."""

from __future__ import annotations

from collections.abc import Mapping

from hardwon.core.payloads import Frame
from hardwon.core.position import Kind, Position
from hardwon.util.text import code_span


def of_position(frames: Mapping[Position, Frame], position: Position) -> str:
    """Describe the work at a position, such as "`research`, turn 3: `search` (s0.t2.c0)"."""
    frame = frames.get(position.frame)
    if frame is None or frame.plan is None:
        return position
    label = code_span(frame.plan.name)
    if frame.loop and position.kind in (Kind.MODEL_CALL, Kind.TOOL_CALL):
        label += f", turn {position.turn + 1}"
        if tool := tool_of(frames, position):
            label += f": {code_span(tool)}"
    return f"{label} ({position})"


def tool_of(frames: Mapping[Position, Frame], position: Position) -> str:
    """Return the name of the tool that is called at a position, or of its tool step. Return "" for other work."""
    frame = frames.get(position.frame)
    if frame is None or frame.plan is None or position.kind is not Kind.TOOL_CALL:
        return ""
    if frame.loop is None:
        return frame.plan.name
    tools = frame.loop.reply.tools if frame.loop.reply else []
    return tools[position.number] if position.number < len(tools) else ""
