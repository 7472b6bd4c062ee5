"""Decides which lessons a step gets when it begins, in a thread, in a fork, and after a failed tool call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from hardwon.core.chain import Step
from hardwon.core.records import Example, Failure, Lesson, RunStart, StepBegin, Text
from hardwon.learning.extract import fault_of
from hardwon.learning.lesson_selection import MOST_LESSONS
from hardwon.learning.recall import Memory, Recalled


async def recall_for_step(
    memory: Memory,
    start: RunStart,
    step: Step,
    scope: str,
    topic: str | None,
    previous: Sequence[StepBegin],
    examples: Sequence[Example],
) -> Recalled:
    """Return the lessons and the approach for a step's topic, or for the run's request if the step has no topic.

    In a thread, `previous` are the steps of the message before, and the lessons that fit this step are kept too. A
    message such as "Yes, go ahead" resembles no stored request, and would otherwise get no lessons. Kept lessons come
    first, so that the advice stays the same unless there is something new.
    """
    request, named = topic or start.request.head, start.shares_text(scope)
    found = await memory.recall(request, scope, step.tools, start.execution, step.name, named=named, examples=examples)
    if not (previous := [begin for begin in previous if begin.scope == scope]):
        return found
    fitting = [lesson for begin in previous for lesson in begin.lessons if lesson.tool in (None, *step.tools)]
    kept = await memory.lessons({lesson.id: lesson.score for lesson in fitting}, named)
    new = [lesson for lesson in found.lessons if all(lesson.cluster != old.cluster for old in kept)]
    approach = previous[-1].approach
    if approach is None or not set(approach.tools) <= set(step.tools):
        approach = None
    return replace(found, lessons=[*kept, *new][-2 * MOST_LESSONS :], approach=found.approach or approach)


def fork_reuses_lessons(original: StepBegin, step: Step, scope: str, topic: str | None) -> bool:
    """Return whether a step of a fork gets the lessons that it had in the original run.

    With different lessons, a fork would not show the effect of its own change.
    """
    before = (original.step.name, original.step.tools, original.scope, original.topic)
    return bool(original.opening) and before == (step.name, step.tools, scope, topic)


def may_inherit(start: RunStart, scope: str, lessons: Sequence[Lesson]) -> bool:
    """Return whether a fork may take its origin's lessons as they are. If not, it needs them `without_values`.

    Release 0.1 gave lessons with values even to runs that named no scope.
    """
    return start.shares_text(scope) or not any(lesson.has_values for lesson in lessons)


async def without_values(memory: Memory, lessons: Sequence[Lesson]) -> list[Lesson]:
    """Read the same lessons from the graph again, worded without values."""
    return await memory.lessons({lesson.id: lesson.score for lesson in lessons}, named=False)


async def cure_for_failed_call(
    memory: Memory, start: RunStart, begin: StepBegin, failure: Failure, tool: str, arguments: Text
) -> Lesson | None:
    """Return the lesson to show with a tool's error, if the error has a known cure.

    A cure that the step was given when it began is not repeated. It has not helped, and repeating it keeps the model
    from finding a fix of its own.
    """
    fault = fault_of(start.model_copy(update={"scope": begin.scope}), failure, tool, arguments)
    if any(given.cluster == fault.cluster and given.cured for given in begin.lessons):
        return None
    return await memory.cure_for(fault.cluster, start.shares_text(begin.scope))
