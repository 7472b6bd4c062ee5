"""Where a frame stands in its run: which step it is, and what its templates can read."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hardwon.agent import prompts
from hardwon.chains import lint, templates
from hardwon.core.chain import Chain, Step
from hardwon.core.position import Kind, Position
from hardwon.core.records import ModelCall, RunStart, StepBegin, StepEnd
from hardwon.journal.journal import RunJournal

T = TypeVar("T")

REVIEW_SCHEMA = {
    "type": "object",
    "properties": {"reasons": {"type": "string"}, "passed": {"type": "boolean"}},
    "required": ["reasons", "passed"],
    "additionalProperties": False,
}


@dataclass
class StepContext:
    run: RunJournal
    start: RunStart
    frame: Position
    within: Position
    """The frame of the nearest chain around it."""
    outer: StepBegin | None
    """That frame's beginning, unless it is the run's own chain."""
    chain: Chain
    index: int
    """Which of that chain's steps this frame is, or lies under."""
    step: Step
    label: str
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return self.frame.kind

    @property
    def written(self) -> Step:
        return self.chain.steps[self.index]

    @property
    def scope(self) -> str:
        return self.outer.scope if self.outer else self.start.scope

    @property
    def follows(self) -> list[str]:
        return [self.within.step(index) for index in self.chain.needs()[self.index]] if self.kind is Kind.STEP else []

    @property
    def final(self) -> bool:
        last = self.kind is Kind.STEP and self.index == len(self.chain.steps) - 1
        return last and (self.outer is None or self.outer.final)

    async def prompt(self) -> str:
        if self.step.prompt is not None:
            return await self.render(self.step.prompt)
        if self.kind is Kind.ITEM:
            return await self.render(prompts.ITEM_PROMPT)
        return await self.render(prompts.LATER_PROMPT if await self._previous(self.index) else prompts.FIRST_PROMPT)

    async def render(self, source: str) -> str:
        return await self._with([source], lambda variables: templates.render(source, variables)) if source else ""

    async def fill(self, value: Any) -> Any:
        return await self._with(templates.texts_in(value), lambda variables: templates.fill(value, variables))

    async def compute(self, expression: str, how: Callable[[str, templates.Variables], T]) -> T:
        return await self._with([templates.as_template(expression)], lambda variables: how(expression, variables))

    async def _with(self, sources: Iterable[str], work: Callable[[templates.Variables], T]) -> T:
        """Read only what the templates use."""
        run, uses = self.run, [templates.uses(source) for source in sources]
        names = {name for used in uses for name in used.names}
        variables: dict[str, Any] = {"scope": self.scope, **self.extras}
        if "request" in names:
            variables["request"] = await run.text(self.outer.task if self.outer else self.start.request)
        if "inputs" in names:
            variables["inputs"] = await run.value((self.outer and self.outer.inputs) or self.start.inputs)
        if "previous" in names:
            outputs = await self._previous(self.index)
            variables["previous"] = outputs if len(outputs) > 1 else next(iter(outputs.values()), None)
        if "steps" in names:
            variables["steps"] = {
                name: await self._step(index)
                for index in sorted(self.chain.earlier()[self.index])
                if (name := self.chain.steps[index].name)
                and any(used.steps is None or name in used.steps for used in uses)
            }
        if "earlier" in names:
            fan_out = self.within.step(self.index)
            ends = [await run.need(fan_out.item(n).end, StepEnd) for n in range(self.extras["index"])]
            variables["earlier"] = [await item_result(run, end) for end in ends]
        return await templates.off_loop(lambda: work(variables), uses, run.execution)

    async def _step(self, index: int) -> dict[str, Any]:
        end = await self.run.need(self.within.step(index).end, StepEnd)
        return {"status": end.status, "output": await output_of(self.run, end)}

    async def _previous(self, index: int) -> dict[str, Any]:
        """Return the outputs of the steps that one waits for. A skipped step hands on what came before it."""
        outputs, needs = {}, self.chain.needs()
        pending, seen = list(needs[index]), set(needs[index])
        for other in pending:
            if (step := await self._step(other))["status"] == "skipped":
                pending += [before for before in needs[other] if before not in seen]
                seen.update(needs[other])
            else:
                outputs[other] = step["output"]
        earlier = self.chain.earlier() if len(outputs) > 1 else []
        passed_by = {old for new in outputs if earlier for old in earlier[new]} - set(needs[index])
        return {self.chain.steps[other].name: output for other, output in outputs.items() if other not in passed_by}


async def locate(run: RunJournal, start: RunStart, frame: Position) -> StepContext:
    parent, kind, number = frame.parent_frame, frame.kind, frame.number
    above = await run.need(parent.begin, StepBegin) if parent else None
    if kind is Kind.STEP:
        chain = start.chains[str(above.step.chain)] if above else start.chain
        step = chain.steps[number]
        if step.when and step.shape == "each" and lint.is_for_items(step.when):
            step = step.model_copy(update={"when": None})
        return StepContext(run, start, frame, parent, above, chain, number, step, step.name)

    assert above
    place = await locate(run, start, parent)
    place.frame = frame
    if kind is Kind.ITEM:
        when = place.written.when
        alone = {"for_each": None, "concurrency": None, "on_error": "fail"}
        place.step = above.step.model_copy(update=alone | {"when": when if when and not above.step.when else None})
        place.label = f"{above.label}[{number}]"
        place.extras = {"item": (await run.value(above.task))[number], "index": number}
    elif kind is Kind.REVIEW:
        place.step, place.label = _reviewer(above.step), f"{above.label} check"
        place.extras |= await _under_review(run, parent, above, number)
    else:
        call = (await run.need(parent.model_call(frame.turn), ModelCall)).calls[number]
        inputs = {name: f"{{{{ given[{json.dumps(name)}] }}}}" for name in call.arguments if name != "request"}
        chain_name = start.tools[call.name].chain
        place.step = Step(name=call.name, chain=chain_name, prompt="{{ given.request }}", inputs={**inputs})
        place.label, place.extras = call.name, {"given": call.arguments}
    return place


async def output_of(run: RunJournal, end: StepEnd) -> Any:
    if end.output is None:
        return None
    return await (run.value(end.output) if end.structured else run.text(end.output))


async def item_result(run: RunJournal, end: StepEnd) -> Any:
    if end.failure:
        return {"error": end.failure.model_dump(include={"type", "message"})}
    return await output_of(run, end)


def _reviewer(step: Step) -> Step:
    assert step.check
    keys = step.check.model_dump(exclude={"max_rounds"}, exclude_defaults=True)
    if not step.check.tool:
        asks_for_it = "output" in templates.uses(keys["prompt"]).names
        keys["prompt"] += "" if asks_for_it else prompts.REVIEW_PROMPT
        keys = {"system": prompts.REVIEWER, "output_schema": REVIEW_SCHEMA} | keys
    return Step(name=f"{step.name[:190]} check", **keys)


async def _under_review(run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> Mapping[str, Any]:
    answer = (await run.need(frame.model_call(turn), ModelCall)).answer
    assert answer
    read = run.text if begin.step.output_schema is None else run.value
    return {"task": await run.text(begin.task), "output": await read(answer)}
