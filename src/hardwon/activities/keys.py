"""Idempotency keys. A call keeps its key in a retry, and in a fork that makes the same call in the same step."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from hardwon.core import ids
from hardwon.core.records import RunStart, ToolCall
from hardwon.journal.journal import RunJournal
from hardwon.journal.reading import RunTree


def of_call(start: RunStart, author: str | None, position: str, tool: str, arguments: Any) -> str:
    """`author` is the run that asked for the call, if that was another."""
    return start.keys.get(_sameness(position, tool, arguments)) or ids.digest(author or start.execution, position)


async def used_in(run: RunJournal, tree: RunTree, tools: Collection[str]) -> dict[str, str]:
    """Return the keys that a run gave to some tools, for the start of its fork."""
    keys = dict(tree.start.keys)
    for step in tree.steps:
        for position, call in step.calls.items():
            if isinstance(call, ToolCall) and call.name in tools:
                asker = step.calls.get(position.rpartition(".")[0], step.begin)
                made = (position, call.name, await run.value(call.arguments))
                keys.setdefault(_sameness(*made), of_call(tree.start, asker.reused_from, *made))
    return keys


def _sameness(position: str, tool: str, arguments: Any) -> str:
    return ids.digest(ids.owner(position), tool, json.dumps(arguments, sort_keys=True))
