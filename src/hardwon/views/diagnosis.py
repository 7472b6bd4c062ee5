"""Finds common problems in a run, such as loops, unusable replies and clipped results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hardwon.core.failures import UNUSABLE_REPLIES, FailureKind
from hardwon.core.position import Position
from hardwon.core.records import ModelCall, StepBegin, ToolCall
from hardwon.journal.counting import is_own_turn
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.util.text import shorten

_LOOP_REPEATS = 3
_SHARE_OF_TURNS = 0.8

FindingKind = Literal["loop", "malformed", "invented-tool", "clipped", "compaction", "turns"]
_Problem = tuple[FindingKind, Position, str]
_Replies = dict[Position, ModelCall]
_ToolCalls = dict[Position, ToolCall]


@dataclass(frozen=True)
class Finding:
    """One problem in one step."""

    kind: FindingKind
    step: str
    position: Position
    """The call to look at first."""
    message: str


def diagnose(tree: RunTree) -> list[Finding]:
    """Return a run's problems. Each kind of problem is reported at most once for each step."""
    return [
        Finding(kind, step.begin.label, position, message)
        for step in tree.steps
        for kind, position, message in sorted(_problems(step), key=lambda problem: problem[1].order)
    ]


def _problems(step: StepTree) -> Iterator[_Problem]:
    own = {at: call for at, call in step.calls.items() if is_own_turn(at, step.begin)}
    replies = {at: call for at, call in own.items() if isinstance(call, ModelCall)}
    tools = {at: call for at, call in own.items() if isinstance(call, ToolCall)}
    yield from _loop(tools)
    yield from _malformed(replies)
    yield from _invented_tools(tools)
    yield from _clipped(step.begin, replies, tools)
    yield from _compaction(replies)
    yield from _near_turn_limit(step.begin, replies)


def _loop(tools: _ToolCalls) -> Iterator[_Problem]:
    signatures = {
        at: (call.name, call.arguments, call.failure.message if call.failure else call.output)
        for at, call in tools.items()
    }
    for repeated, times in Counter(signatures.values()).most_common(1):
        if times >= _LOOP_REPEATS:
            second = [at for at, signature in signatures.items() if signature == repeated][1]
            yield "loop", second, f"{shorten(repeated[0], 64)} was called {times} times with the same input and result."


def _malformed(replies: _Replies) -> Iterator[_Problem]:
    unusable = [(at, defect) for at, reply in replies.items() if (defect := _defect(reply))]
    if unusable:
        first, defect = unusable[0]
        subject = f"{len(unusable):,} of {len(replies):,} replies" if len(replies) > 1 else "The reply"
        yield "malformed", first, f"{subject} could not be used. {shorten(defect, 160)}"


def _defect(reply: ModelCall) -> str | None:
    if reply.failure and reply.failure.type in UNUSABLE_REPLIES:
        return reply.failure.message
    return next((call.problem for call in reply.calls if call.problem), None)


def _invented_tools(tools: _ToolCalls) -> Iterator[_Problem]:
    invented = [at for at, call in tools.items() if call.failure and call.failure.type == FailureKind.UNKNOWN_TOOL]
    if invented:
        names = shorten(", ".join(dict.fromkeys(tools[at].name for at in invented)), 120)
        yield "invented-tool", invented[0], f"The model called what it does not have: {names}."


def _clipped(begin: StepBegin, replies: _Replies, tools: _ToolCalls) -> Iterator[_Problem]:
    for at, call in tools.items():
        reader = replies.get(at.frame.model_call(at.turn + 1))
        if reader and call.output.size > reader.view.clip and not call.page:
            yield "clipped", at, f"The model saw {reader.view.clip:,} of this result's {call.output.size:,} characters."
            return
    for at, reply in replies.items():
        if reply.view.task_clip is not None:
            yield "clipped", at, f"The model saw only the start of its task, which has {begin.task.size:,} characters."
            return


def _compaction(replies: _Replies) -> Iterator[_Problem]:
    if first := next((at for at, reply in replies.items() if reply.view.first_turn), None):
        dropped = max(reply.view.first_turn for reply in replies.values())
        yield "compaction", first, f"From here on, early turns were dropped to fit the window: {dropped:,} in the end."


def _near_turn_limit(begin: StepBegin, replies: _Replies) -> Iterator[_Problem]:
    # The turn limit starts afresh when a run is retried, and each time that a review sends an answer back.
    positions = list(replies)
    restarts = [at.turn + 1 for at in positions[:-1] if replies[at].answer]
    if any(not reply.reused_from for reply in replies.values()):
        restarts.append(begin.first_turn)
    counted_from = max(restarts, default=0)
    used = sum(at.turn >= counted_from for at in positions)
    if used > 1 and used >= _SHARE_OF_TURNS * begin.step.max_turns:
        yield "turns", positions[-1], f"The step used {used:,} of its {begin.step.max_turns:,} turns."
