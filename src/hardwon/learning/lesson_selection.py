"""Chooses which lessons and which approach a step is given, from the candidates that `recall` has scored."""

from __future__ import annotations

from hardwon.core.records import Approach
from hardwon.graph.connection import Row
from hardwon.learning.clusters import Evidence

Candidate = tuple[float, Row]
"""How similar a stored request is to the current one, and the failure or success that is stored with it."""

MOST_LESSONS = 3
"""The most lessons that one search gives."""

_RUNNER_UP_MARGIN = 0.15
"""Once the best lesson reaches the threshold, lessons that score within this margin of it qualify too."""
_APPROACH_MARGIN = 0.1
"""An approach must beat the threshold by this margin, because it steers a run more than a lesson does."""
_EVIDENCE_WEIGHT = 0.2
"""How much a lesson's record of helping counts in its rank, next to its score."""


def choose_lessons(candidates: list[Candidate], threshold: float) -> dict[str, float]:
    """Return the ids and scores of the failures whose lessons are given. `candidates` must be sorted best first."""
    if not candidates or candidates[0][0] < threshold:
        return {}
    lowest_score = min(threshold, candidates[0][0] - _RUNNER_UP_MARGIN)
    best_by_cluster: dict[str, Candidate] = {}
    for score, row in candidates:
        if score >= lowest_score:
            best_by_cluster.setdefault(row["cluster"], (score, row))
    ranked = sorted(best_by_cluster.values(), key=_rank, reverse=True)
    return {row["id"]: score for score, row in ranked[:MOST_LESSONS]}


def choose_approach(candidates: list[Candidate], threshold: float) -> Approach | None:
    """Return the approach of the most similar successful run, if that run is similar enough."""
    if not candidates or candidates[0][0] < min(1.0, threshold + _APPROACH_MARGIN):
        return None
    score, row = candidates[0]
    return Approach(id=row["id"], execution_id=row["executionId"], tools=row["sequence"], score=shown_score(score))


def evidence_of(row: Row) -> Evidence:
    """Read a lesson's counts from a row of the graph. A success has no counts, so they default to zero."""
    return Evidence(row.get("tested") or 0, row.get("recurred") or 0, bool(row.get("withdrawn")))


def shown_score(score: float) -> float:
    """Round a score for storing and showing, and cap it at 1."""
    return round(min(1.0, score), 2)


def _rank(candidate: Candidate) -> float:
    score, row = candidate
    return score + _EVIDENCE_WEIGHT * evidence_of(row).helps
