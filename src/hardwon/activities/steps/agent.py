"""An agent step: a conversation in which a model calls tools until it has an answer.

The step's lessons and examples are recalled here, when it begins. The loop itself is in `workflows/agent.py`.
"""

from __future__ import annotations

import time

from hardwon.activities import step_examples
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.agent import prompts
from hardwon.core.payloads import AgentPlan
from hardwon.core.position import Kind, Position
from hardwon.core.records import Lesson, ModelCall, Prior, StepBegin, Verdict
from hardwon.journal.earlier_turns import previous_beginnings
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree
from hardwon.learning import step_lessons
from hardwon.learning.recall import Recalled


class AgentShape(StepShape):
    has_turns = True

    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        start, step = context.start, context.step
        system, task = await context.render(step.system), await context.prompt()
        recall_began = time.time()
        original = await _same_step_in_fork_origin(runtime, context)
        # A reviewer gets no lessons: what earlier reviewers found is meant for the agent, and would bias the review.
        recalls = context.kind is not Kind.REVIEW and original is None
        recalled: Recalled | None = None
        examples = original.examples if original else []
        if recalls:
            earlier = await previous_beginnings(context.run, prior.earlier)
            examples = await step_examples.recall(runtime, context, task, earlier)
            recalled = await runtime.ask_memory(
                start,
                lambda memory: step_lessons.recall_for_step(
                    memory, start, step, context.scope, context.topic, earlier, examples
                ),
            )
        elif original:
            recalled = Recalled(await _inherited_lessons(runtime, context, original.lessons), original.approach)
        lessons, approach = (recalled.lessons, recalled.approach) if recalled else ([], None)
        return StepInput(
            task=await context.run.keep(task),
            opening=prompts.opening(system, [start.tools[name] for name in step.tools], step.output_schema),
            lessons=lessons,
            approach=approach,
            advice=prompts.render("lessons", lessons=lessons, approach=approach) if lessons or approach else "",
            examples=examples,
            recalled=(recall_began, time.time()) if recalls and start.lessons and runtime.memory else None,
        )

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> AgentPlan:
        step = begin.step
        return AgentPlan(
            # The loop goes through the last reused turn again, at no cost, in case some of its calls were not made.
            start_turn=max(begin.asked_at, begin.first_turn - 1),
            reused_turns=begin.first_turn,
            max_turns=step.max_turns,
            max_rounds=step.check.max_rounds if step.check else 0,
        )

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        reply = await run.need(frame.model_call(turn), ModelCall)
        verdict = await run.need(frame.verdict(turn), Verdict) if begin.step.check and reply.answer else None
        if verdict and verdict.failure:
            return StepOutcome("failed", failure=verdict.failure, inherited=verdict.feedback is None)
        if reply.answer is None:
            return StepOutcome("failed", failure=reply.failure)
        return StepOutcome("completed", reply.answer, structured=begin.step.output_schema is not None)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        """An agent goes on if the model has given a usable reply since the agent got its latest task."""
        return usable_turns > step.begin.asked_at


async def _inherited_lessons(runtime: Runtime, context: StepContext, lessons: list[Lesson]) -> list[Lesson]:
    """Return the lessons that a fork takes over from its origin. Those that have been retired since are left out."""
    if not lessons:
        return []
    if step_lessons.may_inherit(context.start, context.scope, lessons):
        given = await runtime.ask_memory(context.start, lambda memory: memory.still_given(lessons))
        return lessons if given is None else given
    return await runtime.ask_memory(context.start, lambda memory: step_lessons.without_values(memory, lessons)) or []


async def _beginning_in_origin(runtime: Runtime, context: StepContext) -> StepBegin | None:
    """Return the beginning at this step's position in the run that this run was derived from."""
    origin = context.start.derived_from
    return await runtime.journal.run(origin).get(context.frame.begin, StepBegin, fresh=True) if origin else None


async def _same_step_in_fork_origin(runtime: Runtime, context: StepContext) -> StepBegin | None:
    """In a fork, return how this step began in the origin, if the fork reuses the lessons that it had there."""
    began = await _beginning_in_origin(runtime, context) if context.start.derivation == "fork" else None
    if began and step_lessons.fork_reuses_lessons(began, context.step, context.scope, context.topic):
        return began
    return None
