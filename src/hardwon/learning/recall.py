"""Choosing the past failures and runs that fit a request."""

from __future__ import annotations

from typing import Any

from hardwon import prompts
from hardwon.core.records import Lesson
from hardwon.graph.connection import GraphUnavailable
from hardwon.graph.graph import Graph
from hardwon.learning.lessons import mask
from hardwon.learning.similarity import THRESHOLD, similarity, terms

MOST = 3


async def lessons_for(graph: Graph, request: str, scope: str, *, not_from: str = "") -> list[Lesson]:
    """Return the lessons of the most similar failures, one for each distinct error."""
    wanted = terms(request)
    lessons: dict[str, Lesson] = {}
    for score, row in _ranked(wanted, await graph.similar("failures", wanted, scope, not_from)):
        message = mask(row["errorMessage"], 300)
        lesson = Lesson(
            id=row["id"],
            execution_id=row["executionId"],
            error_message=message,
            lesson=row["lessons"],
            score=score,
        )
        lessons.setdefault(message, lesson)
    return list(lessons.values())[:MOST]


async def describe_past_runs(graph: Graph | None, query: str, scope: str) -> str:
    if graph is None:
        return "No record of earlier runs is kept."
    wanted = terms(query)
    try:
        found = _ranked(wanted, await graph.similar("executions", wanted, scope))
        lessons = await lessons_for(graph, query, scope)
    except GraphUnavailable:
        return "The record of earlier runs cannot be reached. Go on without it."
    runs = [
        {
            "status": row["status"],
            "request": mask(row["request"], 300),
            "outcome": mask(row["outcome"] or "", 600),
        }
        for _, row in found[:MOST]
    ]
    return prompts.render("past_runs", runs=runs, lessons=lessons)


def _ranked(wanted: list[str], rows: list[dict[str, Any]]) -> list[tuple[float, dict[str, Any]]]:
    scored = [(round(similarity(wanted, row["terms"]), 2), row) for row in rows]
    return sorted((pair for pair in scored if pair[0] >= THRESHOLD), key=lambda p: (p[0], p[1]["time"]), reverse=True)
