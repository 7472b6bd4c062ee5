"""Earlier messages from another system, which a request brings with it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hardwon import limits

History = list[dict[str, str]]
"""Messages, oldest first. Each has a `role`, which is "user" or "assistant", and its text as `content`."""

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant"}
_LEFT_OUT = ("system", "developer", "tool", "function")


def read_history(value: Any) -> History:
    """Return what the user and the assistant said in a list of chat messages. Raises ValueError for anything else."""
    if not isinstance(value, list | tuple):
        raise ValueError('it must be a list such as [{"role": "user", "content": "Hello"}]')
    if len(value) > limits.HISTORY:
        raise ValueError(f"it is over the limit of {limits.HISTORY:,} messages. Give only the newest")
    history = []
    for number, message in enumerate(value, 1):
        role = str(message.get("role") or message.get("type")).lower() if isinstance(message, Mapping) else ""
        if role in _LEFT_OUT:
            continue
        if role not in _ROLES:
            raise ValueError(f"message {number} needs the `role` user or assistant, and its text as `content`")
        if (text := _text(message.get("content", "" if message.get("tool_calls") else 0))) is None:
            raise ValueError(f"message {number} needs text, or a list of text parts, as its `content`")
        if text.strip():
            history.append({"role": _ROLES[role], "content": text})
    if len(json.dumps(history, ensure_ascii=False)) > limits.REQUEST:
        raise ValueError(f"it is over the limit of {limits.REQUEST:,} characters. Give only the newest messages")
    return history


def as_turns(history: Sequence[Mapping[str, str]]) -> list[tuple[str, str]]:
    """Return what the user said and the assistant answered, turn by turn. Messages in a row from one side are joined.

    The first turn may have no question, and the last may have no answer.
    """
    turns: list[tuple[list[str], list[str]]] = []
    for message in history:
        is_user = message["role"] == "user"
        if not turns or (is_user and turns[-1][1]):
            turns.append(([], []))
        turns[-1][0 if is_user else 1].append(message["content"])
    return [("\n\n".join(asked), "\n\n".join(answered)) for asked, answered in turns]


def _text(content: Any) -> str | None:
    """Return a message's text, without its images and tool calls. Return None if it has an unknown form."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return None
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
    return "\n".join(text for text in texts if isinstance(text, str))
