"""Finding which step of which chain a frame runs, and rendering that step's templates."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hardwon.agent import prompts
from hardwon.chains import lint, templates
from hardwon.core.chain import Chain, Step
from hardwon.core.messages import FilePart
from hardwon.core.position import Kind, Position
from hardwon.core.records import CallSnapshot, ModelCall, RunStart, StepBegin, StepEnd
from hardwon.journal.files import returned_files
from hardwon.journal.journal import RunJournal

T = TypeVar("T")

_FILES_FIELD = re.compile(r"""[.'"]files\b""")
"""Matches a template that may read a step's `files`. No other gets them, as finding them lists the whole run."""

REVIEW_SCHEMA = {
    "type": "object",
    "properties": {"reasons": {"type": "string"}, "passed": {"type": "boolean"}},
    "required": ["reasons", "passed"],
    "additionalProperties": False,
}


@dataclass
class StepContext:
    """A frame with its step, its chain, and the variables that its templates can read."""

    run: RunJournal
    start: RunStart
    frame: Position
    chain_frame: Position
    """The frame of the nearest chain around the step."""
    chain_begin: StepBegin | None
    """The beginning of that chain's frame, or None for the run's own chain."""
    chain: Chain
    index: int
    """The index of the step in that chain that this frame is, or lies under."""
    step: Step
    """The step that this frame runs. For an item, a review or a called chain it is derived from the written step."""
    label: str
    extras: dict[str, Any] = field(default_factory=dict)
    """Further template variables, such as `item` in a fan-out or `output` in a review."""
    snapshot: CallSnapshot | None = None
    given_files: list[FilePart] | None = None
    """In a call of a chain's function, what the call adds to the run's snapshot, and the files that it was given."""

    @property
    def kind(self) -> Kind:
        return self.frame.kind

    @property
    def written_step(self) -> Step:
        """The step as it is written in the chain."""
        return self.chain.steps[self.index]

    @property
    def scope(self) -> str:
        return self.chain_begin.scope if self.chain_begin else self.start.scope

    @property
    def files(self) -> list[FilePart]:
        """The files of the chain around the step: the run's, or those that a sub-chain was given."""
        return self.chain_begin.files if self.chain_begin else self.start.files

    @property
    def topic(self) -> str | None:
        """The start of the request of the sub-chain around the step, or None in the run's own chain."""
        return self.chain_begin.topic if self.chain_begin else None

    @property
    def follows(self) -> list[str]:
        """The frames of the steps that this step waits for."""
        if self.kind is not Kind.STEP:
            return []
        return [self.chain_frame.step(index) for index in self.chain.needs()[self.index]]

    @property
    def final(self) -> bool:
        """Whether the step's output will be the run's answer."""
        last = self.kind is Kind.STEP and self.index == len(self.chain.steps) - 1
        return last and (self.chain_begin is None or self.chain_begin.final)

    async def prompt(self) -> str:
        """Render the step's prompt, or the default prompt for its place in the chain."""
        if self.step.prompt is not None:
            return await self.render(self.step.prompt)
        if self.kind is Kind.ITEM:
            return await self.render(prompts.ITEM_PROMPT)
        return await self.render(
            prompts.LATER_PROMPT if await self._previous_outputs(self.index) else prompts.FIRST_PROMPT
        )

    async def render(self, source: str) -> str:
        return (
            await self._with_variables([source], lambda variables: templates.render(source, variables))
            if source
            else ""
        )

    async def fill(self, value: Any) -> Any:
        """Render each template within a JSON value."""
        return await self._with_variables(templates.texts_in(value), lambda variables: templates.fill(value, variables))

    async def evaluate(self, expression: str, evaluator: Callable[[str, templates.Variables], T]) -> T:
        """Evaluate an expression, such as a `when` or a `for_each`, with the step's variables."""
        return await self._with_variables(
            [templates.as_template(expression)], lambda variables: evaluator(expression, variables)
        )

    async def _with_variables(self, sources: Iterable[str], work: Callable[[templates.Variables], T]) -> T:
        """Run `work` off the event loop with the variables that the sources use. No other variable is read."""
        sources = list(sources)
        run, uses = self.run, [templates.uses(source) for source in sources]
        names = {name for used in uses for name in used.names}
        variables: dict[str, Any] = {"scope": self.scope, **self.extras}
        if "request" in names:
            variables["request"] = await run.text(self.chain_begin.task if self.chain_begin else self.start.request)
        if "inputs" in names:
            variables["inputs"] = await run.value((self.chain_begin and self.chain_begin.inputs) or self.start.inputs)
        if "files" in names:
            variables["files"] = [file.described() for file in self.files]
        if "previous" in names:
            outputs = await self._previous_outputs(self.index)
            variables["previous"] = outputs if len(outputs) > 1 else next(iter(outputs.values()), None)
        if "steps" in names:
            variables["steps"] = {}
            for index in sorted(self.chain.earlier()[self.index]):
                name = self.chain.steps[index].name
                if any(used.steps is None or name in used.steps for used in uses):
                    variables["steps"][name] = await self._step_result(index)
                    if any(map(_FILES_FIELD.search, sources)):
                        returned = await returned_files(run, self.chain_frame.step(index))
                        variables["steps"][name]["files"] = [file.described() for file in returned]
        if "earlier" in names:
            fan_out = self.chain_frame.step(self.index)
            ends = [await run.need(fan_out.item(n).end, StepEnd) for n in range(self.extras["index"])]
            variables["earlier"] = [await item_result(run, end) for end in ends]
        return await templates.off_loop(lambda: work(variables), uses, run.execution)

    async def _step_result(self, index: int) -> dict[str, Any]:
        end = await self.run.need(self.chain_frame.step(index).end, StepEnd)
        error = end.failure.model_dump(include={"type", "message"}) if end.failure else None
        return {"status": end.status, "output": await output_of(self.run, end), "error": error}

    async def _previous_outputs(self, index: int) -> dict[str, Any]:
        """Return the outputs of the steps that a step waits for. A step with no output hands on those before it."""
        outputs, needs = {}, self.chain.needs()
        pending, seen = list(needs[index]), set(needs[index])
        for other in pending:
            step = await self._step_result(other)
            if step["status"] != "completed" or (self.chain.steps[other].shape == "wait" and step["output"] is None):
                pending += [before for before in needs[other] if before not in seen]
                seen.update(needs[other])
            else:
                outputs[other] = step["output"]
        superseded: set[int] = set()
        if len(outputs) > 1:
            # An output that a skipped step handed on is dropped if a later step's output is here too.
            earlier = self.chain.earlier()
            superseded = {old for new in outputs for old in earlier[new]} - set(needs[index])
        return {self.chain.steps[other].name: output for other, output in outputs.items() if other not in superseded}


async def locate(run: RunJournal, start: RunStart, frame: Position) -> StepContext:
    """Return the context of a frame: a step of a chain, an item, a review, or a chain that a model called."""
    parent, kind, number = frame.parent_frame, frame.kind, frame.number
    parent_begin = await run.need(parent.begin, StepBegin) if parent else None
    if Kind.FUNCTION_CALL in frame.kinds:
        start = await run.start(frame)
    if kind is Kind.STEP:
        chain = start.chains[str(parent_begin.step.chain)] if parent_begin else start.chain
        step = chain.steps[number]
        if step.when and step.shape == "each" and lint.is_for_items(step.when):
            step = step.model_copy(update={"when": None})
        return StepContext(run, start, frame, parent, parent_begin, chain, number, step, step.name)

    assert parent_begin
    context = await locate(run, start, parent)
    context.frame, context.start = frame, start
    if kind is Kind.FUNCTION_CALL:
        begin = await run.need(frame.begin, StepBegin)
        context.step, context.label = begin.step, begin.label
    elif kind is Kind.ITEM:
        # A `when` that the fan-out did not evaluate for itself applies to each item.
        when = None if parent_begin.step.when else context.written_step.when or None
        update = {"for_each": None, "concurrency": None, "on_error": "fail", "when": when}
        context.step = parent_begin.step.model_copy(update=update)
        context.label = f"{parent_begin.label}[{number}]"
        context.extras = {"item": (await run.value(parent_begin.task))[number], "index": number}
    elif kind is Kind.REVIEW:
        context.step, context.label = _reviewer(parent_begin.step), f"{parent_begin.label} check"
        context.extras |= await _under_review(run, parent, parent_begin, number)
    else:
        call = (await run.need(parent.model_call(frame.turn), ModelCall)).calls[number]
        inputs = {name: f"{{{{ given[{json.dumps(name)}] }}}}" for name in call.arguments if name != "request"}
        chain_name = start.tools[call.name].chain
        context.step = Step(name=call.name, chain=chain_name, prompt="{{ given.request }}", inputs={**inputs})
        context.label, context.extras = call.name, {"given": call.arguments}
    return context


async def output_of(run: RunJournal, end: StepEnd) -> Any:
    """Return a step's output: a JSON value if it is structured, and otherwise text."""
    if end.output is None:
        return None
    return await (run.value(end.output) if end.structured else run.text(end.output))


async def item_result(run: RunJournal, end: StepEnd) -> Any:
    """Return what an item contributes to its fan-out's list: its output, or its error."""
    if end.failure:
        return {"error": end.failure.model_dump(include={"type", "message"})}
    return await output_of(run, end)


def _reviewer(step: Step) -> Step:
    """Return the step that runs an agent's `check`."""
    assert step.check
    keys = step.check.model_dump(exclude={"max_rounds"}, exclude_defaults=True)
    if not step.check.tool:
        if "output" not in templates.uses(keys["prompt"]).names:
            keys["prompt"] += prompts.REVIEW_PROMPT
        keys = {"system": prompts.REVIEWER, "output_schema": REVIEW_SCHEMA} | keys
    return Step(name=f"{step.name[:190]} check", **keys)


async def _under_review(run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> Mapping[str, Any]:
    """Return the template variables of a review: the agent's task and its answer."""
    answer = (await run.need(frame.model_call(turn), ModelCall)).answer
    assert answer
    read = run.text if begin.step.output_schema is None else run.value
    return {"task": await run.text(begin.task), "output": await read(answer)}
