"""The messages that a model is sent, and how they are fitted into its window."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hardwon.core import limits
from hardwon.core.chain import Protocol
from hardwon.core.records import Message, ModelCall, Page, StepBegin, Text, ToolCall, ToolSpec, View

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

COPIED = "CopiedFromLesson"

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
    _latest: dict[tuple[Protocol, int], list[Message]] = field(default_factory=dict, init=False, compare=False)

    def messages(self, protocol: Protocol, clip: int) -> Sequence[Message]:
        if (protocol, clip) not in self._latest:
            page = self.asked and Page(ref=f"{TASK_REF}{self.turn}", offset=0, total=self.asked.size)
            asked = [_message("user", _paged(self.asked.head[:clip], page))] if self.asked and page else []
            self._latest.clear()
            self._latest[protocol, clip] = asked + self._reply(protocol, clip)
        return self._latest[protocol, clip]

    def is_cut(self, clip: int) -> bool:
        return any(r.page or r.output.size > clip for r in self.results) or bool(self.asked and self.asked.size > clip)

    @property
    def is_copied(self) -> bool:
        return self.reply.failure is not None and self.reply.failure.type == COPIED

    def without_lessons(self) -> Exchange:
        return replace(self, results=[result.without_lesson() if result.cure else result for result in self.results])

    def _reply(self, protocol: Protocol, clip: int) -> list[Message]:
        if self.is_copied:
            return []
        if answer := self.reply.answer:
            label, rest = "FINAL ANSWER: " * (protocol == "text"), " […]" * (answer.size > clip)
            review = [_message("user", self.review)] if self.review else []
            return [_message("assistant", label + answer.head[:clip] + rest), *review]
        said = self.reply.said if len(self.reply.said) <= clip else self.reply.said[:clip] + " […]"
        if not self.reply.calls:
            feedback = f"{'Observation: ' if protocol == 'text' else ''}{self.reply.feedback}"
            return [_message("assistant", said or "(no reply)"), _message("user", feedback)]
        outputs = [self._output(index, clip) for index in range(len(self.results))]
        if protocol == "native":
            return self._native(said, outputs, clip)
        if self.reply.view.protocol == "native":
            actions = [f"Action: {c.name}\nAction Input: {_arguments(c.arguments, clip)}" for c in self.reply.calls]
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

    def messages(self, view: View) -> list[Message]:
        *messages, task = self._opening(view)
        kept = self._kept(view)
        before = [exchange for exchange in kept if exchange.turn < self.begin.asked_at]
        if before and before[0].asked is None:
            messages.append(_message("user", "[The start of this conversation was removed.]"))
        for exchange in before:
            messages += exchange.messages(view.protocol, view.clip)
        messages.append(task)
        for exchange in kept[len(before) :]:
            messages += exchange.messages(view.protocol, view.clip)
        if view.notice:
            messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}\n\n{view.notice}"}
        return messages

    def needs_pager(self, view: View) -> bool:
        if view.first_turn or view.task_clip is not None:
            return True
        return any(exchange.is_cut(view.clip) for exchange in self._kept(view))

    def fit(self, protocol: Protocol, window: int | None, reserved: int, notice: str = "") -> View:
        """Choose what the model sees. `reserved` is the tokens taken by the tool schemas and the reply."""
        first_turn = self.exchanges[0].turn if self.exchanges else 0
        view = View(protocol=protocol, first_turn=first_turn, clip=limits.HEAD, window=window, notice=notice)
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

        sizes = [size(exchange.messages(protocol, view.clip)) for exchange in self.exchanges]
        total, dropped = sum(sizes), 0
        if total > room:
            # Drop more than is needed, so that the start stays the same for the provider's prompt cache.
            while dropped < len(sizes) - 1 and total > room * 2 // 3:
                total -= sizes[dropped]
                dropped += 1
            view = view.model_copy(update={"first_turn": self.exchanges[dropped].turn})
        while total > room and view.clip > _SHORTEST_CLIP:
            view = view.model_copy(update={"clip": max(_SHORTEST_CLIP, view.clip // 2)})
            total = size(self.exchanges[-1].messages(protocol, view.clip))
        return view

    @cached_property
    def lessons_withdrawn(self) -> bool:
        return any(exchange.is_copied and exchange.turn >= self.begin.asked_at for exchange in self.exchanges)

    @cached_property
    def _tokens_per_byte(self) -> float:
        """A third is safe for prose. Digits and some scripts cost more, which the last call reveals."""
        last = self.exchanges[-1].reply if self.exchanges else None
        measured = last.usage.input_tokens / last.request_bytes if last and last.request_bytes else 0
        return min(1.0, max(1 / 3, measured * 1.1))

    def _kept(self, view: View) -> list[Exchange]:
        kept = [exchange for exchange in self.exchanges if exchange.turn >= view.first_turn]
        return [exchange.without_lessons() for exchange in kept] if self.lessons_withdrawn else kept

    def _opening(self, view: View) -> list[Message]:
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


def _arguments(arguments: dict[str, object], clip: int) -> str:
    text = json.dumps(arguments, ensure_ascii=False)
    return text if len(text) <= clip else json.dumps({"(cut short)": text[:clip]}, ensure_ascii=False)


def _paged(shown: str, page: Page) -> str:
    reached = page.offset + len(shown)
    if reached >= page.total:
        return shown
    call = json.dumps({"ref": page.ref, "offset": reached})
    return f"{shown}\n[Cut at character {reached:,} of {page.total:,}. To read on, call {PAGER.name} with {call}]"
