"""Planning a fork: its changed chain, and how much of the original run it reuses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hardwon.activities import snapshot
from hardwon.activities.snapshot import Snapshot
from hardwon.activities.steps import shape_of
from hardwon.chains import lint
from hardwon.core.chain import Chain, Step
from hardwon.core.inputs import ForkInput, RunInput
from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.validation import refusal
from hardwon.errors import UsageError, suggest
from hardwon.isolation import pool
from hardwon.journal.counting import turn_index, turn_number
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool
from hardwon.util.formatting import count
from hardwon.util.text import shorten

_CALLS_LISTED = 30


@dataclass(frozen=True)
class ForkPlan:
    resolved: Snapshot
    reused_steps: set[int]
    """The indexes of the chain's steps that are copied from the original run."""
    step: StepTree | None
    """The step at which the fork departs, as the original run recorded it."""
    reused_turns: int
    """How many of that step's turns are copied."""
    edited_call: Position | None
    """The tool call whose result the fork replaces."""
    function: StepTree | None = None
    """The step of a Python chain, if `step` is one of its calls."""


async def plan_fork(given: ForkInput, tree: RunTree, settings: Settings, tools: Mapping[str, AnyTool]) -> ForkPlan:
    """Plan a fork of the run that `tree` holds. Raises UsageError if the fork's options do not fit that run."""
    origin = tree.start
    chain, chains = origin.chain, origin.chains
    if given.chain is not None:
        model = origin.model or next((step.model for step in chain.steps if step.model), None)
        fresh_input = RunInput(request="-", chain=given.chain, model=model)
        other = await pool.run_in_thread(lambda: snapshot.of_input(fresh_input, settings, tools))
        chain, chains = other.chain, chains | other.chains
    names = [step.name for step in chain.steps]
    calls = {call.begin.label: call for call in tree.steps if call.frame.is_top_call} if chain.steps[0].function else {}
    # A call may have its function's name. Forking at the function is then the same as forking at its first call.
    if given.step in calls:
        chain = _changed_function(chain, given, calls[given.step])
        resolved = snapshot.of_chains(chain, chains, origin.budget, settings, tools)
        return ForkPlan(resolved, set(), calls[given.step], *_departure(calls[given.step], given), tree.steps[0])
    if given.step not in names:
        choices = [*names, *islice(calls, _CALLS_LISTED)]
        raise UsageError(f"The chain has no step {given.step!r}. {suggest(given.step, choices)}")
    index, earlier = names.index(given.step), chain.earlier()
    redone = {other for other, before in enumerate(earlier) if index in before} | {index}
    unmoved = {n for n, (old, new) in enumerate(zip(origin.chain.steps, names, strict=False)) if old.name == new}
    if moved := sorted(earlier[index] - unmoved):
        raise UsageError(f"{given.fork} has no step {names[moved[0]]!r} in that place to reuse. Fork at that step.")
    reused = {other for other in unmoved - redone if earlier[other] <= unmoved}
    chain = await pool.run_in_thread(lambda: _changed_chain(chain, given, index, redone))
    chains = {name: snapshot.chain_with_model(other, given.model) for name, other in chains.items()}
    resolved = snapshot.of_chains(chain, chains, origin.budget, settings, tools)
    step = next((step for step in tree.steps if step.frame == ROOT.step(index) and index in unmoved), None)
    return ForkPlan(resolved, reused, step, *_departure(step, given))


def _changed_chain(chain: Chain, given: ForkInput, index: int, redone: set[int]) -> Chain:
    """Return the chain with the fork's prompts in the step at `index`, and its model in the steps that run again."""
    steps = [snapshot.with_model(step, given.model if n in redone else None) for n, step in enumerate(chain.steps)]
    steps[index] = steps[index].model_copy(update=_new_texts(given, steps[index]))
    if function := steps[index].function:  # the calls are numbered anew, so earlier forks' edits no longer apply
        steps[index] = steps[index].model_copy(
            update={"function": function.model_copy(update={"edits": {}, "forked_at": None})}
        )
    chain = chain.model_copy(update={"steps": steps})
    if problems := list(lint.problems(chain, None)):
        raise refusal(problems, lambda location: f"The new {location[-1]}")
    return chain


def _changed_function(chain: Chain, given: ForkInput, call: StepTree) -> Chain:
    """Return a Python chain with the fork's prompts in one of its calls, and the fork's model in the later ones."""
    step, number = snapshot.with_model(chain.steps[0], given.model), call.frame.number
    assert step.function
    edits = {other: texts for other, texts in step.function.edits.items() if other <= number}
    if texts := _new_texts(given, call.begin.step):
        edits[number] = edits.get(number, {}) | texts
    is_edited = bool(texts) or given.turn is not None or given.result is not None
    function = step.function.model_copy(update={"edits": edits, "forked_at": number if is_edited else None})
    return chain.model_copy(update={"steps": [step.model_copy(update={"function": function})]})


def _new_texts(given: ForkInput, step: Step) -> dict[Any, str]:
    """Return the prompts that a fork replaces. Raises UsageError if the step has no such prompt."""
    texts = given.model_dump(include={"prompt", "system"}, exclude_none=True)
    if texts and (step.shape in ("tool", "wait", "function") or (step.chain and "system" in texts)):
        advice = "Fork at one of its calls." if step.function else "Fork with another chain file."
        raise UsageError(f"Step {given.step} is not an agent, so it has no such prompt. {advice}")
    return texts


def _departure(step: StepTree | None, given: ForkInput) -> tuple[int, Position | None]:
    """Return how many of the step's turns are reused, and the call whose result is replaced.

    In a follow-up, `--turn` counts from the latest message, and the turns of earlier messages are always reused.
    """
    earlier_turns = step.begin.asked_at if step else 0
    if given.turn is None and given.result is None:
        return earlier_turns, None
    turn, turns = given.turn or 1, _own_turns(step) if step else 0
    if step is None or turn > turns:
        had = f"had {count(turns, 'turn')}, counted from 1" if turns else "had no turns of its own"
        raise UsageError(f"Step {given.step} {had}. `hardwon show {given.fork}` lists them.")
    if given.result is None:
        return turn_index(turn, step.begin), None
    edited = _edited_call(step, given)
    return (edited.turn + 1 if shape_of(step.begin.step).has_turns else 0), edited


def _own_turns(step: StepTree) -> int:
    """Return how many turns of a step `--turn` can name. A tool step's call counts as one turn."""
    shape = shape_of(step.begin.step)
    if shape.has_turns and step.end:
        return step.end.turns - step.begin.asked_at
    return 1 if shape.is_single_call else 0


def _edited_call(step: StepTree, given: ForkInput) -> Position:
    """Return the one tool call that fits `--turn` and `--call`, which both count from 1."""
    numbered = {
        position: (number, position.number + 1)
        for position in step.calls
        if position.kind is Kind.TOOL_CALL and (number := turn_number(position, step.begin))
    }
    fitting = [at for at, (turn, call) in numbered.items() if given.turn in (None, turn) and given.call in (None, call)]
    if len(fitting) != 1:
        named = ", ".join(f"--turn {turn} --call {call}" for turn, call in numbered.values())
        choices = f"Name one of: {shorten(named, 200)}" if numbered else "It made none, so leave out --result."
        raise UsageError(f"{len(fitting)} tool calls of step {given.step} fit. {choices}")
    return fitting[0]
