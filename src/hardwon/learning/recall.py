"""Searches the graph for the lessons, the approach, the examples and the past runs that fit a request.

This module finds and scores the candidates. `lesson_selection` and `example_selection` choose among them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hardwon.agent import prompts
from hardwon.core.records import Approach, Example, Lesson
from hardwon.core.teachings import SHARED
from hardwon.embeddings import EmbedderUnavailable
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import KINDS
from hardwon.learning import curation, word_similarity
from hardwon.learning.example_selection import ExampleLimits, choose_examples, labels_of
from hardwon.learning.examples import answer_key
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
_CANDIDATES_AN_EXAMPLE = 3
"""How many candidates are read for each example that a step may get, as some will not apply or not fit."""
_CANDIDATE_MARGIN = 0.2
"""How far below the threshold a candidate's cosine may be for the candidate to be rescored."""


@dataclass(frozen=True)
class Recalled:
    """The lessons, the approach and the examples that were chosen for a request."""

    lessons: list[Lesson] = field(default_factory=list)
    approach: Approach | None = None
    examples: list[Example] = field(default_factory=list)


@dataclass
class Memory:
    """A project's lessons and examples. `threshold` is the score that the best lesson needs for any to be given."""

    index: Index
    threshold: float
    example_limits: ExampleLimits

    async def recall(
        self,
        request: str,
        scope: str,
        tools: Sequence[str] | None = None,
        not_from: str = "",
        step: str | None = None,
        *,
        named: bool = False,
        examples: Sequence[Example] = (),
    ) -> Recalled:
        """Return the lessons and the approach for a request.

        Raises GraphUnavailable. With `tools`, only what applies to a step with those tools is returned. What the
        execution `not_from` taught is left out. The lessons include values only if the run named its scope (`named`).

        If the step's `examples` show tool calls, it gets no approach and only the lessons that came from a person. The
        others are from runs that nobody verified. A known cure is still shown with its error, if that occurs.
        """
        from_people = any(example.calls for example in examples)
        filters = {"tools": tools, "not_from": not_from, "step": step, "from_people": from_people}
        wanted = ["failure"] if from_people else list(KINDS)
        found: dict[str, list[Candidate]] = {kind: [] for kind in KINDS}
        for stored in await self._sizes(scope):
            if not (kinds := [kind for kind in wanted if stored[KINDS[kind]]]):
                continue
            search = await self._search(request, stored["scope"], self.threshold)
            for kind in kinds:
                is_small = stored[f"embedded_{KINDS[kind]}"] <= SCANNED
                source = "words" if search["vector"] is None else "scan" if is_small else "index"
                rows = await self.index.graph.similar(kind, source, **search, **filters)
                active = [row for row in rows if not evidence_of(row).retired]
                found[kind] += await self._scored(request, active, self.threshold, rescore=kind == "failure")
        failures = sorted(found["failure"], key=lambda candidate: candidate[0], reverse=True)
        lessons = await self.lessons(choose_lessons(failures, self.threshold), named)
        return Recalled(lessons, choose_approach(found["success"], self.threshold), list(examples))

    async def examples(
        self, request: str, scope: str, tools: Sequence[str] | None, targets: Sequence[str] | None, *, named: bool
    ) -> list[Example]:
        """Return the verified examples for a request, in the order that a model reads them. Raises GraphUnavailable.

        `targets` names the steps whose examples apply, and None stands for all steps.
        """
        graph, limits, embedder = self.index.graph, self.example_limits, self.index.embedder
        if not limits.count:
            return []
        of_step = "of_any_step" if targets is None else "of_step"
        sizes = await graph.run_parts(
            ["UNWIND $scopes AS scope CALL (scope) {", of_step, "count_examples"],
            "example",
            scopes=[scope, SHARED],
            targets=targets,
            limit=SCANNED + 1,
            model=embedder.name if embedder else "",
        )
        filters = {"tools": tools, "targets": targets, "named": named, "most": _CANDIDATES_AN_EXAMPLE * limits.count}
        found: list[Candidate] = []
        for stored in sizes:
            search = await self._search(request, stored["scope"], limits.threshold)
            if search["vector"] is None:
                sources = ["from_words"]
            elif stored["count"] <= SCANNED:
                sources = ["from_words", "UNION WITH $scope AS scope", of_step, "AND n.space = $space RETURN n"]
            else:  # among this many, the search by words is slow, and is needed only for examples with no vector
                sources = ["from_example_index", *(["UNION", "from_words"] if stored["unembedded"] else [])]
            query = ["CALL () {", *sources, "}", "example_candidates", "not_called_wrong", "describe_examples"]
            rows = await graph.run_parts(query, "example", scopes=[scope, SHARED], **search, **filters)
            found += await self._scored(request, rows, limits.threshold, rescore=False)
        return choose_examples(found, limits, await self._label_scores(request, found))

    async def still_stored(self, examples: Sequence[Example], scope: str) -> list[Example]:
        """Return those of a step's earlier examples that have not been changed, withdrawn or called wrong since."""
        wanted = [{"id": example.id, "answerKey": answer_key(example)} for example in examples]
        query = ["stored_examples", "not_called_wrong", "RETURN n.id AS id"]
        rows = await self.index.graph.run_parts(query, "example", wanted=wanted, scopes=[scope, SHARED])
        stored = {row["id"] for row in rows}
        return [example for example in examples if example.id in stored and example.scope in (scope, SHARED)]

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

    async def still_given(self, lessons: Sequence[Lesson]) -> list[Lesson]:
        """Return some lessons without those that have been retired."""
        retired = await curation.retired(self.index.graph, lessons)
        return [lesson for lesson in lessons if lesson.cluster not in retired]

    async def cure_for(self, cluster: str, named: bool) -> Lesson | None:
        """Return the lesson of an error that was solved before, or that a person has written one for."""
        rows = await self.index.graph.run("cure", cluster=cluster)
        return next(iter(await self.lessons({row["id"]: 1.0 for row in rows}, named)), None)

    async def _label_scores(self, request: str, candidates: Sequence[Candidate]) -> dict[str, float] | None:
        """Return how much each candidate's answer resembles a request, if the answers are comparable labels."""
        embedder, labels = self.index.embedder, labels_of(candidates)
        if embedder and len(labels) > 1 and all(row["cosine"] is not None for _, row in candidates):
            with suppress(EmbedderUnavailable):
                if cosines := await embedder.cosines(embedding_text(request), labels):
                    return dict(zip(labels, cosines, strict=True))
        return None

    async def _sizes(self, scope: str) -> list[Row]:
        """Return how many lessons and approaches a scope has, and how many are shared with every scope."""
        scopes = [{"scope": name, "space": self.index.space(name)} for name in (scope, SHARED)]
        return await self.index.graph.run("memory_size", scopes=scopes, limit=SCANNED + 1)

    async def _search(self, request: str, scope: str, threshold: float) -> Row:
        """Return the parameters of a search in a scope. Its `vector` is None if only words can be compared."""
        (understood,) = await self._understood([request])
        embedding = await self.index.embed_request(scope, request) if understood else None
        return {
            "search": self.index.search(scope, request),
            "vector": embedding and embedding["vector"],
            "space": embedding and embedding["space"],
            "floor": threshold - _CANDIDATE_MARGIN,
            "scope": scope,
        }

    async def _understood(self, requests: Sequence[str]) -> list[bool]:
        """Return, for each request, whether the embedding model knows its language."""
        if self.index.embedder:
            with suppress(EmbedderUnavailable):
                return await self.index.embedder.understands([embedding_text(request) for request in requests])
        return [True] * len(requests)

    async def _scored(self, request: str, rows: list[Row], threshold: float, rescore: bool) -> list[Candidate]:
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
                scored.append((shared - word_similarity.THRESHOLD + threshold, row))
        near = near[:_RESCORED] if rescore else near
        scores = [row["cosine"] for row in near]
        if near and rescore and self.index.embedder:
            with suppress(EmbedderUnavailable):
                scores = await self.index.embedder.rescore(
                    embedding_text(request), [embedding_text(r["request"]) for r in near], scores
                )
        return sorted(
            [*scored, *zip(scores, near, strict=True)], key=lambda pair: (pair[0], pair[1]["time"]), reverse=True
        )


async def describe_past_runs(memory: Memory | None, query: str, scope: str, named: bool, with_lessons: bool) -> str:
    """Return the result of the `past_runs` tool: the earlier runs and the lessons that resemble a query.

    A run that named no scope is shown no other runs, and gets only lessons without values.
    """
    if memory is None:
        return "No record of earlier runs is kept."
    try:
        search = memory.index.search(scope, query)
        rows = await memory.index.graph.run("similar_executions", search=search, scope=scope) if named else []
        lessons = (await memory.recall(query, scope, named=named)).lessons if with_lessons else []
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
