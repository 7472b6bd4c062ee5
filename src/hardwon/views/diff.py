"""Comparing two runs: where they first part, and what came of it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from hardwon.core.position import ROOT, Position
from hardwon.core.records import Decision, Failure, ModelCall, RunEnd, StepEnd, Text, ToolCall, Verdict
from hardwon.core.result import milliseconds
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.views import run_details

_BEFORE = 600
_EXCERPT = 4000


@dataclass(frozen=True)
class Outcome:
    """Of a run or a step. What a run reused counts for no tokens."""

    status: str
    output: str
    """The start of the answer, or the error."""
    tokens: int
    cost: float | None
    duration_ms: int | None
    model_calls: int
    tool_calls: int
    reused_calls: int

    @property
    def is_reused(self) -> bool:
        return self.status == "completed" and self.reused_calls > 0 and not self.model_calls + self.tool_calls


@dataclass(frozen=True)
class Place:
    what: str
    step: str | None
    turn: int | None
    position: Position | None
    call: int | None
    """Its number for `hardwon show --call`."""
    text: str
    """A long one is cut to the part around the first difference."""

    @property
    def where(self) -> str:
        return (
            f"the {self.what}" + f" in turn {self.turn}" * bool(self.turn) + f" of step {self.step}" * bool(self.step)
        )


@dataclass(frozen=True)
class Parting:
    """A side is None if that run had got no further."""

    a: Place | None
    b: Place | None


@dataclass(frozen=True)
class StepPair:
    name: str
    a: Outcome | None
    b: Outcome | None
    same_output: bool


@dataclass(frozen=True)
class Comparison:
    ids: tuple[str, str]
    a: Outcome
    b: Outcome
    parting: Parting | None
    steps: list[StepPair]


@dataclass(frozen=True)
class _Moment:
    what: str
    value: Text | str
    step: str | None = None
    position: Position | None = None
    turn: int | None = None

    @property
    def substance(self) -> tuple[object, ...]:
        """Times, tokens and the ids that a provider gives to calls differ between any two runs."""
        return self.what, self.step, self.turn, self.value


async def compare(a: tuple[RunJournal, RunTree], b: tuple[RunJournal, RunTree]) -> Comparison:
    trees = a[1], b[1]
    pairs = zip_longest(*map(_moments, trees))
    first = next((pair for pair in pairs if None in pair or pair[0].substance != pair[1].substance), None)
    parting = None
    if first:
        texts = [await _whole(run, moment) for (run, _), moment in zip((a, b), first, strict=True)]
        shared = next((n for n, (x, y) in enumerate(zip_longest(*texts)) if x != y), 0)
        offset = max(0, shared - _BEFORE) if max(map(len, texts)) > _EXCERPT else 0
        parting = Parting(*(_place(*side, offset) for side in zip(trees, first, texts, strict=True)))
    (whole_a, steps_a), (whole_b, steps_b) = map(_outcomes, trees)
    ends_a, ends_b = (
        {step.begin.step.name: step.end and _ending(step.end) for step in tree.children().get(ROOT, ())}
        for tree in trees
    )
    steps = [
        StepPair(
            name,
            steps_a.get(name),
            steps_b.get(name),
            ends_a.get(name) is not None and ends_a[name] == ends_b.get(name),
        )
        for name in steps_a | steps_b
    ]
    return Comparison((a[0].execution, b[0].execution), whole_a, whole_b, parting, steps)


def _moments(tree: RunTree) -> Iterator[_Moment]:
    """Yield what a run was given and did, causes before their effects."""
    yield _Moment("request", tree.start.request)
    yield _Moment("inputs", tree.start.inputs)
    below = tree.children()
    for step in below.get(ROOT, ()):
        yield from _step_moments(step, below)
    if tree.end:
        yield _Moment("outcome", _ending(tree.end))


def _step_moments(step: StepTree, below: Mapping[Position, list[StepTree]]) -> Iterator[_Moment]:
    begin, shape = step.begin, step.begin.step.shape
    given: dict[str, Text | str] = {{"tool": "arguments", "each": "items"}.get(shape, "prompt"): begin.task}
    if shape == "agent":
        opening = next(iter(begin.opening.values()), [])
        given |= {
            "system prompt": "\n\n".join(message["content"] or "" for message in opening),
            "settings": json.dumps(
                begin.step.model_dump(include={"tools", "temperature", "thinking", "max_tokens"}), indent=1
            ),
            "lessons": begin.advice,
        }
    yield from (_Moment(what, value, begin.label, step.frame) for what, value in given.items())
    for position, part in run_details.in_sequence(step, below):
        if isinstance(part, StepTree):
            yield from _step_moments(part, below)
            continue
        made = position if position in step.calls else step.frame
        turn = run_details.turn_number(position, step.begin) if shape == "agent" else None
        yield from (_Moment(what, value, begin.label, made, turn) for what, value in _facts(part))
    if step.end:
        yield _Moment("output", _ending(step.end), begin.label, step.frame)


def _facts(part: run_details.Part) -> Iterator[tuple[str, Text | str]]:
    match part:
        case ModelCall():
            yield "model", part.model
            yield "reply", _reply(part)
        case ToolCall():
            yield f"result of {part.name}", part.output
        case Verdict():
            yield "check", _error(part.failure) if part.failure else "passed"
        case Decision() if part.failure:  # an approval lets the run go on as if nothing had been asked
            yield "approval", part.said


def _reply(call: ModelCall) -> Text | str:
    if call.content.blob:
        return call.content
    calls = [
        f"{one.name} {one.written or json.dumps(one.arguments, ensure_ascii=False, sort_keys=True)}"
        for one in call.calls
    ]
    return "\n".join(filter(None, [call.content.head, *calls, _error(call.failure) if call.failure else ""]))


def _ending(end: RunEnd | StepEnd) -> Text | str:
    output = end.answer if isinstance(end, RunEnd) else end.output
    return _error(end.failure) if end.failure else output or end.status


def _error(failure: Failure) -> str:
    return f"{failure.type}: {failure.message}"


async def _whole(run: RunJournal, moment: _Moment | None) -> str:
    value = moment.value if moment else ""
    return value if isinstance(value, str) else await run.text(value)


def _place(tree: RunTree, moment: _Moment | None, text: str, offset: int) -> Place | None:
    if moment is None:
        return None
    excerpt = "…" * (offset > 0) + text[offset : offset + _EXCERPT] + "…" * (len(text) > offset + _EXCERPT)
    call = run_details.numbers(tree).get(moment.position or ROOT)
    return Place(moment.what, moment.step, moment.turn, moment.position, call, excerpt)


def _outcomes(tree: RunTree) -> tuple[Outcome, dict[str, Outcome]]:
    """Return the run's outcome, and that of each step of its own chain."""
    usage = tree.usage()
    under: dict[Position, list[ModelCall | ToolCall]] = {ROOT: []}
    for step in tree.steps:
        for frame in (ROOT, step.frame.top_step):
            under.setdefault(frame, []).extend(step.calls.values())

    def outcome(frame: Position, began: float, end: RunEnd | StepEnd | None) -> Outcome:
        made = [call for call in under[frame] if not call.reused_from]
        model_calls = sum(isinstance(call, ModelCall) for call in made)
        ending = _ending(end) if end else ""
        return Outcome(
            status=end.status if end else "running",
            output=(ending if isinstance(ending, str) else ending.head)[:_EXCERPT],
            tokens=usage[frame].total_tokens,
            cost=usage[frame].cost,
            duration_ms=milliseconds(began, end.time) if end else None,
            model_calls=model_calls,
            tool_calls=len(made) - model_calls,
            reused_calls=len(under[frame]) - len(made),
        )

    steps = {s.begin.step.name: outcome(s.frame, s.begin.time, s.end) for s in tree.children().get(ROOT, ())}
    return outcome(ROOT, tree.start.time, tree.end), steps
