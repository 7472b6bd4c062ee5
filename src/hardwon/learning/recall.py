"""Searches the graph for the lessons, the approach and the past runs that fit a request.

This module finds and scores the candidates. `lesson_selection` chooses among them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hardwon.agent import prompts
from hardwon.core.records import Approach, Lesson
from hardwon.embeddings import EmbedderUnavailable
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import KINDS
from hardwon.learning import word_similarity
from hardwon.learning.index import Index, embedding_text
from hardwon.learning.lesson_selection import (
    MOST_LESSONS,
    Candidate,
    choose_approach,
    choose_lessons,
    evidence_of,
    shown_score,
)
from hardwon.learning.lesson_text import mask
from hardwon.learning.quoting import quote

SCANNED = 500
"""A scope with at most this many vectors is searched exactly, because an approximate index can miss some."""

_RESCORED = 8
"""How many of the nearest candidates are kept and rescored."""
_CANDIDATE_MARGIN = 0.2
"""How far below the threshold a candidate's cosine may be for the candidate to be rescored."""


@dataclass(frozen=True)
class Recalled:
    """The lessons and the approach that were chosen for a request."""

    lessons: list[Lesson] = field(default_factory=list)
    approach: Approach | None = None


@dataclass
class Memory:
    """A project's stored lessons. `threshold` is the score that the best lesson needs for any to be given."""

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
        """Return the lessons and the approach for a request.

        Raises GraphUnavailable. With `tools`, only what applies to a step with those tools is returned. What the
        execution `not_from` taught is left out. The lessons include values only if the run named its scope (`named`).
        """
        graph, space = self.index.graph, self.index.space(scope)
        (stored_counts,) = await graph.run("memory_size", scope=scope, space=space, limit=SCANNED + 1)
        if not (stored_counts["failures"] or stored_counts["successes"]):
            return Recalled()
        (understood,) = await self._understood([request])
        embedding = await self.index.embed_request(scope, request) if understood else None

        async def candidates(kind: str) -> list[Candidate]:
            if not stored_counts[KINDS[kind]]:
                return []
            if embedding is None:
                source = "words"
            elif stored_counts[f"embedded_{KINDS[kind]}"] <= SCANNED:
                source = "scan"
            else:
                source = "index"
            rows = await graph.similar(
                kind,
                source,
                search=self.index.search(scope, request),
                vector=embedding and embedding["vector"],
                space=embedding and space,
                floor=self.threshold - _CANDIDATE_MARGIN,
                scope=scope,
                tools=tools,
                not_from=not_from,
                step=step,
            )
            active = [row for row in rows if not evidence_of(row).retired]
            return await self._scored(request, active, rescore=kind == "failure")

        lessons = await self.lessons(choose_lessons(await candidates("failure"), self.threshold), named)
        return Recalled(lessons, choose_approach(await candidates("success"), self.threshold))

    async def lessons(self, scores: Mapping[str, float], named: bool) -> list[Lesson]:
        """Return the lessons of the failures whose ids are the keys of `scores`, in that order.

        Lessons that were erased or retired are left out, and so are those that say nothing without their values.
        """
        rows = await self.index.graph.run("lessons", ids=list(scores)) if scores else []
        by_id = {row["failure"]["id"]: row for row in rows if not evidence_of(row["cluster"]).retired}
        quoted = [
            await quote(by_id[id]["failure"], by_id[id]["cluster"], shown_score(score), named, self.index.redactor)
            for id, score in scores.items()
            if id in by_id
        ]
        # Errors that differ only in a name are in different clusters, but their lessons are equal once values are
        # removed. Only the first of those is kept.
        distinct: dict[str, Lesson] = {}
        for lesson in filter(None, quoted):
            was_redacted = not lesson.has_values and lesson.execution_id
            distinct.setdefault(lesson.lesson if was_redacted else lesson.id, lesson)
        return list(distinct.values())

    async def cure_for(self, cluster: str, named: bool) -> Lesson | None:
        """Return the lesson of an error that was solved before, or that a person has written one for."""
        rows = await self.index.graph.run("cure", cluster=cluster)
        return next(iter(await self.lessons({row["id"]: 1.0 for row in rows}, named)), None)

    async def _understood(self, requests: Sequence[str]) -> list[bool]:
        """Return, for each request, whether the embedding model knows its language."""
        if self.index.embedder:
            with suppress(EmbedderUnavailable):
                return await self.index.embedder.understands([embedding_text(request) for request in requests])
        return [True] * len(requests)

    async def _scored(self, request: str, rows: list[Row], rescore: bool) -> list[Candidate]:
        """Score the candidates and return them best first. One with no comparable vector is scored by its words."""
        if not rows:
            return []
        scored, near = [], []
        request_understood, *stored = await self._understood([request, *(row["request"] for row in rows)])
        for row, understood in zip(rows, stored, strict=True):
            if understood and row["cosine"] is not None:
                near.append(row)
            else:
                shared = word_similarity.resemblance(
                    request, row["request"], row["terms"], english=request_understood and understood
                )
                scored.append((shared - word_similarity.THRESHOLD + self.threshold, row))
        near = near[:_RESCORED]
        scores = [row["cosine"] for row in near]
        if near and rescore and self.index.embedder:
            with suppress(EmbedderUnavailable):
                scores = await self.index.embedder.rescore(
                    embedding_text(request), [embedding_text(r["request"]) for r in near], scores
                )
        return sorted(
            [*scored, *zip(scores, near, strict=True)], key=lambda pair: (pair[0], pair[1]["time"]), reverse=True
        )


async def describe_past_runs(memory: Memory | None, query: str, scope: str, named: bool) -> str:
    """Return the result of the `past_runs` tool: the earlier runs and the lessons that resemble a query.

    A run that named no scope is shown no other runs, and gets only lessons without values.
    """
    if memory is None:
        return "No record of earlier runs is kept."
    try:
        search = memory.index.search(scope, query)
        rows = await memory.index.graph.run("similar_executions", search=search, scope=scope) if named else []
        lessons = (await memory.recall(query, scope, named=named)).lessons
    except GraphUnavailable:
        return "The record of earlier runs cannot be reached. Go on without it."
    scored = sorted(
        (
            (word_similarity.resemblance(query, row["request"], row["terms"]), row["time"], n)
            for n, row in enumerate(rows)
        ),
        reverse=True,
    )
    runs = [
        {"status": row["status"], "request": mask(row["request"], 300), "outcome": mask(row["outcome"] or "", 600)}
        for row in (rows[n] for score, _, n in scored[:MOST_LESSONS] if score >= word_similarity.THRESHOLD)
    ]
    return prompts.render("past_runs", runs=runs, lessons=lessons)
