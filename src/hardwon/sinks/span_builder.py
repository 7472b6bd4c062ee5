"""Builds a tree of spans from a run's journal: the chain, its steps, and each step's recall and calls."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from hardwon.agent.conversation import PAGER
from hardwon.core.failures import FailureKind
from hardwon.core.messages import ChatMessage, described_files
from hardwon.core.position import ROOT, RUN_END, Position
from hardwon.core.records import Failure, ModelCall, RunEnd, StepEnd, Text, ToolCall, Usage
from hardwon.journal.attempts import history
from hardwon.journal.conversations import messages_sent
from hardwon.journal.counting import billed_usage
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.tracing.span import Attributes, Event, Span
from hardwon.util.text import iso

CONTENT = 100_000
"""The most characters in a span's input or output."""

_SHAPES = {
    "function": "function",
    "tool": "step",
    "each": "for_each",
    "chain": "invoke_workflow",
    "detach": "detach",
    "wait": "wait",
}
_PROVIDER_NAMES = {
    "openai-chat": "openai",  # server.address tells one such server from another
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""Where the GenAI conventions have another name than hardwon's."""
_CANCELLED = Failure(type=FailureKind.CANCELLED, message="The run was cancelled.")
_INTERRUPTED = Failure(type=FailureKind.INTERRUPTED, message="The worker stopped.")


async def _everything(position: Position) -> bool:
    return True


@dataclass
class SpanBuilder:
    """Builds the spans of one run. `inputs` and `outputs` say whether the spans may hold that content."""

    run: RunJournal
    tree: RunTree
    inputs: bool = True
    outputs: bool = True
    not_before: float = 0
    """A span that began before this time is moved to it, and keeps its true times in its metadata."""

    async def spans(self, wanted: Callable[[Position], Awaitable[bool]] = _everything) -> AsyncIterator[Span]:
        """Yield the spans whose positions are wanted, each parent before its children."""
        root = await self._root()
        if await wanted(root.position):
            yield root
        frames = {ROOT: root}
        for step in self.tree.steps:
            parent = frames[step.frame] = await self._step(frames.get(step.frame.parent_frame, root), step)
            if await wanted(parent.position):
                yield parent
            if step.begin.recalled and not step.begin.reused_from and await wanted(step.frame.begin):
                yield await self._recall(parent, step, *step.begin.recalled)
            for position, call in step.calls.items():
                if await wanted(position):
                    yield await self._call(parent, step, position, call)

    async def _root(self) -> Span:
        start, end = self.tree.start, self.tree.end
        span = self._span(
            None, RUN_END, f"invoke_workflow {start.chain.name}", "chain", start.time, end.time if end else None
        )
        span.attributes |= {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": start.chain.name}
        span.link = start.caller
        if start.derived_from:
            span.metadata["derived_from"] = start.derived_from
        await self._with_outcome(span, end, ("request", start.request), ("answer", end.answer if end else None))
        if span.inputs:
            span.inputs |= described_files(start.files)
        return span

    async def _step(self, parent: Span, step: StepTree) -> Span:
        begin, end = step.begin, step.end
        agent, is_agent = begin.step.agent_name, begin.step.shape == "agent"
        name = f"invoke_agent {agent}" if is_agent else f"{_SHAPES[begin.step.shape]} {begin.step.name}"
        span = self._span(parent, step.frame.end, name, "chain", begin.time, end.time if end else None)
        if is_agent:
            span.attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
        span.metadata |= {"step": begin.label, "scope": begin.scope}
        self._note_decision(span, step, step.frame)
        return await self._with_outcome(span, end, ("input", begin.task), ("output", end.output if end else None))

    def _note_decision(self, span: Span, step: StepTree, position: Position) -> None:
        if decision := step.decision(position):
            span.metadata |= {decision.wants: decision.status, f"{decision.wants}_by": decision.by or ""}
            if decision.arguments:
                span.metadata["corrected"] = "true"

    async def _with_outcome(
        self, span: Span, end: RunEnd | StepEnd | None, given: tuple[str, Text], result: tuple[str, Text | None]
    ) -> Span:
        """Add the input, output, tokens and status of a run or a step to its span."""
        if self.inputs:
            span.inputs = {given[0]: await self._text(given[1])}
        if self.outputs and result[1]:
            span.outputs = {result[0]: await self._text(result[1])}
        if end:
            # Backends sum gen_ai.usage over a trace, so using that name here would count every token three times.
            span.attributes |= _tokens("hardwon.usage", end.usage) | {"hardwon.status": end.status}
            span.failure = _CANCELLED if end.status == "cancelled" else self._visible_failure(end.failure)
        return span

    def _visible_failure(self, failure: Failure | None) -> Failure | None:
        """Return a failure as it may be exported. If content is hidden, only its type is, as errors quote content."""
        return failure if self._has_content or not failure else Failure(type=failure.type, message="")

    @property
    def _has_content(self) -> bool:
        return self.inputs and self.outputs

    def _tool_name(self, call: ToolCall) -> str:
        """Return a tool's name as it may be exported. A name that the model made up counts as content."""
        return call.name if self._has_content or call.name in (*self.tree.start.tools, PAGER.name) else "(unknown)"

    async def _recall(self, parent: Span, step: StepTree, began: float, ended: float) -> Span:
        span = self._span(parent, step.frame.begin, "retrieval lessons", "retriever", began, ended)
        span.attributes |= {"gen_ai.operation.name": "retrieval", "hardwon.lessons": len(step.begin.lessons)}
        documents = [
            {"type": "Document", "page_content": lesson.lesson, "metadata": {"id": lesson.id, "score": lesson.score}}
            for lesson in step.begin.lessons
        ]
        span.inputs = {"query": step.within(self.tree.start).request.head} if self.inputs else None
        span.outputs = {"documents": documents} if self.outputs else None
        return span

    async def _call(self, parent: Span, step: StepTree, position: Position, call: ModelCall | ToolCall) -> Span:
        tries = [] if call.reused_from else await history(self.run, position)
        began = min([call.time, *(attempt.time for attempt, _ in tries)])
        if isinstance(call, ModelCall):
            span = self._span(parent, position, f"chat {call.model}", "llm", began, call.ended)
            await self._describe_model_call(span, step, call)
        else:
            span = self._span(parent, position, f"execute_tool {self._tool_name(call)}", "tool", began, call.ended)
            await self._describe_tool_call(span, call)
            self._note_decision(span, step, position)
        span.failure = self._visible_failure(call.failure)
        span.attributes["hardwon.attempts"] = len(tries)
        for number, (attempt, error) in enumerate(tries, 1):
            if error or number < len(tries):
                failure = error.failure if error else _INTERRUPTED
                attributes: Attributes = {"attempt": number, "error.type": failure.type}
                if self._has_content:
                    attributes["error.message"] = failure.message
                span.events.append(Event("failed attempt", max(span.start, (error or attempt).time), attributes))
        if call.reused_from:
            span.metadata["reused_from"] = call.reused_from
        return span

    async def _describe_model_call(self, span: Span, step: StepTree, call: ModelCall) -> None:
        start = self.tree.start
        chosen = start.models.get(step.begin.step.model or "")  # a reused step may name a model that this run lacks
        model = chosen.fallback if chosen and chosen.fallback and call.model != chosen.name else chosen
        provider = _PROVIDER_NAMES.get(model.provider, model.provider) if model else "openai"
        span.attributes |= _tokens("gen_ai.usage", billed_usage(call)) | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.system": provider,
            "server.address": (urlsplit(model.endpoint).hostname or model.endpoint) if model else "",
            "gen_ai.request.model": call.model,
            "gen_ai.response.model": call.response_model or call.model,
            "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else [],
        }
        span.metadata |= {"ls_provider": provider, "ls_model_name": call.model}
        span.events += [Event("note", span.start, {"message": note}) for note in call.notes]
        if self.inputs:
            span.inputs = {"messages": _within_limit(await messages_sent(self.run, step.frame, span.position.turn))}
        if self.outputs:
            functions = [
                (c.id, {"name": c.name, "arguments": _cut(json.dumps(c.arguments), CONTENT // len(call.calls))})
                for c in call.calls
            ]
            reply = {
                "role": "assistant",
                "content": await self._text(call.content),
                "finish_reason": call.finish_reason,
            }
            calls = [{"id": id, "type": "function", "function": function} for id, function in functions]
            span.outputs = {"messages": [reply | {"tool_calls": calls} if calls else reply]}

    async def _describe_tool_call(self, span: Span, call: ToolCall) -> None:
        span.attributes |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": self._tool_name(call),
            "gen_ai.tool.call.id": call.call_id,
            "gen_ai.tool.type": "function",
        }
        if self.inputs:
            arguments = await self._text(call.arguments)
            span.inputs = json.loads(arguments) if call.arguments.size <= CONTENT else {"arguments": arguments}
        if self.outputs:
            span.outputs = {"output": await self._text(call.output), **described_files(call.files)}

    def _span(
        self, parent: Span | None, position: Position, name: str, kind: Any, began: float, ended: float | None
    ) -> Span:
        start = self.tree.start
        ours = {
            "execution_id": start.execution,
            "workflow_id": start.workflow_id,
            "project": start.project,
            "scope": start.scope,
        }
        span = Span(start.execution, position, parent, name, kind, max(began, self.not_before), ended)
        span.tags = ["hardwon", start.chain.name, *_tags(start.metadata.get("tags"))]
        if began < self.not_before:
            ours |= {"true_start_time": iso(began), "true_end_time": iso(ended or began)}
        hidden = {"expected"} if "eval" in start.metadata and not self.outputs else set()
        span.metadata = ours | {key: value for key, value in start.metadata.items() if key not in {*ours, *hidden}}
        span.attributes = {
            "gen_ai.conversation.id": start.thread or start.workflow_id,
            "hardwon.execution.id": start.execution,
        }
        return span

    async def _text(self, text: Text) -> str:
        return _cut(await self.run.text(text), CONTENT)


def _tags(given: object) -> list[str]:
    """Read the `tags` of a run's metadata, which may be a list or comma-separated text."""
    if isinstance(given, str):
        given = given.split(",")
    return [str(tag).strip() for tag in given] if isinstance(given, list) else []


def _tokens(prefix: str, usage: Usage) -> Attributes:
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cache_read.input_tokens": usage.cached_tokens,
        "cache_creation.input_tokens": usage.cache_write_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {f"{prefix}.{name}": count for name, count in counts.items()}


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]} [… {len(text) - limit:,} more characters]"


def _within_limit(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Shorten a conversation for a span: keep its first two messages, and as many of the latest as fit."""
    messages = [m | {k: _cut(m[k], CONTENT // 4) for k in ("content", "reasoning") if m.get(k)} for m in messages]
    head, rest = messages[:2], messages[2:]
    room, kept = CONTENT - len(json.dumps(head, ensure_ascii=False)), len(rest)
    while kept and (room := room - len(json.dumps(rest[kept - 1], ensure_ascii=False))) > 0:
        kept -= 1
    gap = [{"role": "system", "content": f"[… {kept} messages. `hardwon show --call` has them.]"}] if kept else []
    return [*head, *gap, *rest[kept:]]
