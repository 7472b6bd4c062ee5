"""Choosing the lessons, the approach and the past runs that fit a request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hardwon.agent import prompts
from hardwon.core.failures import SYMPTOMS
from hardwon.core.records import Approach, Lesson
from hardwon.embeddings import EmbedderUnavailable
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import KINDS
from hardwon.learning import words
from hardwon.learning.clusters import Evidence
from hardwon.learning.index import Index, embedding_text
from hardwon.learning.lessons import mask
from hardwon.learning.quoting import quote

MOST = 3
SCANNED = 500
"""A scope with no more than this is searched exactly. An approximate index can miss a few among very many."""

_RESCORED = 8
_CANDIDATE_MARGIN = 0.2
"""How far below the threshold a cosine may be and still get a closer look."""
_BESIDE_A_CURE = 0.1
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
        self,
        request: str,
        scope: str,
        tools: Sequence[str] | None = None,
        not_from: str = "",
        step: str | None = None,
        *,
        named: bool = False,
    ) -> Recalled:
        """With `tools`, only what concerns a step that has those is recalled. Raises GraphUnavailable.

        Unless the scope was `named`, the lessons have no values.
        """
        graph, space = self.index.graph, self.index.space(scope)
        (held,) = await graph.run("memory_size", scope=scope, space=space, limit=SCANNED + 1)
        if not (held["failures"] or held["successes"]):
            return Recalled()
        (understood,) = await self._understood([request])
        placing = await self.index.placing(scope, request) if understood else None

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

        lessons = await self.lessons(self._chosen(await candidates("failure")), named)
        return Recalled(lessons, self._approach(await candidates("success")))

    async def lessons(self, scores: Mapping[str, float], named: bool) -> list[Lesson]:
        """Return the lessons of these failures, in their order, but for those that were erased or retired."""
        rows = await self.index.graph.run("lessons", ids=list(scores)) if scores else []
        by_id = {row["failure"]["id"]: row for row in rows if not _evidence(row["cluster"]).retired}
        quoted = [
            await quote(by_id[id]["failure"], by_id[id]["cluster"], _shown(score), named, self.index.redactor)
            for id, score in scores.items()
            if id in by_id
        ]
        # Errors that differ only in a name are in different clusters, and read the same without their values.
        distinct: dict[str, Lesson] = {}
        for lesson in quoted:
            distinct.setdefault(lesson.id if lesson.has_values or not lesson.execution_id else lesson.lesson, lesson)
        return list(distinct.values())

    async def cure_for(self, cluster: str, named: bool) -> Lesson | None:
        """Return the lesson of an error that was solved before, or that a person has written one for."""
        rows = await self.index.graph.run("cure", cluster=cluster)
        return next(iter(await self.lessons({row["id"]: 1.0 for row in rows}, named)), None)

    async def _understood(self, requests: Sequence[str]) -> list[bool]:
        """Say of each request whether it is in a language that the embedding model knows."""
        if self.index.embedder:
            with suppress(EmbedderUnavailable):
                return await self.index.embedder.understands([embedding_text(request) for request in requests])
        return [True] * len(requests)

    async def _scored(self, request: str, rows: list[Row], closely: bool) -> list[tuple[float, Row]]:
        """Return the candidates, best first. Those with no comparable vector are judged by their words."""
        if not rows:
            return []
        scored, near = [], []
        asked, *stored = await self._understood([request, *(row["request"] for row in rows)])
        for row, understood in zip(rows, stored, strict=True):
            if understood and row["cosine"] is not None:
                near.append(row)
            else:
                shared = words.resemblance(request, row["request"], row["terms"], english=asked and understood)
                scored.append((shared - words.THRESHOLD + self.threshold, row))
        near = near[:_RESCORED]
        scores = [row["cosine"] for row in near]
        if near and closely and self.index.embedder:
            with suppress(EmbedderUnavailable):
                scores = await self.index.embedder.rescore(
                    embedding_text(request), [embedding_text(r["request"]) for r in near], scores
                )
        return sorted(
            [*scored, *zip(scores, near, strict=True)], key=lambda pair: (pair[0], pair[1]["time"]), reverse=True
        )

    def _chosen(self, scored: list[tuple[float, Row]]) -> dict[str, float]:
        """Return the ids of the failures whose lessons are given, with their scores."""
        if not scored or scored[0][0] < self.threshold:
            return {}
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
                if row["cured"] or row["taught"] or row["errorType"] not in SYMPTOMS
            ]
        return {row["id"]: score for score, row in ranked[:MOST]}

    def _approach(self, scored: list[tuple[float, Row]]) -> Approach | None:
        if not scored or scored[0][0] < min(1.0, self.threshold + _APPROACH_MARGIN):
            return None
        score, row = scored[0]
        return Approach(id=row["id"], execution_id=row["executionId"], tools=row["sequence"], score=_shown(score))


async def describe_past_runs(memory: Memory | None, query: str, scope: str, named: bool) -> str:
    """A run with no scope is told of no other run, and gets only lessons without values."""
    if memory is None:
        return "No record of earlier runs is kept."
    try:
        search = memory.index.search(scope, query)
        rows = await memory.index.graph.run("similar_executions", search=search, scope=scope) if named else []
        lessons = (await memory.recall(query, scope, named=named)).lessons
    except GraphUnavailable:
        return "The record of earlier runs cannot be reached. Go on without it."
    scored = sorted(
        ((words.resemblance(query, row["request"], row["terms"]), row["time"], n) for n, row in enumerate(rows)),
        reverse=True,
    )
    runs = [
        {"status": row["status"], "request": mask(row["request"], 300), "outcome": mask(row["outcome"] or "", 600)}
        for row in (rows[n] for score, _, n in scored[:MOST] if score >= words.THRESHOLD)
    ]
    return prompts.render("past_runs", runs=runs, lessons=lessons)


def _evidence(row: Row) -> Evidence:
    return Evidence(row.get("tested") or 0, row.get("recurred") or 0, bool(row.get("withdrawn")))


def _shown(score: float) -> float:
    return round(min(1.0, score), 2)
