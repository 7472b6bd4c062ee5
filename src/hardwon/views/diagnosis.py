"""Finding in a run what usually goes wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from hardwon.core.failures import UNUSABLE_REPLIES, FailureKind
from hardwon.core.position import Position
from hardwon.core.records import ModelCall, ToolCall
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.util.text import shorten

_LOOP = 3
_NEARLY = 0.8


@dataclass(frozen=True)
class Finding:
    kind: str
    """loop, malformed, invented-tool, clipped, compaction or turns."""
    step: str
    position: Position
    """The call at which to look first."""
    message: str


def diagnose(tree: RunTree) -> list[Finding]:
    """Return each kind of trouble once for each step that has it."""
    return [
        Finding(kind, step.begin.label, position, message)
        for step in tree.steps
        for kind, position, message in sorted(_troubles(step), key=lambda found: found[1].order)
    ]


def _troubles(step: StepTree) -> Iterator[tuple[str, Position, str]]:
    begin = step.begin
    own = {at: call for at, call in step.calls.items() if at.turn >= begin.asked_at}
    replies = {at: call for at, call in own.items() if isinstance(call, ModelCall)}
    tools = {at: call for at, call in own.items() if isinstance(call, ToolCall)}

    same = {
        at: (call.name, call.arguments, call.failure.message if call.failure else call.output)
        for at, call in tools.items()
    }
    for repeated, times in Counter(same.values()).most_common(1):
        if times >= _LOOP:
            second = [at for at, made in same.items() if made == repeated][1]
            yield "loop", second, f"{shorten(repeated[0], 64)} was called {times} times with the same input and result."
    if bad := [(at, defect) for at, call in replies.items() if (defect := _defect(call))]:
        yield (
            "malformed",
            bad[0][0],
            f"{_of(len(bad), len(replies))} could not be used. {shorten(bad[0][1], 160)}",
        )
    if invented := [at for at, call in tools.items() if call.failure and call.failure.type == FailureKind.UNKNOWN_TOOL]:
        names = shorten(", ".join(dict.fromkeys(tools[at].name for at in invented)), 120)
        yield "invented-tool", invented[0], f"The model called what it does not have: {names}."
    for at, call in tools.items():
        reader = replies.get(step.frame.model_call(at.turn + 1))
        if reader and call.output.size > reader.view.clip and not call.page:
            yield "clipped", at, f"The model saw {reader.view.clip:,} of this result's {call.output.size:,} characters."
            break
    else:
        if cut := next((at for at, call in replies.items() if call.view.task_clip is not None), None):
            yield "clipped", cut, f"The model saw only the start of its task, which has {begin.task.size:,} characters."
    if first := next((at for at, call in replies.items() if call.view.first_turn), None):
        dropped = max(call.view.first_turn for call in replies.values())
        yield "compaction", first, f"From here on, early turns were dropped to fit the window: {dropped:,} in the end."
    # A retry, and each round of a review, has the limit anew.
    went_on = any(not call.reused_from for call in replies.values())
    counted = max(
        [
            begin.first_turn if went_on else begin.asked_at,
            *(at.turn + 1 for at in list(replies)[:-1] if replies[at].answer),
        ]
    )
    used = sum(at.turn >= counted for at in replies)
    if used > 1 and used >= _NEARLY * begin.step.max_turns:
        yield "turns", list(replies)[-1], f"The step used {used:,} of its {begin.step.max_turns:,} turns."


def _defect(reply: ModelCall) -> str | None:
    if reply.failure and reply.failure.type in UNUSABLE_REPLIES:
        return reply.failure.message
    return next((call.problem for call in reply.calls if call.problem), None)


def _of(some: int, all: int) -> str:
    return f"{some:,} of {all:,} replies" if all > 1 else "The reply"
