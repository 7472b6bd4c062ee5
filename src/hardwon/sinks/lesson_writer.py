"""Has a model reword a run's lessons. This happens after the run, which does not wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from hardwon.agent.parser import strip_reasoning
from hardwon.core.messages import Message
from hardwon.core.position import RUN_START, Position
from hardwon.core.records import ModelSpec, RunStart, WrittenLesson
from hardwon.errors import HardwonError
from hardwon.journal.journal import RunJournal
from hardwon.learning.index import Index
from hardwon.learning.rewrite import rewrite_lessons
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
        await rewrite_lessons(graph, run, self._ask_model)

    async def _ask_model(self, prompt: str) -> WrittenLesson:
        """Return the model's answer, which is empty if the model fails or refuses."""
        model, endpoint = self._model, self._endpoints.get(self._model)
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
        return WrittenLesson(text=strip_reasoning(reply.content) if reply.is_whole else "", usage=reply.usage)
