"""Noticing a call that a model took from a lesson, values and all. It would act on another request's order or file."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from hardwon.core.conversation import COPIED, Conversation
from hardwon.core.records import CallRequest, Failure
from hardwon.learning.lessons import WORKED, mask_call


def copied(calls: Sequence[CallRequest], conversation: Conversation) -> Failure | None:
    """Such a reply is dropped, and the model asked again without lessons. If the call was its own, it comes again."""
    results = [result for exchange in conversation.exchanges for result in exchange.results]
    lessons = [*conversation.begin.lessons, *(result.lesson for result in results if result.lesson)]
    if not lessons or conversation.lessons_withdrawn:
        return None
    for call in calls:
        written = mask_call(call.name, json.dumps(call.arguments, ensure_ascii=False))
        # The words that the lesson's request gave to the call, or to the one that failed before it.
        foreign = {
            word
            for lesson in lessons
            if written in lesson.lesson.partition(WORKED)[2]
            for word in _words(lesson.request) & (_values(written) | _values(lesson.failing_call or ""))
        }
        earlier = [text.head for text in conversation.begin.asked_before.values()]
        seen = [conversation.task, *earlier, *(result.output.head for result in results if not result.failure)]
        if foreign and not foreign <= _words(" ".join(seen)):
            message = f"{written} was not made, as it has the values of an earlier request, quoted in a lesson."
            return Failure(type=COPIED, message=message, teaches=False)
    return None


def _values(call: str) -> set[str]:
    return _words(re.sub(r'"\w+":', "", call.partition("(")[2]))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
