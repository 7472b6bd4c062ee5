"""Has a model reword the lessons of a run that has ended."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from hardwon.agent import prompts
from hardwon.core.position import Position
from hardwon.core.records import WrittenLesson
from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.journal.journal import RunJournal
from hardwon.learning.index import embedding_text
from hardwon.learning.lesson_text import LONGEST, mask

AskModel = Callable[[str], Awaitable[WrittenLesson]]
"""Sends a prompt to the model and returns its answer. The answer's text is empty if the model failed or refused."""


async def rewrite_lessons(graph: Graph, run: RunJournal, ask_model: AskModel | None) -> None:
    """Reword the run's lessons that need it. If the model gives no text, the plain lesson stays.

    Each wording is stored in the journal, so it is paid for only once. With no model, only those are used.
    """
    for row in await graph.run("unwritten", execution=run.execution):
        position = Position.lesson(row["id"])
        written = await run.get(position, WrittenLesson)
        if written is None and ask_model:
            answer = await ask_model(_prompt(row))
            written = await run.put(position, answer.model_copy(update={"text": mask(answer.text, LONGEST)}))
        if written and written.text:
            await graph.run("rewrite", id=row["id"], lesson=written.text)


def _prompt(row: Row) -> str:
    # A model cannot be trusted to leave values out. So for a run with no scope, the row has no request or values.
    return prompts.render("writer", request=row["request"] and embedding_text(row["request"]), lesson=row["lesson"])
