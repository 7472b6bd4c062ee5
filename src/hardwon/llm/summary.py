"""Has the model summarise the turns that a compaction drops."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from hardwon.agent import prompts
from hardwon.agent.conversation import Conversation, Exchange, summary_bytes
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
from hardwon.util.text import first_bytes, shorten

_MIN_WINDOW = 2000
"""The smallest window, in tokens, that has room for a summary beside the task and a turn."""
_CHARACTERS_PER_WORD = 8


@dataclass
class Summariser:
    """Writes the summaries that one model call needs. Each is journaled, so a retry does not pay for it again."""

    run: RunJournal
    call: Position
    model: ModelSpec
    wait_for_rate_limit: Callable[[], Awaitable[None]]
    entries: list[Summary] = field(default_factory=list, init=False)

    @property
    def newest(self) -> Text | None:
        """The last usable summary that was written for this call."""
        return next((entry.text for entry in reversed(self.entries) if entry.text.size), None)

    def limit(self, window: int | None) -> int:
        """Return how many bytes a summary may take in a window. It is 0 if turns are only to be dropped."""
        if self.model.compaction == "drop" or window is None or window < _MIN_WINDOW:
            return 0
        return summary_bytes(window)

    async def recover(self, conversation: Conversation) -> Conversation:
        """Return the conversation with the summaries of this call's earlier attempts, whichever model made those."""
        while entry := await self.run.get(self.call.summary(len(self.entries)), Summary):
            conversation = await self._add(entry, conversation)
        return conversation

    async def update(self, endpoint: Endpoint, conversation: Conversation, view: ContextWindow) -> Conversation:
        """Return the conversation with a summary that covers the turns which the view drops. Raises Transient."""
        if not (view.window and self.limit(view.window)):
            return conversation
        # Half of what the reply leaves free holds the turns. The rest is for the task and the earlier summary.
        free = max(view.window - (self.model.max_tokens or 0), view.window // 4)
        room = int(free / conversation.tokens_per_byte) // 2
        while batch := _first_batch(self._not_covered(conversation, view), view, room):
            entry = await self._write(endpoint, conversation, view, batch, room)
            conversation = await self._add(
                await self.run.put(self.call.summary(len(self.entries)), entry), conversation
            )
            await self.wait_for_rate_limit()  # the summary took the caller's slot, and another request follows
        return conversation

    def _not_covered(self, conversation: Conversation, view: ContextWindow) -> list[Exchange]:
        """Return the turns that the view drops and that no summary of this call covers yet."""
        first = self.entries[-1].next_turn if self.entries else 0
        return [exchange for exchange in conversation.exchanges if first <= exchange.turn < view.first_turn]

    async def _add(self, entry: Summary, conversation: Conversation) -> Conversation:
        self.entries.append(entry)
        return replace(conversation, summary=await self.run.text(entry.text)) if entry.text.size else conversation

    async def _write(
        self, endpoint: Endpoint, conversation: Conversation, view: ContextWindow, batch: Sequence[Exchange], room: int
    ) -> Summary:
        limit, next_turn = self.limit(view.window), batch[-1].turn + 1
        texts = {
            "task": first_bytes(conversation.task, limit),
            "summary": first_bytes(conversation.summary, 2 * limit),  # it may have been written for a larger window
            "turns": first_bytes("\n\n".join(_transcript(exchange, view) for exchange in batch), room),
        }
        bytes_per_character = max((len(text.encode()) / len(text) for text in texts.values() if text), default=1)
        prompt = prompts.render("summary", **texts, words=int(limit / bytes_per_character / _CHARACTERS_PER_WORD))
        request = Request(
            [Message.of("user", prompt)],
            temperature=self.model.temperature,
            max_tokens=self.model.max_tokens,
            timeout=self.model.timeout,
            thinking=self.model.thinking,
            stream=Draft() if self.model.stream else None,
        )
        turns = f"Turns {batch[0].turn + 1} to {next_turn}"
        try:
            reply = await endpoint.complete(request)
        except Transient:
            raise
        except ModelError as error:
            reason = shorten(self.run.journal.scrub.error(str(error)), 300)
            return Summary(next_turn=next_turn, note=f"{turns} were dropped without a summary: {reason}")
        text = strip_reasoning(reply.content).strip()
        kept = first_bytes(text, limit) if reply.is_whole and not reply.calls else ""
        if not kept:
            note = f"{turns} were dropped, as their summary was unusable."
        elif kept != text:
            note = f"{turns} were summarised. The summary was too long, and was cut to {limit:,} bytes."
        else:
            note = f"{turns} were summarised."
        return Summary(
            next_turn=next_turn,
            text=await self.run.keep(kept),
            note=note,
            usage=prices.priced(self.model, reply.usage),
            request_bytes=size(request.messages),
        )


def _first_batch(exchanges: Iterable[Exchange], view: ContextWindow, room: int) -> list[Exchange]:
    """Return the first turns that fit one request. Some are left over only when the window has just shrunk."""
    batch: list[Exchange] = []
    for exchange in exchanges:
        room -= len(_transcript(exchange, view).encode()) + len("\n\n")
        if batch and room < 0:
            break
        batch.append(exchange)
    return batch


def _transcript(exchange: Exchange, view: ContextWindow) -> str:
    """Return a turn as plain text. Lessons are left out, or a summary could repeat one after it is withdrawn."""
    lines = []
    for message in exchange.without_lessons().messages(view):
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"call: {call.name} {call.arguments}" for call in message.parts_of(ToolCallPart)]
    return "\n".join(lines)
