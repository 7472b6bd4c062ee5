"""Compares two runs: finds their first difference, and sets their outcomes side by side."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hardwon.core.messages import FilePart
from hardwon.core.position import ROOT, Position
from hardwon.core.records import Decision, Failure, ModelCall, RunEnd, StepEnd, Text, ToolCall, Verdict
from hardwon.core.result import milliseconds
from hardwon.journal.counting import turn_number
from hardwon.journal.journal import RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.views import run_details
from hardwon.views.status import RunState, RunStatus, read_state

_CONTEXT_BEFORE = 600
_EXCERPT = 4000


@dataclass(frozen=True)
class Totals:
    """The status, output and usage of a run or a step. Reused calls count for no tokens."""

    status: RunStatus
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
class Excerpt:
    """What one run has at the first difference, and where in the run that is."""

    what: str
    step: str | None
    turn: int | None
    position: Position | None
    call: int | None
    """The call's number for `hardwon show --call`."""
    text: str
    """The text that was compared. A long text is cut to the part around the first difference."""

    @property
    def where(self) -> str:
        turn = f" in turn {self.turn}" if self.turn else ""
        step = f" of step {self.step}" if self.step else ""
        return f"the {self.what}{turn}{step}"


@dataclass(frozen=True)
class FirstDifference:
    """What each run has where the two first differ. A side is None if that run had got no further."""

    a: Excerpt | None
    b: Excerpt | None


@dataclass(frozen=True)
class StepPair:
    """The steps of one name in both runs. A side is None if that run has no such step."""

    name: str
    a: Totals | None
    b: Totals | None
    same_output: bool


@dataclass(frozen=True)
class Comparison:
    """The result of comparing two runs, which `hardwon diff --json` prints. `parting` is the first difference."""

    ids: tuple[str, str]
    a: Totals
    b: Totals
    parting: FirstDifference | None
    steps: list[StepPair]


@dataclass(frozen=True)
class _Item:
    """One thing that is compared, such as a prompt, a reply or a tool's result."""

    what: str
    value: Text | str
    step: str | None = None
    position: Position | None = None
    turn: int | None = None

    @property
    def comparison_key(self) -> tuple[object, ...]:
        """The fields that must be equal. Times, tokens and providers' call ids are left out, as they always differ."""
        return self.what, self.step, self.turn, self.value


async def compare(
    a: tuple[RunJournal, RunTree], b: tuple[RunJournal, RunTree], locks: RunLocks | None = None
) -> Comparison:
    """Compare two runs. `locks` is needed to know whether an unfinished run is paused."""
    (run_a, tree_a), (run_b, tree_b) = a, b
    whole_a, steps_a = _totals(tree_a, await read_state(run_a, tree_a.end, locks))
    whole_b, steps_b = _totals(tree_b, await read_state(run_b, tree_b.end, locks))
    outputs_a, outputs_b = _step_outputs(tree_a), _step_outputs(tree_b)
    steps = [
        StepPair(
            name, steps_a.get(name), steps_b.get(name), name in outputs_a and outputs_a[name] == outputs_b.get(name)
        )
        for name in steps_a | steps_b
    ]
    return Comparison((run_a.execution, run_b.execution), whole_a, whole_b, await _first_difference(a, b), steps)


async def _first_difference(a: tuple[RunJournal, RunTree], b: tuple[RunJournal, RunTree]) -> FirstDifference | None:
    (run_a, tree_a), (run_b, tree_b) = a, b
    for item_a, item_b in zip_longest(_items(tree_a), _items(tree_b)):
        if item_a and item_b and item_a.comparison_key == item_b.comparison_key:
            continue
        text_a, text_b = await _full_text(run_a, item_a), await _full_text(run_b, item_b)
        shared = next((n for n, (x, y) in enumerate(zip_longest(text_a, text_b)) if x != y), 0)
        offset = max(0, shared - _CONTEXT_BEFORE) if max(len(text_a), len(text_b)) > _EXCERPT else 0
        return FirstDifference(_excerpt(tree_a, item_a, text_a, offset), _excerpt(tree_b, item_b, text_b, offset))
    return None


def _step_outputs(tree: RunTree) -> dict[str, Text | str]:
    """Return the output or error of each ended step of the run's own chain, by the step's name."""
    return {name: _output(step.end) for name, step in _top_steps(tree).items() if step.end}


def _top_steps(tree: RunTree) -> dict[str, StepTree]:
    """Return the steps of the run's own chain by name. Those of a Python chain are its function's calls."""
    calls = [step for step in tree.steps if step.frame.is_top_call]
    return {step.begin.label: step for step in calls or tree.children().get(ROOT, [])}


def _items(tree: RunTree) -> Iterator[_Item]:
    """Yield everything that a run was given and did, with causes before their effects."""
    yield _Item("request", tree.start.request)
    yield _Item("files", _files(tree.start.files))
    yield _Item("inputs", tree.start.inputs)
    below = tree.children()
    for step in below.get(ROOT, ()):
        yield from _step_items(step, below)
    if tree.end:
        yield _Item("outcome", _output(tree.end))


def _step_items(step: StepTree, below: Mapping[Position, list[StepTree]]) -> Iterator[_Item]:
    begin, shape = step.begin, step.begin.step.shape
    given: dict[str, Text | str] = {
        {"tool": "arguments", "each": "items", "wait": "wait"}.get(shape, "prompt"): begin.task
    }
    given["files"] = _files(begin.files)
    if shape == "agent":
        opening = next(iter(begin.opening.values()), [])
        given |= {
            "system prompt": "\n\n".join(message["content"] or "" for message in opening),
            "settings": json.dumps(
                begin.step.model_dump(include={"tools", "temperature", "thinking", "max_tokens"}), indent=1
            ),
            "lessons": begin.advice,
            "examples": "\n".join(f"{example.request} → {example.answer}" for example in begin.examples),
        }
    yield from (_Item(what, value, begin.label, step.frame) for what, value in given.items())
    for position, part in run_details.in_sequence(step, below):
        if isinstance(part, StepTree):
            yield from _step_items(part, below)
            continue
        made = position if position in step.calls else step.frame
        turn = turn_number(position, step.begin) if shape == "agent" else None
        yield from (_Item(what, value, begin.label, made, turn) for what, value in _compared_values(part))
    if step.end:
        yield _Item("output", _output(step.end), begin.label, step.frame)


def _compared_values(part: run_details.Part) -> Iterator[tuple[str, Text | str]]:
    match part:
        case ModelCall():
            yield "model", part.model
            yield "reply", _reply(part)
        case ToolCall():
            yield f"result of {part.name}", part.output
            yield f"files from {part.name}", _files(part.files)
        case Verdict():
            yield "check", _error(part.failure) if part.failure else "passed"
        case Decision() if part.failure:  # an approval lets the run go on as if nothing had been asked
            yield part.wants, part.said
        case Decision() if part.arguments:
            yield "corrected arguments", part.arguments


def _files(files: Sequence[FilePart]) -> str:
    return "\n".join(f"{file.name} ({file.media_type}, hash {file.blob})" for file in files)


def _reply(call: ModelCall) -> Text | str:
    if call.content.blob:
        return call.content
    calls = [
        f"{one.name} {one.written or json.dumps(one.arguments, ensure_ascii=False, sort_keys=True)}"
        for one in call.calls
    ]
    return "\n".join(filter(None, [call.content.head, *calls, _error(call.failure) if call.failure else ""]))


def _output(end: RunEnd | StepEnd) -> Text | str:
    output = end.answer if isinstance(end, RunEnd) else end.output
    return _error(end.failure) if end.failure else output or end.status


def _error(failure: Failure) -> str:
    return f"{failure.type}: {failure.message}"


async def _full_text(run: RunJournal, item: _Item | None) -> str:
    value = item.value if item else ""
    return value if isinstance(value, str) else await run.text(value)


def _excerpt(tree: RunTree, item: _Item | None, text: str, offset: int) -> Excerpt | None:
    if item is None:
        return None
    before = "…" if offset else ""
    after = "…" if len(text) > offset + _EXCERPT else ""
    excerpt = before + text[offset : offset + _EXCERPT] + after
    call = run_details.call_numbers(tree).get(item.position or ROOT)
    return Excerpt(item.what, item.step, item.turn, item.position, call, excerpt)


def _totals(tree: RunTree, state: RunState) -> tuple[Totals, dict[str, Totals]]:
    """Return the totals of the run, and of each step of its own chain by name."""
    usage = tree.usage()
    under: dict[Position, list[ModelCall | ToolCall]] = {ROOT: []}
    for step in tree.steps:
        for frame in (ROOT, step.frame, *step.frame.ancestors):
            under.setdefault(frame, []).extend(step.calls.values())

    def totals(frame: Position, status: RunStatus, began: float, end: RunEnd | StepEnd | None) -> Totals:
        made = [call for call in under[frame] if not call.reused_from]
        model_calls = sum(isinstance(call, ModelCall) for call in made)
        ending = _output(end) if end else ""
        return Totals(
            status=status,
            output=(ending if isinstance(ending, str) else ending.head)[:_EXCERPT],
            tokens=usage[frame].total_tokens,
            cost=usage[frame].cost,
            duration_ms=milliseconds(began, end.time) if end else None,
            model_calls=model_calls,
            tool_calls=len(made) - model_calls,
            reused_calls=len(under[frame]) - len(made),
        )

    steps = {
        name: totals(step.frame, state.status_of(step.frame, step.end), step.begin.time, step.end)
        for name, step in _top_steps(tree).items()
    }
    return totals(ROOT, state.status, tree.start.time, tree.end), steps
