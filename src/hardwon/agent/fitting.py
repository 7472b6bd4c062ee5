"""Decides what to cut from a conversation so that it fits the model's context window."""

from __future__ import annotations

from collections.abc import Sequence

from hardwon import limits
from hardwon.agent import examples
from hardwon.agent.conversation import SUMMARY_HEADING, Conversation, Exchange
from hardwon.core.messages import BYTES_PER_TOKEN, Message, from_chat, size
from hardwon.core.records import ContextWindow, StepBegin
from hardwon.util.text import first_bytes

_MIN_CLIP = 200


def fit(conversation: Conversation, wanted: ContextWindow, reserved: int, summary_limit: int = 0) -> ContextWindow:
    """Return `wanted` with the cuts that make the conversation fit its window.

    `reserved` is the number of tokens to keep free for the tool schemas and the reply. `summary_limit` is the
    number of bytes that a new summary may take.
    """
    begin, exchanges = conversation.begin, conversation.exchanges
    window, notice = wanted.window, wanted.notice
    first_turn = exchanges[0].turn if exchanges else 0
    view = wanted.model_copy(update={"first_turn": first_turn, "whole_from": first_turn, "clip": limits.HEAD})
    view = view.model_copy(update={"examples": _examples_that_fit(begin, wanted, reserved)})
    if window is None:
        return view
    fixed = size([*conversation.before_task(view), Message.of("user", begin.advice + notice)])
    attached = _size_of_attachments(conversation)
    free = int((window - reserved) / conversation.tokens_per_byte) - fixed
    # The size of files is a rough guess, so the text always keeps a share. The provider says if that is too much.
    room = max(free - attached, free // 4, 4 * _MIN_CLIP)
    view = view.model_copy(update={"clip": max(_MIN_CLIP, min(limits.HEAD, room // 4))})
    unchanged = _cut_as_before(conversation, view)
    if unchanged and size(conversation.messages(unchanged)) <= fixed + attached + room:
        return unchanged

    task_room = room * 3 // 4
    shown = first_bytes(conversation.task, task_room)
    if len(shown) < begin.task.size:
        view = view.model_copy(update={"task_clip": len(shown) * 2 // 3})
    # What can never be dropped is measured with the note that a compaction adds to the task.
    room -= size(conversation.without_turns(view.model_copy(update={"first_turn": limits.TURNS}))) - fixed
    if summary_limit:
        summary = conversation.summary
        room -= max(0, summary_limit - len(summary.encode())) + (0 if summary else len(SUMMARY_HEADING))

    view = _with_replies_cut(exchanges, view, room)
    sizes = [size(exchange.messages(view)) for exchange in exchanges]
    total, dropped = sum(sizes), 0
    if total > room:
        # Drop more than is needed, so that the start stays the same for the provider's prompt cache.
        while dropped < len(sizes) - 1 and total > room * 2 // 3:
            total -= sizes[dropped]
            dropped += 1
        view = view.model_copy(update={"first_turn": exchanges[dropped].turn})
    while total > room and view.clip > _MIN_CLIP:
        view = view.model_copy(update={"clip": max(_MIN_CLIP, view.clip // 2)})
        total = size(exchanges[-1].messages(view))
    return view


def _examples_that_fit(begin: StepBegin, view: ContextWindow, reserved: int) -> list[int]:
    """Return which examples to send. They may take half of what the system prompt and the task leave free."""
    if view.window is None or not begin.examples:
        return list(range(len(begin.examples)))
    taken = size(from_chat(begin.opening[view.protocol])) + begin.task.size
    free = (view.window - reserved) * BYTES_PER_TOKEN - taken
    return examples.fitting(begin.examples, view.protocol, free // 2)


def _size_of_attachments(conversation: Conversation) -> int:
    """Return the room that the files of all tasks and the advice of earlier tasks take, as bytes of text."""
    begin, exchanges = conversation.begin, conversation.exchanges
    files = {*begin.files, *(file for exchange in exchanges for file in exchange.files)}
    advice = "".join(set(map(conversation.earlier_advice, exchanges)) - {begin.advice})
    return size([Message.of("user", advice).with_files(list(files))]) - size([Message.of("user", "")])


def _cut_as_before(conversation: Conversation, view: ContextWindow) -> ContextWindow | None:
    """Return the view with the last turn's cuts, so that the provider's cache holds the start of the request.

    Return None if those cuts no longer apply: the protocol or the window has changed, or twice as much would now fit.
    """
    begin, exchanges = conversation.begin, conversation.exchanges
    if not exchanges:
        return None
    last = exchanges[-1].reply.view
    if (last.protocol, last.window) != (view.protocol, view.window) or last.clip * 2 <= view.clip:
        return None
    task_clip = last.task_clip if exchanges[-1].turn >= begin.asked_at else None
    return view.model_copy(update={"clip": last.clip, "task_clip": task_clip, "whole_from": last.whole_from})


def _with_replies_cut(exchanges: Sequence[Exchange], view: ContextWindow, room: int) -> ContextWindow:
    """Cut long replies, the oldest first, if the turns do not fit. The newest stays whole if it fits alone."""
    if not exchanges:
        return view
    newest = exchanges[-1]
    # What was cut stays cut, and more is cut than is needed, so that the provider's cache stays valid.
    if newest.reply.view.window == view.window and newest.reply.view.whole_from is not None:
        view = view.model_copy(update={"whole_from": newest.reply.view.whole_from})
    sizes = [size(exchange.messages(view)) for exchange in exchanges]
    if (total := sum(sizes)) <= room:
        return view
    if sizes[-1] > room:
        return view.model_copy(update={"whole_from": newest.turn + 1})
    all_cut, whole_from = view.model_copy(update={"whole_from": None}), view.whole_from or 0
    for exchange, size_now in zip(exchanges[:-1], sizes, strict=False):
        if total <= room * 2 // 3:
            break
        total -= size_now - size(exchange.messages(all_cut))
        whole_from = max(whole_from, exchange.turn + 1)
    return view.model_copy(update={"whole_from": whole_from})
