"""Telling a call that may be a poll from one that an agent would repeat in vain."""

from __future__ import annotations

from hardwon.agent.conversation import PAGER
from hardwon.core.records import ToolCall
from hardwon.errors import TransientToolError
from hardwon.tools import builtin
from hardwon.tools.definition import AnyTool


def may_change(call: ToolCall, tool: AnyTool | None) -> bool:
    """Tell whether the same call may give another result later. No result's text can show that, so none is read."""
    if call.name == PAGER.name or (tool and getattr(tool.function, "__module__", None) == builtin.__name__):
        return False
    return call.failure is None or call.failure.type == TransientToolError.__name__
