"""Asking a model for one turn of a conversation, within its window and its abilities."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hardwon.agent.conversation import PAGER, Conversation, size
from hardwon.agent.parser import observed_action
from hardwon.agent.response import OBSERVATION_LINE, Reply
from hardwon.core.chain import Protocol, Step
from hardwon.core.failures import FailureKind
from hardwon.core.records import ContextWindow, ModelSpec, ToolSpec, Usage
from hardwon.llm.endpoint import Endpoint, Request
from hardwon.llm.errors import Overflow, Refused
from hardwon.llm.wire import Chunks, response_format, tool_schema

_SMALLEST_WINDOW = 256
_MOST_INVENTED = 400
"""Characters that a model may make up after its action. A reply that ends within them still reports its usage."""
_MOST_UNCLEAR = 2000
"""Likewise, while they may still be part of the action's input."""


@dataclass
class RequestBuilder:
    """One model call. Its view, tools and size are those of the request that was sent last."""

    conversation: Conversation
    step: Step
    step_tools: Mapping[str, ToolSpec]
    model: ModelSpec
    protocol: Protocol
    notice: str

    def __post_init__(self) -> None:
        self._window = self.model.context_window
        self.request_bytes = 0
        self.written = Chunks()
        earlier = self.conversation.exchanges[-1].reply if self.conversation.exchanges else None
        # What an earlier turn learnt holds, also on a worker that was not there.
        if earlier and earlier.model == self.model.name:
            self.protocol = earlier.view.protocol
            self._narrow(earlier.view.window)
        self.view = self._fit()

    @property
    def tools(self) -> Mapping[str, ToolSpec]:
        pager = {PAGER.name: PAGER} if self.conversation.needs_pager(self.view) else {}
        return {**self.step_tools, **pager}

    async def ask(self, endpoint: Endpoint) -> Reply:
        """Raises ModelError."""
        self._learn_from(endpoint)
        while True:
            try:
                reply = await self._complete(endpoint)
            except Refused:
                self._learn_from(endpoint)
            except Overflow as overflow:
                if not self._learn_from(endpoint):
                    self._narrow(min(self._window or self.request_bytes, self.request_bytes // 3) * 2 // 3)
                    self.view = self._fit()
                if (self._window or 0) < _SMALLEST_WINDOW:
                    hint = "Lower max_tokens, shorten the system prompt, or use a model with a larger window."
                    raise Overflow(f"{overflow} ({hint})", None) from None
            else:
                # Ollama's window is known only after a reply, which is void if the prompt did not fit.
                sent = self.view
                if not (endpoint.is_ollama and self._learn_from(endpoint)):
                    self.view = sent
                    return reply

    async def _complete(self, endpoint: Endpoint) -> Reply:
        """Get one reply, without paying for much of what a model makes up after an action.

        A stop sequence would cut an answer that holds the same line, and providers do not say whether it was met.
        So a stream is closed instead, and the stop sequence is kept for a model that needs it and cannot stream.
        """
        request = self._request()
        if (request.stream and endpoint.can_stream) or not self._has_invented:
            reply = await endpoint.complete(request)
            if self.written.abandoned:  # the usage would have come at the stream's end
                usage = Usage(input_tokens=self.request_bytes // 3, output_tokens=len(reply.content.encode()) // 3)
                return replace(reply, usage=usage)
            return reply
        stopped = await endpoint.complete(replace(request, stop=[OBSERVATION_LINE]))
        has_whole_action = observed_action(stopped.content + OBSERVATION_LINE, self.tools)
        if has_whole_action or "stop" in endpoint.refused or stopped.finish_reason == "length":
            return stopped
        reply = await endpoint.complete(request)
        self.request_bytes *= 2
        usage, cached = Usage.sum([stopped.usage, reply.usage]), stopped.cached_tokens + reply.cached_tokens
        return replace(reply, usage=usage, cached_tokens=cached)

    @property
    def _has_invented(self) -> bool:
        """Whether the model has gone far past an action in this conversation."""
        replies = (exchange.reply for exchange in self.conversation.exchanges)
        return self.view.protocol == "text" and any(
            reply.calls and reply.content.head.find(OBSERVATION_LINE, len(reply.said), -_MOST_INVENTED) >= 0
            for reply in replies
        )

    def _runs_on(self, text: str) -> bool:
        action = observed_action(text, self.tools)
        return action is not None and len(action.rest) > (_MOST_UNCLEAR if action.may_go_on else _MOST_INVENTED)

    def _learn_from(self, endpoint: Endpoint) -> bool:
        """Adapt to what the endpoint has shown. Return whether that changes the messages."""
        before = self.view
        if "tools" in endpoint.refused:
            self.protocol = "text"
        self._narrow(endpoint.window)
        if (self.protocol, self._window) == (before.protocol, before.window):
            return False
        self.view = self._fit()
        return self.conversation.messages(self.view) != self.conversation.messages(before)

    def _narrow(self, window: int | None) -> None:
        if window is not None:
            self._window = min(window, self._window or window)

    def _fit(self) -> ContextWindow:
        window, reserved = self._window, 0
        if window:
            schemas = json.dumps([tool_schema(tool) for tool in (*self.step_tools.values(), PAGER)])
            reserved = self._max_tokens or min(window // 4, 8192)
            reserved += len(schemas) // 3 if self.protocol == "native" else 0
        return self.conversation.fit(self.protocol, window, reserved, self.notice)

    @property
    def _repairing(self) -> bool:
        failure = self.conversation.exchanges[-1].reply.failure if self.conversation.exchanges else None
        return failure is not None and failure.type == FailureKind.INVALID_OUTPUT

    @property
    def _max_tokens(self) -> int | None:
        return self.step.max_tokens or self.model.max_tokens

    def _request(self) -> Request:
        messages, native = self.conversation.messages(self.view), self.view.protocol == "native"
        tools = list(self.tools.values())
        schemas = json.dumps([tool_schema(tool) for tool in tools]) if native else ""
        self.request_bytes = size(messages) + len(schemas)
        self.written = Chunks(self._runs_on if tools and not native else None)
        # Many servers hold the whole reply to the format, and a model could then call no tool.
        schema = self.step.output_schema if native and (not tools or self._repairing) else None
        return Request(
            messages=messages,
            tools=tools if native else [],
            temperature=self.model.temperature if self.step.temperature is None else self.step.temperature,
            max_tokens=self._max_tokens,
            stop=None,
            timeout=self.model.timeout,
            response_format=response_format(schema) if schema else None,
            stream=self.written if self.model.stream else None,
        )
