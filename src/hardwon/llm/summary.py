"""Has the model summarise the turns that a compaction drops."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hardwon.agent import prompts
from hardwon.agent.conversation import Conversation, Exchange
from hardwon.agent.parser import strip_reasoning
from hardwon.core.messages import Message, ToolCallPart, size
from hardwon.core.position import Position
from hardwon.core.records import ContextWindow, ModelSpec, Summary, Text
from hardwon.journal.journal import RunJournal
from hardwon.llm import prices
from hardwon.llm.draft import Draft
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import ModelError, Transient
from hardwon.llm.parameters import Request
from hardwon.util.text import shorten

_MIN_WINDOW = 2000
"""The smallest window, in tokens, that has room for a summary beside the task and a turn."""
_MAX_BYTES = 12_000
_BYTES_PER_WORD = 8


@dataclass
class Summariser:
    """Writes the summaries that one model call needs. Each is journaled, so a retry does not pay for it again."""

    run: RunJournal
    call: Position
    model: ModelSpec
    wait_for_rate_limit: Callable[[], Awaitable[None]]
    entries: list[Summary] = field(default_factory=list, init=False)
    _next_turn: int = field(default=0, init=False)
    """The first turn that no entry covers."""

    @property
    def newest(self) -> Text | None:
        """The last usable summary that was written for this call."""
        return next((entry.text for entry in reversed(self.entries) if entry.text.size), None)

    def limit(self, window: int | None) -> int:
        """Return how many bytes a summary may take in a window. It is 0 if turns are only to be dropped."""
        if self.model.compaction == "drop" or window is None or window < _MIN_WINDOW:
            return 0
        return min(window // 4, _MAX_BYTES)

    async def update(self, endpoint: Endpoint, conversation: Conversation, view: ContextWindow) -> Conversation:
        """Return the conversation with a summary that covers the turns which the view drops. Raises Transient."""
        if not (view.window and self.limit(view.window)):
            return conversation
        dropped = [turn for turn in conversation.exchanges if self._next_turn <= turn.turn < view.first_turn]
        # Half the window holds the turns. The rest is for the task, the earlier summary and the reply.
        room = int(view.window / conversation.tokens_per_byte) // 2
        for batch in _batches(dropped, view, room):
            self._next_turn = batch[-1].turn + 1
            position = self.call.summary(self._next_turn)
            if (entry := await self.run.get(position, Summary)) is None:
                entry = await self.run.put(position, await self._write(endpoint, conversation, view, batch, room))
                await self.wait_for_rate_limit()  # the summary took the caller's slot, and another request follows
            self.entries.append(entry)
            if entry.text.size:
                conversation = replace(conversation, summary=await self.run.text(entry.text))
        return conversation

    async def _write(
        self, endpoint: Endpoint, conversation: Conversation, view: ContextWindow, batch: Sequence[Exchange], room: int
    ) -> Summary:
        limit = self.limit(view.window)
        prompt = prompts.render(
            "summary",
            task=_start(conversation.task, limit),
            summary=conversation.summary,
            turns=_start("\n\n".join(_transcript(exchange, view) for exchange in batch), room),
            words=limit // _BYTES_PER_WORD,
        )
        request = Request(
            [Message.of("user", prompt)],
            temperature=self.model.temperature,
            max_tokens=self.model.max_tokens,
            timeout=self.model.timeout,
            thinking=self.model.thinking,
            stream=Draft() if self.model.stream else None,
        )
        turns = f"Turns {batch[0].turn + 1} to {batch[-1].turn + 1}"
        try:
            reply = await endpoint.complete(request)
        except Transient:
            raise
        except ModelError as error:
            reason = shorten(self.run.journal.scrub.error(str(error)), 300)
            return Summary(note=f"{turns} were dropped without a summary: {reason}")
        text = strip_reasoning(reply.content).strip()
        is_usable = text and reply.is_whole and not reply.calls
        return Summary(
            text=await self.run.keep(_start(text, limit) if is_usable else ""),
            note=f"{turns} were summarised." if is_usable else f"{turns} were dropped, as their summary was unusable.",
            usage=prices.priced(self.model, reply.usage),
            request_bytes=size(request.messages),
        )


def _batches(exchanges: Sequence[Exchange], view: ContextWindow, room: int) -> Iterator[list[Exchange]]:
    """Split turns into runs that each fit one request. There are several only when the window has just shrunk."""
    batch: list[Exchange] = []
    used = 0
    for exchange in exchanges:
        needed = len(_transcript(exchange, view).encode()) + len("\n\n")
        if batch and used + needed > room:
            yield batch
            batch, used = [], 0
        batch.append(exchange)
        used += needed
    if batch:
        yield batch


def _transcript(exchange: Exchange, view: ContextWindow) -> str:
    """Return a turn as plain text. Its lessons are left out, so that none outlives its withdrawal in a summary."""
    lines = []
    for message in exchange.without_lessons().messages(view):
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"call: {call.name} {call.arguments}" for call in message.parts_of(ToolCallPart)]
    return "\n".join(lines)


def _start(text: str, limit: int) -> str:
    """Return as much of a text as fits in a number of bytes."""
    return text[:limit].encode()[:limit].decode(errors="ignore")
