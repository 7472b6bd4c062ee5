"""Noticing when a model repeats a lesson's values word for word, which would act on another request's."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from hardwon.agent.conversation import Conversation
from hardwon.core.failures import FailureKind
from hardwon.core.records import CallRequest, Failure, Lesson
from hardwon.learning.changes import PLACEHOLDER
from hardwon.learning.lessons import mask_call
from hardwon.util.text import leaves


def copied(calls: Sequence[CallRequest], conversation: Conversation) -> Failure | None:
    """Such a reply is dropped, and the model asked again without lessons. If the call was its own, it comes again."""
    results = [result for exchange in conversation.exchanges for result in exchange.results]
    given = [*conversation.begin.lessons, *(result.lesson for result in results if result.lesson)]
    if not given or conversation.lessons_withdrawn:
        return None
    cures = [lesson for lesson in given if lesson.cured or lesson.working_calls is None]
    placeholders = {found for lesson in given if not lesson.has_values for found in PLACEHOLDER.findall(lesson.lesson)}
    earlier = [text.head for text in conversation.begin.asked_before.values()]
    seen = " ".join([conversation.task, *earlier, *(result.output.head for result in results if not result.failure)])
    for call in calls:
        written = mask_call(call.name, json.dumps(call.arguments, ensure_ascii=False))
        if any(_has_its_call(written, lesson, seen) or _has_its_number(call, lesson, seen) for lesson in cures):
            message = f"{written} was not made, as it has the values of an earlier request, quoted in a lesson."
            return Failure(type=FailureKind.COPIED_FROM_LESSON, message=message, teaches=False)
        if any(found in str(value) and found not in seen for found in placeholders for value in leaves(call.arguments)):
            message = f"{written} was not made, as it has a lesson's placeholder where a value belongs."
            return Failure(type=FailureKind.COPIED_FROM_LESSON, message=message, teaches=False)
    return None


def _has_its_call(written: str, lesson: Lesson, seen: str) -> bool:
    """Whether it is the lesson's call, with words that the lesson's request gave it and this task does not."""
    if written not in (lesson.lesson if lesson.working_calls is None else lesson.working_calls):
        return False
    foreign = _words(lesson.request) & (_values(written) | _values(lesson.failing_call or ""))
    return bool(foreign) and not foreign <= _words(seen)


def _has_its_number(call: CallRequest, lesson: Lesson, seen: str) -> bool:
    """Whether it has an amount, a date or an id of the lesson's request, however that is punctuated."""
    numbers = (re.sub(r"\D", "", str(value)) for value in leaves(call.arguments))
    patterns = (r"(?<!\d)" + r"\W?".join(digits) + r"(?!\d)" for digits in numbers if 3 <= len(digits) <= 30)
    return any(re.search(pattern, lesson.request) and not re.search(pattern, seen) for pattern in patterns)


def _values(call: str) -> set[str]:
    return _words(re.sub(r'"\w+":', "", call.partition("(")[2]))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
