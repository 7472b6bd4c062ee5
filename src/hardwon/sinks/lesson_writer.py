"""Has a model reword a run's lessons. This happens after the run, which does not wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from hardwon.agent import prompts
from hardwon.agent.parser import strip_reasoning
from hardwon.core.messages import Message
from hardwon.core.position import RUN_START, Position
from hardwon.core.records import ModelSpec, RunStart, WrittenLesson
from hardwon.errors import HardwonError
from hardwon.graph.connection import Row
from hardwon.journal.journal import RunJournal
from hardwon.learning.index import Index, embedding_text
from hardwon.learning.lessons import LONGEST, mask
from hardwon.llm.endpoints import Endpoints
from hardwon.llm.errors import ModelError, Transient
from hardwon.llm.parameters import Request
from hardwon.sinks import graph as graph_sink
from hardwon.sinks.serial import OneAtATime


class LessonWriter(OneAtATime):
    def __init__(self, index: Index, endpoints: Endpoints, model: ModelSpec) -> None:
        super().__init__()
        self._index = index
        self._endpoints = endpoints
        self._model = model

    async def _project(self, run: RunJournal, positions: Sequence[Position] | None) -> None:
        if (start := await run.get(RUN_START, RunStart, fresh=True)) is None or not start.learn:
            return
        graph = self._index.graph
        if (node := await graph.get_node(run.execution)) is None or node["status"] == "running":
            await graph_sink.project(self._index, run, None)
        for row in await graph.run("unwritten", execution=run.execution):
            position = Position.lesson(row["id"])
            written = await run.get(position, WrittenLesson) or await run.put(position, await self._write(row))
            if written.text:
                await graph.run("rewrite", id=row["id"], lesson=written.text)

    async def _write(self, row: Row) -> WrittenLesson:
        """Ask the model to reword one lesson. If it fails or refuses, the text is empty and the plain lesson stays."""
        model, endpoint = self._model, self._endpoints.get(self._model)
        # A model cannot be trusted to leave values out, so for a run with no scope it is shown none.
        prompt = prompts.render(
            "writer", request=row["request"] and embedding_text(row["request"]), lesson=row["lesson"]
        )
        request = Request(
            [Message.of("user", prompt)],
            temperature=model.temperature,
            max_tokens=model.max_tokens,
            timeout=model.timeout,
            thinking=model.thinking,
        )
        if endpoint.breaker.blocked_for() is not None:
            raise HardwonError(f"No lesson can be written for now: {endpoint.breaker.reason}")
        try:
            reply = await endpoint.complete(request)
        except Transient as error:
            raise HardwonError(f"No lesson can be written for now: {error}") from None
        except ModelError:
            return WrittenLesson(text="")
        return WrittenLesson(
            text=mask(strip_reasoning(reply.content), LONGEST) if reply.is_whole else "", usage=reply.usage
        )
