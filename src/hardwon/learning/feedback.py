"""Records feedback on a run, and turns it into examples, a lesson or a failure."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace
from typing import TypedDict

from pydantic import JsonValue

from hardwon import limits
from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.records import Example, RunStart
from hardwon.core.teachings import CONFIRMED, GOOD, SHARED, Feedback, Pattern, Teaching, feedback_id
from hardwon.errors import HardwonError, UsageError
from hardwon.journal.journal import Journal, RunErased
from hardwon.journal.run_tree import RunTree, read_tree
from hardwon.journal.teachings import TeachingStore
from hardwon.learning import clusters, examples, teachings
from hardwon.learning.examples import ExampleMaker
from hardwon.learning.index import TASK, Index
from hardwon.learning.lesson_text import LONGEST, mask
from hardwon.util.formatting import count
from hardwon.util.text import shorten

_MARKED_WRONG = "The answer was marked as wrong."


class FeedbackOptions(TypedDict, total=False):
    comment: str | None
    """What later runs should know. It becomes a lesson."""
    correction: JsonValue
    """The right answer, as text or as a JSON value. It becomes an example."""
    share: bool
    """Whether every scope of the project may see what the feedback teaches."""
    by: str | None
    source: str | None
    """The name of the data set that the run's case came from, by which `withdraw` finds the feedback."""
    reason: str | None
    """A scorer's reason. Bad answers are grouped by it, and no model is shown it."""
    hint: str | None
    """Text that was added to the request to help the model. It is left out of the example."""
    teach: bool | None
    """Whether later runs learn from the feedback. By default they do, unless the run had `learn=False`."""


@dataclass(frozen=True)
class FeedbackResult:
    """What became of a run's feedback."""

    id: str
    """The run's execution id."""
    score: float
    examples: list[str]
    """The ids of the examples that it made."""
    lesson: str | None
    """The id of the lesson that its comment made."""
    failure: str | None
    """The id of the failure that its bad score made."""
    seen_by: str
    """A sentence that says what was learnt and which runs will see it, or why nothing was learnt."""


async def give(
    index: Index | None, journal: Journal, execution: str, score: float, options: FeedbackOptions
) -> FeedbackResult:
    """Store feedback on an ended run, in place of any earlier feedback on it."""
    tree = await read_tree(journal.run(execution))
    if tree is None or tree.end is None:
        raise HardwonError(f"{execution} has not ended, or is no longer stored. Feedback is for a run that has ended.")
    start, feedback = tree.start, _checked(journal, tree.start, score, options)
    share = bool(options.get("share"))
    teaches = share or start.learn if (chosen := options.get("teach")) is None else chosen
    maker = ExampleMaker(tree, share, journal.scrub(options.get("hint") or ""))

    possible = _examples(maker, feedback) if teaches else []
    made = [example for example in possible if start.shares_text(example.scope)]
    lesson_scope = SHARED if share else start.scope
    lesson = mask(feedback.comment, LONGEST) if teaches and start.shares_text(lesson_scope) else ""
    patterns = _patterns(maker, feedback, lesson, lesson_scope)
    if feedback.score < GOOD and teaches:
        feedback = feedback.model_copy(update=_wrong_answers(maker))

    earlier = await TeachingStore(journal).feedback_on(execution)
    record = Teaching(
        id=feedback_id(execution),
        time=time.time(),
        scopes=list(dict.fromkeys([start.scope, *(step.begin.scope for step in tree.steps)])),
        source=options.get("source"),
        was_shared=share or bool(earlier and earlier.was_shared),
        feedback=feedback,
        examples=made,
        patterns=patterns,
    )
    await teachings.save(index, journal, {record.id: record})
    if await journal.is_erased(execution):  # `forget` erased the run meanwhile, and may have missed this record
        await teachings.save(index, journal, {record.id: None})
        raise RunErased(f"{execution} has been erased, so the feedback was not kept.")
    is_private = teaches and (len(made) < len(possible) or bool(feedback.comment and not lesson))
    return FeedbackResult(
        id=execution,
        score=feedback.score,
        examples=[example.id for example in made],
        lesson=next((pattern.id for pattern in patterns if pattern.lesson), None),
        failure=next((pattern.id for pattern in patterns if pattern.type == FailureKind.BAD_ANSWER), None),
        seen_by=describe(record) or _why_nothing_is_learnt(tree, feedback, teaches, is_private),
    )


def describe(record: Teaching) -> str:
    """Return a sentence that says what some feedback teaches and to whom, or nothing if it teaches nothing."""
    lessons = [pattern for pattern in record.patterns if pattern.lesson]
    learnt = [count(len(items), noun) for items, noun in ((record.examples, "example"), (lessons, "lesson")) if items]
    scopes = sorted({example.scope for example in record.examples} | {pattern.scope for pattern in lessons})
    return f"{audience(scopes)} may be shown {' and '.join(learnt)} from this run." if learnt else ""


def audience(scopes: list[str]) -> str:
    """Return the start of a sentence that names the runs which read some scopes."""
    if SHARED in scopes:
        return "Runs in every scope of this project"
    return f"Runs in the {'scope' if len(scopes) == 1 else 'scopes'} {shorten(', '.join(map(repr, scopes)), 200)}"


def _checked(journal: Journal, start: RunStart, score: float, options: FeedbackOptions) -> Feedback:
    """Validate a caller's feedback, and return it without secrets."""
    if unknown := options.keys() - FeedbackOptions.__annotations__.keys():
        raise UsageError(f"Feedback takes no {min(unknown)!r}. It takes {', '.join(FeedbackOptions.__annotations__)}.")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise UsageError(f"A score is a number from 0 (wrong) to 1 (right), not {shorten(repr(score), 40)}.")
    for name, longest in (("comment", limits.REASON), ("by", limits.NAME), ("source", limits.NAME)):
        if not isinstance(text := options.get(name) or "", str) or len(text) > longest:
            raise UsageError(f"The feedback's `{name}` must be text of at most {longest:,} characters. Shorten it.")
    correction = options.get("correction")
    if correction is not None and not isinstance(correction, str):
        try:
            correction = json.dumps(correction, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"A correction is text or a JSON value: {error}.") from None
    if correction is not None and not 0 < len(correction := correction.strip()) <= limits.HEAD:
        raise UsageError(f"A correction has 1 to {limits.HEAD:,} characters. Give the right answer, or leave it out.")
    return Feedback(
        execution=start.execution,
        score=float(score),
        comment=journal.scrub(options.get("comment") or "").strip(),
        correction=correction and journal.scrub(correction),
        reason=journal.scrub(options.get("reason") or "")[: limits.REASON],
        by=options.get("by"),
        run_time=start.time,
        holdout=start.holdout,
        is_counted=not options.get("hint") and (start.lessons or bool(start.holdout)),
    )


def _examples(maker: ExampleMaker, feedback: Feedback) -> list[Example]:
    """Return the examples that the feedback verifies. A correction takes the place of the run's own answer."""
    if feedback.correction is not None:
        corrected = maker.corrected(feedback.correction)
        return [corrected] if corrected else []
    is_completed = maker.tree.end is not None and maker.tree.end.status == "completed"
    return maker.confirmed() if is_completed and feedback.score >= CONFIRMED else []


def _wrong_answers(maker: ExampleMaker) -> dict[str, str]:
    """Return the fields of a bad score that hide the older examples with the run's answer.

    A shared example is hidden from other scopes only if the feedback is shared too.
    """
    fields: dict[str, str] = {}
    if (step := maker.answering_step) is None:
        return fields
    shares_text = maker.tree.start.shares_text
    own, shared = (replace(maker, share=share).as_it_ran(step) for share in (False, True))
    if own and shares_text(own.scope):
        fields["wrong_answer"] = examples.answer_key(own)
    if shared and shares_text(scope := SHARED if maker.share else step.begin.scope):
        fields["wrong_shared_answer"] = examples.answer_key(shared) + scope
    return fields


def _patterns(maker: ExampleMaker, feedback: Feedback, lesson: str, lesson_scope: str) -> list[Pattern]:
    """Return the failure that a bad score makes, and the lesson that a comment makes. In one scope they are one."""
    start, end, step = maker.tree.start, maker.tree.end, maker.answering_step
    request = start.request.head.replace(maker.hint, "")

    def pattern(kind: FailureKind, scope: str, message: str, signature: str, text: str) -> Pattern:
        cluster = ids.digest(start.project, scope, kind, text or (start.chain.name, signature))
        return Pattern(
            id=f"failure-{ids.started_ms(start.execution)}-{ids.digest(start.execution, cluster)[:12]}",
            cluster=f"cluster-{cluster[:16]}",
            scope=scope,
            type=kind,
            message=message,
            signature=signature,
            request=request[:TASK],
            lesson=text,
            agent=step.begin.step.agent_name if step else None,
        )

    patterns = []
    if feedback.score < GOOD:
        message = feedback.comment or feedback.reason or _MARKED_WRONG
        particular = (request, feedback.correction, end and end.answer and end.answer.head)
        signature = f"{start.chain.name}: {clusters.signature(message, particular)}"
        own_lesson = lesson if lesson_scope == start.scope else ""
        patterns.append(pattern(FailureKind.BAD_ANSWER, start.scope, message, signature, own_lesson))
    if lesson and not any(made.lesson for made in patterns):
        patterns.append(pattern(FailureKind.TAUGHT, lesson_scope, lesson, clusters.WRITTEN_BY_A_PERSON, lesson))
    return patterns


def _why_nothing_is_learnt(tree: RunTree, feedback: Feedback, teaches: bool, is_private: bool) -> str:
    if not teaches:
        return "No other run will see it, as this run was started with learning off. Use --share to teach from it."
    if is_private:
        return (
            "No other run will see it, as this run has no scope. Use --share to give it to every scope, "
            'or name a scope for later runs, such as scope = "team" in hardwon.toml.'
        )
    is_completed = tree.end is not None and tree.end.status == "completed"
    if feedback.correction is None and not (is_completed and feedback.score >= CONFIRMED):
        return f"It makes no example. That takes a correction, or a completed run with a score of {CONFIRMED} or more."
    return (
        "It makes no example. That takes an agent step that gave the answer, had no files, and has at most "
        f"{examples.LONGEST:,} characters in its task, calls and answer."
    )
