"""Builds the request for one turn of a conversation, and adapts it to the model's window and abilities."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hardwon import limits
from hardwon.agent import fitting
from hardwon.agent.conversation import PAGER, Conversation
from hardwon.agent.parser import observed_action
from hardwon.agent.response import OBSERVATION_LINE, Reply
from hardwon.core.chain import Protocol, Step
from hardwon.core.failures import FailureKind
from hardwon.core.messages import FilePart, estimate_tokens, size
from hardwon.core.records import ContextWindow, ModelCall, ModelSpec, ToolSpec, Usage
from hardwon.llm.draft import Draft
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import Overflow, Refused, name_files
from hardwon.llm.parameters import MAX_OPENAI_TOOLS, Request, enforceable, tools_size
from hardwon.llm.summary import Summariser
from hardwon.util.text import shorten

_MIN_WINDOW = 256
_TEXT_TEMPERATURE = 0.1
"""The temperature in the text protocol if none is set. Models keep to that format better when it is low."""
_MAX_INVENTED = 400
"""How many characters a model may write after its action before its stream is closed.

A reply that ends within this many still reports its usage.
"""
_MAX_UNCLEAR = 2000
"""The same limit, for text that may still be part of the action's input."""


@dataclass
class RequestBuilder:
    """Makes one turn's model call. Its `view`, `tools` and `request_bytes` describe the request that was sent last."""

    conversation: Conversation
    step: Step
    step_tools: Mapping[str, ToolSpec]
    model: ModelSpec
    protocol: Protocol
    notice: str
    """A paragraph to add to the last message, or nothing."""
    summariser: Summariser

    def __post_init__(self) -> None:
        self.request_bytes = 0
        self.draft = Draft()
        self._window = self.model.context_window
        self._notes: list[str] = []
        self._author = f"{self.model.provider}:{self.model.name}"
        self._reasoning_from = 0
        # What an earlier turn learnt about the model still holds, even if another worker made that turn.
        if (earlier := self._last_reply) and earlier.model == self.model.name:
            self.protocol = earlier.view.protocol
            self._reasoning_from = earlier.view.reasoning_from
            self._narrow_window(earlier.view.window)
        self.view = self._fit()

    @property
    def tools(self) -> Mapping[str, ToolSpec]:
        """The step's tools and, where it may be needed, `read_more`.

        With native tools it is offered from the first turn, since a tool added later would void the provider's cache.
        """
        from_the_start = self.view.protocol == "native" and len(self.step_tools) not in (0, MAX_OPENAI_TOOLS)
        if from_the_start or self.conversation.needs_pager(self.view):
            return {**self.step_tools, PAGER.name: PAGER}
        return self.step_tools

    @property
    def notes(self) -> list[str]:
        """The notes on this call that no earlier call of the step has."""
        given = {note for exchange in self.conversation.exchanges for note in exchange.reply.notes}
        return [note for note in dict.fromkeys(self._notes) if note not in given]

    async def send(self, endpoint: Endpoint) -> Reply:
        """Get the model's reply, and rebuild the request whenever it is refused or too long. Raises ModelError."""
        await endpoint.open()
        if endpoint.retirement:
            self._notes.append(endpoint.retirement)
        self._learn_from(endpoint)
        while True:
            await self._summarise(endpoint)
            try:
                reply = await self._complete(endpoint)
            except Refused as refusal:
                self._do_without(refusal.parameter, str(refusal))
                self.view = self._fit()
            except Overflow as overflow:
                self._shrink(endpoint, overflow)
            else:
                # Ollama's window is known only after a reply. That reply is discarded if the prompt did not fit.
                sent = self.view
                if not (endpoint.is_ollama and self._learn_from(endpoint)):
                    self.view = sent
                    self._notes += reply.notes
                    return reply

    async def _summarise(self, endpoint: Endpoint) -> None:
        """Bring the summary up to date with the turns that the view drops."""
        self.conversation = await self.summariser.update(endpoint, self.conversation, self.view)
        self._notes += [entry.note for entry in self.summariser.entries]
        self.view = self.view.model_copy(update={"summary_turn": self._summary_turn})

    @property
    def _summary_turn(self) -> int | None:
        if self.summariser.newest:
            return self.summariser.call.turn
        return self._last_reply.view.summary_turn if self._last_reply else None

    async def _complete(self, endpoint: Endpoint) -> Reply:
        """Get one reply, without paying for much of what a model makes up after an action.

        A stop sequence would also cut an answer that has an `Observation:` line, and providers do not say whether it
        was met. So the stream is closed instead. The stop sequence is used only for a model that cannot stream and has
        made up an observation before. If its reply then holds no whole action, the call is made again without it.
        """
        request = self._request()
        if (request.stream and endpoint.can_stream) or not self._has_invented_observation:
            reply = await endpoint.complete(request)
            if self.draft.abandoned:  # the usage would have come at the stream's end
                return replace(reply, usage=Usage.estimate(self.request_bytes, len(reply.content.encode())))
            return reply
        stopped = await endpoint.complete(replace(request, stop=[OBSERVATION_LINE]))
        has_whole_action = observed_action(stopped.content + OBSERVATION_LINE, self.tools)
        if has_whole_action or not endpoint.can_stop or stopped.finish_reason == "length":
            return stopped
        reply = await endpoint.complete(request)
        self.request_bytes *= 2  # the usage counts both requests
        return replace(reply, usage=Usage.sum([stopped.usage, reply.usage]))

    @property
    def _last_reply(self) -> ModelCall | None:
        return self.conversation.exchanges[-1].reply if self.conversation.exchanges else None

    @property
    def _has_invented_observation(self) -> bool:
        """Whether the model has written far past an action in this conversation."""
        replies = (exchange.reply for exchange in self.conversation.exchanges)
        return self.view.protocol == "text" and any(
            reply.calls and reply.content.head.find(OBSERVATION_LINE, len(reply.said), -_MAX_INVENTED) >= 0
            for reply in replies
        )

    def _is_past_action(self, text: str) -> bool:
        """Tell whether a streamed reply has gone so far past its action that the rest is of no use."""
        action = observed_action(text, self.tools)
        return action is not None and len(action.rest) > (_MAX_UNCLEAR if action.may_go_on else _MAX_INVENTED)

    def _shrink(self, endpoint: Endpoint, overflow: Overflow) -> None:
        """Fit the conversation to the window that the provider named, or else to two thirds of the last request."""
        refused = self.conversation.messages(self.view)
        self._learn_from(endpoint)
        # Files cannot be cut, so a smaller window may give the same request. That one is not sent again.
        while (messages := self.conversation.messages(self.view)) == refused:
            self._narrow_window(min(self._window or self.request_bytes, estimate_tokens(self.request_bytes)) * 2 // 3)
            if (self._window or 0) < _MIN_WINDOW:
                break
            self.view = self._fit()
        if (self._window or 0) < _MIN_WINDOW:
            hint = "Lower max_tokens, shorten the system prompt, or use a model with a larger window."
            if files := [file for message in messages for file in message.parts_of(FilePart)]:
                hint = f"It has {name_files(files)}. Give fewer or smaller files, or use a model that takes more."
            raise Overflow(f"{overflow} ({hint})", None) from None

    def _learn_from(self, endpoint: Endpoint) -> bool:
        """Adapt to what the endpoint has learnt about its model. Return whether that changes the messages."""
        before = self.view
        self._author = endpoint.author
        for parameter, message in endpoint.refused.items():
            self._do_without(parameter, message)
        self._narrow_window(endpoint.window)
        now = (self.protocol, self._window, self._author, self._reasoning_from)
        if now == (before.protocol, before.window, before.reasoning_of, before.reasoning_from):
            return False
        self.view = self._fit()
        return self.conversation.messages(self.view) != self.conversation.messages(before)

    def _do_without(self, parameter: str, message: str) -> None:
        """Change the conversation for a model that refuses native tools or earlier reasoning."""
        exchanges = self.conversation.exchanges
        if parameter == "tools" and self.protocol == "native":
            self.protocol = "text"
            self._notes.append(f"The step uses the text protocol: {shorten(message, 400)}")
        elif parameter == "reasoning" and exchanges:
            self._reasoning_from = exchanges[-1].turn + 1
            self._notes.append(f"The model's earlier reasoning was left out: {shorten(message, 400)}")

    def _narrow_window(self, window: int | None) -> None:
        if window is not None:
            self._window = min(window, self._window or window)

    def _fit(self) -> ContextWindow:
        reserved = 0
        if self._window:
            reserved = self._max_tokens or min(self._window // 4, 8192)
            if self.protocol == "native":
                reserved += estimate_tokens(tools_size([*self.step_tools.values(), PAGER]))
        wanted = ContextWindow(
            protocol=self.protocol,
            clip=limits.HEAD,
            window=self._window,
            notice=self.notice,
            summary_turn=self._summary_turn,
            keeps_notices=True,
            reasoning_of=self._author,
            reasoning_from=self._reasoning_from,
        )
        return fitting.fit(self.conversation, wanted, reserved, self.summariser.limit(self._window))

    @property
    def _is_repairing(self) -> bool:
        """Whether the last answer did not fit the output schema."""
        failure = self._last_reply.failure if self._last_reply else None
        return failure is not None and failure.type == FailureKind.INVALID_OUTPUT

    @property
    def _max_tokens(self) -> int | None:
        return self.step.max_tokens or self.model.max_tokens

    @property
    def _temperature(self) -> float | None:
        for temperature in (self.step.temperature, self.model.temperature):
            if temperature is not None:
                return temperature
        return _TEXT_TEMPERATURE if self.view.protocol == "text" else None

    def _request(self) -> Request:
        messages = self.conversation.messages(self.view)
        is_native = self.view.protocol == "native"
        native_tools = list(self.tools.values()) if is_native else []
        self.request_bytes = size(messages) + tools_size(native_tools)
        self.draft = Draft(self._is_past_action if self.tools and not is_native else None)
        # Many servers hold the whole reply to an output schema, and the model could then call no tool.
        schema = self.step.output_schema if is_native and (not native_tools or self._is_repairing) else None
        return Request(
            messages=messages,
            tools=native_tools,
            temperature=self._temperature,
            max_tokens=self._max_tokens,
            timeout=self.model.timeout,
            output_schema=enforceable(schema) if schema else None,
            thinking=self.model.thinking if self.step.thinking is None else self.step.thinking,
            cache=self.model.cache,
            stream=self.draft if self.model.stream else None,
            files=self.conversation.file_data,
        )
