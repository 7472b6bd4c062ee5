"""Detects tool calls that copy values from a lesson. Such a call would act on another request's data."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from hardwon.agent.conversation import Conversation
from hardwon.core.failures import FailureKind
from hardwon.core.records import CallRequest, Failure, Lesson
from hardwon.learning.argument_changes import PLACEHOLDER
from hardwon.learning.lesson_text import mask_call
from hardwon.util.text import leaves


def find_copied_values(calls: Sequence[CallRequest], conversation: Conversation) -> Failure | None:
    """Return a failure if any call copies a lesson's value or placeholder, and otherwise None.

    The caller drops such a reply and asks the model again without lessons. If the model did not copy the call, it makes
    the same call again.
    """
    results = [result for exchange in conversation.exchanges for result in exchange.results]
    given = [*conversation.begin.lessons, *(result.lesson for result in results if result.lesson)]
    if not given or conversation.lessons_withdrawn:
        return None
    # A lesson that release 0.1 stored has no `working_calls`, so it may quote a cure without saying so.
    cures = [lesson for lesson in given if lesson.cured or lesson.working_calls is None]
    placeholders = {found for lesson in given if not lesson.has_values for found in PLACEHOLDER.findall(lesson.lesson)}
    earlier = [exchange.asked.head for exchange in conversation.exchanges if exchange.asked]
    own_text = " ".join(
        [conversation.task, *earlier, *(result.output.head for result in results if not result.failure)]
    )
    for call in calls:
        call_text = mask_call(call.name, json.dumps(call.arguments, ensure_ascii=False))
        if any(_copies_call(call_text, lesson, own_text) or _copies_number(call, lesson, own_text) for lesson in cures):
            message = f"{call_text} was not made, as it has the values of an earlier request, quoted in a lesson."
            return Failure(type=FailureKind.COPIED_FROM_LESSON, message=message, teaches=False)
        if any(
            found in str(value) and found not in own_text for found in placeholders for value in leaves(call.arguments)
        ):
            message = f"{call_text} was not made, as it has a lesson's placeholder where a value belongs."
            return Failure(type=FailureKind.COPIED_FROM_LESSON, message=message, teaches=False)
    return None


def _copies_call(call_text: str, lesson: Lesson, own_text: str) -> bool:
    """Return whether a call repeats the lesson's call, with words from the lesson's request that this task lacks."""
    if call_text not in (lesson.lesson if lesson.working_calls is None else lesson.working_calls):
        return False
    lesson_words = _words(lesson.request) & (_values(call_text) | _values(lesson.failing_call or ""))
    return bool(lesson_words) and not lesson_words <= _words(own_text)


def _copies_number(call: CallRequest, lesson: Lesson, own_text: str) -> bool:
    """Return whether a call has a number from the lesson's request that this task lacks.

    The number may be an amount, a date or an id, with any punctuation.
    """
    numbers = (re.sub(r"\D", "", str(value)) for value in leaves(call.arguments))
    patterns = (r"(?<!\d)" + r"\W?".join(digits) + r"(?!\d)" for digits in numbers if 3 <= len(digits) <= 30)
    return any(re.search(pattern, lesson.request) and not re.search(pattern, own_text) for pattern in patterns)


def _values(call: str) -> set[str]:
    return _words(re.sub(r'"\w+":', "", call.partition("(")[2]))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
