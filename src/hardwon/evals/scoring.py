"""Runs and scores one trial, practises a case that did not pass, and records the scores as feedback."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from hardwon import limits
from hardwon.core.evals import EvalPlan, PracticeRun, Trial
from hardwon.core.inputs import RunInput
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd, ToolCall, Usage
from hardwon.core.result import Result
from hardwon.core.teachings import CONFIRMED
from hardwon.evals.cases import Case
from hardwon.evals.design import Design
from hardwon.evals.faults import finish
from hardwon.evals.judge import Judge
from hardwon.evals.practice import COPIES_FROM_HINT, copies_from_hint
from hardwon.evals.runs import Runs, error_type
from hardwon.evals.scorers import Score, ToolUse
from hardwon.graph.connection import GraphUnavailable
from hardwon.journal.run_journal import RunJournal
from hardwon.journal.run_tree import read_tree


@dataclass(frozen=True)
class _Attempt:
    """A scored run of a case."""

    result: Result
    score: Score
    hint: str = ""
    judging: Usage | None = None
    judge_error: str | None = None


@dataclass(frozen=True)
class Scoring:
    """Makes the trials of one eval. Each step is safe to repeat, and raises HardwonError if the eval must pause."""

    runs: Runs
    design: Design
    plan: EvalPlan

    def awaited_by(self, number: int) -> range:
        """Return the trials that must be scored first. A trial that teaches waits for the others of its case."""
        _, column = self.plan.place(number)
        return range(number - column, number) if self.design.input(self.plan, number)[1].learn else range(0)

    async def run(self, number: int) -> Trial:
        _, given = self.design.input(self.plan, number)
        if await self._is_stored_example(given):
            given = given.model_copy(update={"metadata": given.metadata | {"seen": True}})
        return await self._trial(number, await finish(self.runs, given, self.plan.workflow_id(number)), None)

    async def rescore(self, number: int, earlier: Trial) -> Trial | None:
        """Score a finished trial with the current scorer. Return None if its run was erased."""
        run = self.runs.client.journal.run(earlier.execution)
        start, end = await self.runs.start_of(run.execution), await run.get(RUN_END, RunEnd, fresh=True)
        if start is None or end is None:
            return None
        result = await run.result(start, end)
        return await self._trial(number, result, earlier)

    async def _is_stored_example(self, given: RunInput) -> bool:
        client = self.runs.client
        if given.lessons and client.keeps_graph:
            with suppress(GraphUnavailable):  # the run then gets no examples either
                return await client.memory.has_example(given.request, scope=given.scope)
        return False

    async def _trial(self, number: int, result: Result, earlier: Trial | None) -> Trial:
        (case, given), id = self.design.input(self.plan, number), self.plan.workflow_id(number)
        attempts = [first := await self._score(case, given, id, result)]
        while given.learn and len(attempts) < self.design.practice.attempts:
            was_made = earlier is not None and len(attempts) <= len(earlier.practice)
            if not was_made and any(attempt.score.passed or attempt.judge_error for attempt in attempts):
                break
            attempts.append(await self._practise(case, given, id, attempts))
        await self._give_feedback(case, given.learn, attempts)
        usage, took = await self.runs.spent(result)
        judging = [each.judging for each in (earlier, *attempts) if each and each.judging]
        return Trial(
            execution=result.id,
            passed=first.score.passed,
            score=first.score.value,
            scorer=self.design.scorer.code,
            error=error_type(result),
            usage=usage,
            duration_ms=took,
            judging=Usage.sum(judging) if judging else None,
            judge_error=first.judge_error,
            practice=[
                PracticeRun(
                    execution=attempt.result.id,
                    passed=attempt.score.passed,
                    usage=(await self.runs.spent(attempt.result))[0],
                )
                for attempt in attempts[1:]
            ],
        )

    async def _practise(self, case: Case, given: RunInput, id: str, attempts: list[_Attempt]) -> _Attempt:
        """Run a case again with a hint. The run itself teaches nothing, because a lesson would quote the hint."""
        hint, number = self.design.practice.hint(case, attempts[-1].score), len(attempts) + 1
        metadata = given.metadata | {"attempt": number, "started_by": attempts[0].result.id}
        hinted = given.model_copy(update={"request": case.request + hint, "metadata": metadata, "learn": False})
        id = f"{id}-a{number}"
        result = await finish(self.runs, hinted, id)
        run = self.runs.client.journal.run(result.id)
        if start := await self.runs.start_of(result.id):
            # An earlier process may have started the run with another hint, and secrets are taken out of a request.
            hint = (await run.text(start.request)).removeprefix(run.journal.scrub(case.request))
        attempt = await self._score(case, given, id, result, hint)
        if attempt.score.passed and copies_from_hint(hint, given, await tool_uses(run)):
            return replace(attempt, score=Score(0, COPIES_FROM_HINT))
        return attempt

    async def _score(self, case: Case, given: RunInput, id: str, result: Result, hint: str = "") -> _Attempt:
        scorer, answer = self.design.scorer, result.answer or ""
        if result.status != "completed":
            return _Attempt(result, Score(0), hint)
        if not isinstance(scorer, Judge):
            calls = await tool_uses(self.runs.client.journal.run(result.id)) if scorer.reads_calls else ()
            return _Attempt(result, await scorer.score(answer, case, calls), hint)
        # With `started_by`, forgetting the judged run erases the judge's copy of its text.
        metadata = {"eval": self.plan.id, "case": case.id, "judge": scorer.name, "started_by": result.id}
        grading = scorer.input_for(case, answer, given).model_copy(update={"metadata": metadata})
        verdict = await finish(self.runs, grading, f"{id}-j{scorer.code[:8]}")
        usage, _ = await self.runs.spent(verdict)
        return _Attempt(result, scorer.score_of(verdict) or Score(0), hint, usage, error_type(verdict))

    async def _give_feedback(self, case: Case, teaches: bool, attempts: list[_Attempt]) -> None:
        """Record each score on its run. A run that passed with a hint is a better example than the bare correction."""
        is_confirmed = any(attempt.score.value >= CONFIRMED for attempt in attempts)
        correction = self.design.practice.correction(case) if teaches and not is_confirmed else None
        for attempt in attempts:
            result = attempt.result
            is_scored = result.status == "completed" or (teaches and result.status == "failed")
            if is_scored and not attempt.judge_error and await self.runs.start_of(result.id):
                await self.runs.client.feedback(
                    result.id,
                    attempt.score.value,
                    reason=attempt.score.reason if result.error is None else "The run failed.",
                    correction=correction if attempt is attempts[0] else None,
                    hint=attempt.hint,
                    teach=teaches,
                    share=teaches and self.design.practice.share,
                    by=self.plan.scorer[: limits.NAME],
                    source=self.plan.source[: limits.NAME],
                )


def audience(design: Design, project_scope: str | None) -> str:
    """Return a sentence that says which runs will be given the examples that an eval learns."""
    if design.practice.share:
        return "Every scope of the project will be given the examples that this eval learns."
    default = design.variants[-1].input.scope or project_scope
    if unscoped := sum(not (case.scope or default) for case in design.data.cases):
        return (
            f"{unscoped:,} of {len(design.data.cases):,} cases name no scope, so no run will be given their examples. "
            "To learn from their answers, pass --scope NAME, or --share for every scope."
        )
    return "The examples that this eval learns will be given to runs in the scope of their case."


async def tool_uses(run: RunJournal) -> list[ToolUse]:
    """Return a run's tool calls, in the order in which they began."""
    tree = await read_tree(run)
    calls = [
        call for step in (tree.steps if tree else ()) for call in step.calls.values() if isinstance(call, ToolCall)
    ]
    return [
        ToolUse(
            name=call.name,
            arguments=await run.value(call.arguments),
            result=await run.text(call.output),
            failed=call.failure is not None,
            run=call.reused_from or run.execution,
        )
        for call in sorted(calls, key=lambda call: call.time)
    ]
