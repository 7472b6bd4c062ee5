"""Choosing the lessons, the approach and the past runs that fit a request."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hardwon import prompts
from hardwon.core.records import Approach, Lesson
from hardwon.embeddings import EmbedderUnavailable
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import KINDS
from hardwon.learning import words
from hardwon.learning.clusters import Evidence
from hardwon.learning.index import Index, meaning
from hardwon.learning.lessons import mask

MOST = 3
SCANNED = 500
"""A scope with no more than this is searched exactly. An approximate index can miss a few among very many."""

_RESCORED = 8
_CANDIDATE_MARGIN = 0.2
"""How far below the threshold a cosine may be and still get a closer look."""
_BESIDE_A_CURE = 0.1
_SYMPTOMS = ("MaxTurnsExceeded", "AgentStuck", "UnknownTool", "BadArguments", "MalformedReply")
"""The errors of an agent that has lost its way. Quoted without a cure, they lead the next one the same way."""
_CLOSE_CALL = 0.15
"""When the best lesson clears the threshold, one within this of it may well be the right one."""
_APPROACH_MARGIN = 0.1
"""An approach steers a run more than a warning does, so it must be this much closer."""
_EVIDENCE_WEIGHT = 0.2


@dataclass(frozen=True)
class Recalled:
    lessons: list[Lesson] = field(default_factory=list)
    approach: Approach | None = None


@dataclass
class Memory:
    index: Index
    threshold: float

    async def recall(
        self, request: str, scope: str, tools: Sequence[str] | None = None, not_from: str = "", step: str | None = None
    ) -> Recalled:
        """With `tools`, only what concerns a step that has those is recalled. Raises GraphUnavailable."""
        graph, space = self.index.graph, self.index.space(scope)
        (held,) = await graph.run("memory_size", scope=scope, space=space, limit=SCANNED + 1)
        if not (held["failures"] or held["successes"]):
            return Recalled()
        placing = await self.index.placing(scope, request)

        async def candidates(kind: str) -> list[tuple[float, Row]]:
            if not held[KINDS[kind]]:
                return []
            source = "words" if placing is None else "scan" if held[f"embedded_{KINDS[kind]}"] <= SCANNED else "index"
            rows = await graph.similar(
                kind,
                source,
                search=self.index.search(scope, request),
                vector=placing and placing["vector"],
                space=placing and space,
                floor=self.threshold - _CANDIDATE_MARGIN,
                scope=scope,
                tools=tools,
                not_from=not_from,
                step=step,
            )
            return await self._scored(request, [row for row in rows if not _evidence(row).retired], kind == "failure")

        return Recalled(self._lessons(await candidates("failure")), self._approach(await candidates("success")))

    async def cure_for(self, cluster: str) -> Lesson | None:
        """Return the lesson of an error that was solved before, or that a person has written one for."""
        rows = await self.index.graph.run("cure", cluster=cluster)
        return _lesson(1.0, rows[0]) if rows and not _evidence(rows[0]).retired else None

    async def _scored(self, request: str, rows: list[Row], closely: bool) -> list[tuple[float, Row]]:
        """Return the candidates, best first. Those with no comparable vector are judged by their words."""
        wanted = words.terms(request)
        scored = [
            (words.similarity(wanted, row["terms"]) - words.THRESHOLD + self.threshold, row)
            for row in rows
            if row["cosine"] is None
        ]
        near = [row for row in rows if row["cosine"] is not None][:_RESCORED]
        scores = [row["cosine"] for row in near]
        if near and closely and self.index.embedder:
            with suppress(EmbedderUnavailable):
                scores = await self.index.embedder.rescore(
                    meaning(request), [meaning(r["request"]) for r in near], scores
                )
        return sorted(
            [*scored, *zip(scores, near, strict=True)], key=lambda pair: (pair[0], pair[1]["time"]), reverse=True
        )

    def _lessons(self, scored: list[tuple[float, Row]]) -> list[Lesson]:
        if not scored or scored[0][0] < self.threshold:
            return []
        best: dict[str, tuple[float, Row]] = {}
        for score, row in scored:
            if score >= min(self.threshold, scored[0][0] - _CLOSE_CALL):
                best.setdefault(row["cluster"], (score, row))
        ranked = sorted(best.values(), key=lambda pair: -pair[0] - _EVIDENCE_WEIGHT * _evidence(pair[1]).helps)
        # Where it is known what works, looser matches and mere symptoms only distract.
        if cure := max((score for score, row in ranked if row["cured"]), default=None):
            close = [(score, row) for score, row in ranked if score >= cure - _BESIDE_A_CURE or row["taught"]]
            ranked = [
                (score, row)
                for score, row in close
                if row["cured"] or row["taught"] or row["errorType"] not in _SYMPTOMS
            ]
        return [_lesson(*pair) for pair in ranked[:MOST]]

    def _approach(self, scored: list[tuple[float, Row]]) -> Approach | None:
        if not scored or scored[0][0] < min(1.0, self.threshold + _APPROACH_MARGIN):
            return None
        score, row = scored[0]
        return Approach(id=row["id"], execution_id=row["executionId"], tools=row["sequence"], score=_shown(score))


async def describe_past_runs(memory: Memory | None, query: str, scope: str) -> str:
    if memory is None:
        return "No record of earlier runs is kept."
    try:
        rows = await memory.index.graph.run("similar_executions", search=memory.index.search(scope, query), scope=scope)
        lessons = (await memory.recall(query, scope)).lessons
    except GraphUnavailable:
        return "The record of earlier runs cannot be reached. Go on without it."
    wanted = words.terms(query)
    scored = sorted(
        ((words.similarity(wanted, row["terms"]), row["time"], n) for n, row in enumerate(rows)), reverse=True
    )
    runs = [
        {"status": row["status"], "request": mask(row["request"], 300), "outcome": mask(row["outcome"] or "", 600)}
        for row in (rows[n] for score, _, n in scored[:MOST] if score >= words.THRESHOLD)
    ]
    return prompts.render("past_runs", runs=runs, lessons=lessons)


def _evidence(row: Row) -> Evidence:
    return Evidence(row.get("tested") or 0, row.get("recurred") or 0, bool(row.get("withdrawn")))


def _lesson(score: float, row: Row) -> Lesson:
    return Lesson(
        id=row["id"],
        execution_id=row["executionId"],
        error_message=mask(row["errorMessage"], 300),
        lesson=row["lesson"],
        score=_shown(score),
        cluster=row["cluster"],
        tool=row["tool"],
        request=mask(row["source"] or "", 300),
        failing_call=row["failingCall"],
    )


def _shown(score: float) -> float:
    return round(min(1.0, score), 2)
