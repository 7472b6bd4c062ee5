"""The messages that a model is sent, and how they are fitted into its window."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hardwon import limits
from hardwon.core.chain import Protocol
from hardwon.core.failures import FailureKind
from hardwon.core.records import ContextWindow, Message, ModelCall, Page, StepBegin, Text, ToolCall, ToolSpec

TASK_REF = "task"
CALLS_REF = "calls"
PAGER = ToolSpec(
    name="read_more",
    description="Read on in a text that was cut short. The note at the cut gives the ref and the offset.",
    parameters={
        "type": "object",
        "properties": {"ref": {"type": "string"}, "offset": {"type": "integer"}},
        "required": ["ref", "offset"],
    },
    idempotent=True,
)


_SHORTEST_CLIP = 200
_MESSAGE_OVERHEAD = 24
"""Bytes that stand for a message's role and separators."""


@dataclass(frozen=True)
class Exchange:
    """A turn: a reply with the results of its calls. The two are kept or dropped together."""

    turn: int
    reply: ModelCall
    results: Sequence[ToolCall]
    review: str | None = None
    """Why a check sent this answer back."""
    asked: Text | None = None
    """In a follow-up, an earlier task that was given before this turn."""
    blobs: Mapping[str, str] = field(default_factory=dict)
    """The whole text of a long reply or earlier task, by the name of its blob."""
    _latest: dict[object, list[Message]] = field(default_factory=dict, init=False, compare=False)

    def messages(self, view: ContextWindow) -> Sequence[Message]:
        reply_clip = self._reply_clip(view)
        if (key := (view.protocol, view.clip, reply_clip)) not in self._latest:
            page = self.asked and Page(ref=f"{TASK_REF}{self.turn}", offset=0, total=self.asked.size)
            asked = [_message("user", _paged(self._text(self.asked)[:reply_clip], page))] if self.asked and page else []
            self._latest.clear()
            self._latest[key] = asked + self._reply(view.protocol, view.clip, reply_clip)
        return self._latest[key]

    def is_cut(self, view: ContextWindow) -> bool:
        if self.asked and self.asked.size > self._reply_clip(view):
            return True
        return any(result.page or result.output.size > view.clip for result in self.results)

    @property
    def is_copied(self) -> bool:
        return self.reply.failure is not None and self.reply.failure.type == FailureKind.COPIED_FROM_LESSON

    def without_lessons(self) -> Exchange:
        return replace(self, results=[result.without_lesson() if result.cure else result for result in self.results])

    def _reply_clip(self, view: ContextWindow) -> int:
        """Return how many characters a view shows of the reply, of each call's arguments and of an earlier task."""
        return sys.maxsize if view.whole_from is not None and self.turn >= view.whole_from else view.clip

    def _text(self, text: Text) -> str:
        return self.blobs[text.blob] if text.blob else text.head

    def _said(self, clip: int) -> str:
        if self.reply.long_said:
            return _clipped(self._text(self.reply.long_said), clip)
        return _clipped(self.reply.said, min(clip, limits.HEAD))

    def _reply(self, protocol: Protocol, clip: int, reply_clip: int) -> list[Message]:
        if self.is_copied:
            return []
        if answer := self.reply.answer:
            label = "FINAL ANSWER: " * (protocol == "text")
            review = [_message("user", self.review)] if self.review else []
            return [_message("assistant", label + _clipped(self._text(answer), reply_clip)), *review]
        said = self._said(reply_clip)
        if not self.reply.calls:
            feedback = f"{'Observation: ' if protocol == 'text' else ''}{self.reply.feedback}"
            return [_message("assistant", said or "(no reply)"), _message("user", feedback)]
        outputs = [self._output(index, clip) for index in range(len(self.results))]
        if protocol == "native":
            return self._native(said, outputs, reply_clip)
        if self.reply.view.protocol == "native":
            actions = [
                f"Action: {c.name}\nAction Input: {_arguments(c.arguments, reply_clip)}" for c in self.reply.calls
            ]
            said = "\n".join([said, *actions]).strip()
        observations = "\n\n".join(f"Observation: {output}" for output in outputs)
        return [_message("assistant", said), _message("user", observations)]

    def _native(self, said: str, outputs: list[str], clip: int) -> list[Message]:
        # Providers check names and arguments in the history too, so a bad call must go back well formed.
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed",
                    "arguments": _arguments(call.arguments, clip),
                },
            }
            for call in self.reply.calls
        ]
        return [
            {"role": "assistant", "content": said or None, "tool_calls": calls},
            *(
                {"role": "tool", "tool_call_id": call.id, "content": output}
                for call, output in zip(self.reply.calls, outputs, strict=True)
            ),
        ]

    def _output(self, index: int, clip: int) -> str:
        result = self.results[index]
        page = result.page or Page(ref=f"t{self.turn}.c{index}", offset=0, total=result.output.size)
        return _paged(result.output.head[:clip], page)


@dataclass(frozen=True)
class Conversation:
    begin: StepBegin
    task: str
    """The task's text, at least as far as a view shows it."""
    exchanges: Sequence[Exchange]

    def messages(self, view: ContextWindow) -> list[Message]:
        *messages, task = self._opening(view)
        kept = self._kept(view)
        before = [exchange for exchange in kept if exchange.turn < self.begin.asked_at]
        if before and before[0].asked is None:
            messages.append(_message("user", "[The start of this conversation was removed.]"))
        for exchange in before:
            messages += exchange.messages(view)
        messages.append(task)
        for exchange in kept[len(before) :]:
            messages += exchange.messages(view)
        if view.notice:
            messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}\n\n{view.notice}"}
        return messages

    def needs_pager(self, view: ContextWindow) -> bool:
        if view.first_turn or view.task_clip is not None:
            return True
        return any(exchange.is_cut(view) for exchange in self._kept(view))

    def fit(self, protocol: Protocol, window: int | None, reserved: int, notice: str = "") -> ContextWindow:
        """Choose what the model sees. `reserved` is the tokens taken by the tool schemas and the reply."""
        first_turn = self.exchanges[0].turn if self.exchanges else 0
        view = ContextWindow(protocol=protocol, first_turn=first_turn, clip=limits.HEAD, window=window, notice=notice)
        view = view.model_copy(update={"whole_from": first_turn})
        if window is None:
            return view
        fixed = size([*self.begin.opening[protocol], _message("user", self.begin.advice + notice)])
        room = max(int((window - reserved) / self._tokens_per_byte) - fixed, 4 * _SHORTEST_CLIP)
        view = view.model_copy(update={"clip": max(_SHORTEST_CLIP, min(limits.HEAD, room // 4))})

        task_room = room * 3 // 4
        shown = self.task[:task_room].encode()[:task_room].decode(errors="ignore")
        if len(shown) < self.begin.task.size:
            view = view.model_copy(update={"task_clip": len(shown) * 2 // 3})
        room -= size(self._opening(view.model_copy(update={"first_turn": limits.TURNS}))) - fixed  # with its note

        view = self._with_replies_cut(view, room)
        sizes = [size(exchange.messages(view)) for exchange in self.exchanges]
        total, dropped = sum(sizes), 0
        if total > room:
            # Drop more than is needed, so that the start stays the same for the provider's prompt cache.
            while dropped < len(sizes) - 1 and total > room * 2 // 3:
                total -= sizes[dropped]
                dropped += 1
            view = view.model_copy(update={"first_turn": self.exchanges[dropped].turn})
        while total > room and view.clip > _SHORTEST_CLIP:
            view = view.model_copy(update={"clip": max(_SHORTEST_CLIP, view.clip // 2)})
            total = size(self.exchanges[-1].messages(view))
        return view

    def _with_replies_cut(self, view: ContextWindow, room: int) -> ContextWindow:
        """Cut long replies, the oldest first, if the turns do not fit. The newest stays whole if it fits alone."""
        if not self.exchanges:
            return view
        newest = self.exchanges[-1]
        # What was cut stays cut, and more is cut than is needed, for the provider's prompt cache.
        if newest.reply.view.window == view.window and newest.reply.view.whole_from is not None:
            view = view.model_copy(update={"whole_from": newest.reply.view.whole_from})
        sizes = [size(exchange.messages(view)) for exchange in self.exchanges]
        if (total := sum(sizes)) <= room:
            return view
        if sizes[-1] > room:
            return view.model_copy(update={"whole_from": newest.turn + 1})
        all_cut, whole_from = view.model_copy(update={"whole_from": None}), view.whole_from or 0
        for exchange, size_now in zip(self.exchanges[:-1], sizes, strict=False):
            if total <= room * 2 // 3:
                break
            total -= size_now - size(exchange.messages(all_cut))
            whole_from = max(whole_from, exchange.turn + 1)
        return view.model_copy(update={"whole_from": whole_from})

    @cached_property
    def lessons_withdrawn(self) -> bool:
        return any(exchange.is_copied and exchange.turn >= self.begin.asked_at for exchange in self.exchanges)

    @cached_property
    def _tokens_per_byte(self) -> float:
        """A third is safe for prose. Digits and some scripts cost more, which the last call reveals."""
        last = self.exchanges[-1].reply if self.exchanges else None
        measured = last.usage.input_tokens / last.request_bytes if last and last.request_bytes else 0
        return min(1.0, max(1 / 3, measured * 1.1))

    def _kept(self, view: ContextWindow) -> list[Exchange]:
        kept = [exchange for exchange in self.exchanges if exchange.turn >= view.first_turn]
        return [exchange.without_lessons() for exchange in kept] if self.lessons_withdrawn else kept

    def _opening(self, view: ContextWindow) -> list[Message]:
        task = _paged(self.task[: view.task_clip], Page(ref=TASK_REF, offset=0, total=self.begin.task.size))
        if self.begin.advice and not self.lessons_withdrawn:
            task = f"{self.begin.advice}\n\n{task}"
        if view.first_turn:
            task += (
                f"\n\n[Your turns 0 to {view.first_turn - 1} were removed to fit the context window. Their calls "
                f'were made: do not repeat them. {PAGER.name} with ref "{CALLS_REF}" and offset 0 lists them.]'
            )
        return [*self.begin.opening[view.protocol], _message("user", task)]


def size(messages: Sequence[Message]) -> int:
    """Return the bytes that messages take in a prompt."""
    return sum(
        _MESSAGE_OVERHEAD
        + len((message["content"] or "").encode())
        + sum(len(str(call["function"]).encode()) for call in message.get("tool_calls", ()))
        for message in messages
    )


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _clipped(text: str, clip: int) -> str:
    return text if len(text) <= clip else text[:clip] + " […]"


def _arguments(arguments: dict[str, object], clip: int) -> str:
    text = json.dumps(arguments, ensure_ascii=False)
    return text if len(text) <= clip else json.dumps({"(cut short)": text[:clip]}, ensure_ascii=False)


def _paged(shown: str, page: Page) -> str:
    reached = page.offset + len(shown)
    if reached >= page.total:
        return shown
    call = json.dumps({"ref": page.ref, "offset": reached})
    return f"{shown}\n[Cut at character {reached:,} of {page.total:,}. To read on, call {PAGER.name} with {call}]"
