"""Keeps a tool with side effects from acting on an id or an amount that belongs to an example or a lesson."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from hardwon.core.failures import FailureKind
from hardwon.core.records import Example, Failure, Lesson
from hardwon.learning.argument_changes import PLACEHOLDER
from hardwon.util.text import leaves, shorten

ADVICE = "Use the values of your own task, or look the right value up with a tool. If there is none, say so."

_DATE_OR_TIME = re.compile(r"(?<!\d)(?:\d{4}-\d\d-\d\dT?|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d(?::\d\d)?)(?!\d)")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}")
_WORD = re.compile(r"[^\W_]+(?:(?<=\d)[.,]\d+)*")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SHORTEST_ID = 4

Value = frozenset[str]
"""An e-mail address, a placeholder or a word with a digit, in each of its spellings. 12.50 is also 12.5 and 1250."""


def copied_values(arguments: Mapping[str, Any], examples: Sequence[Example], lessons: Sequence[Lesson]) -> list[Value]:
    """Return the ids and amounts in a call that an example or a lesson also has.

    A short number counts only if the other run was given it. One that its model worked out, such as 60 minutes for an
    hour, says nothing about whose data it is.
    """
    calls = [call for example in examples for call in example.calls or ()]
    given = _forms([*(e.shown for e in examples), *(c.result for c in calls), *(lesson.request for lesson in lessons)])
    written = _forms(
        [
            *(example.answer for example in examples),
            *(str(value) for call in calls for value in leaves(call.arguments)),
            *(text for lesson in lessons for text in _quoted_calls(lesson)),
        ]
    )
    others = given | {form for form in written if len(form) >= _SHORTEST_ID or not form.isdigit()}
    values = (value for leaf in leaves(dict(arguments)) if not isinstance(leaf, bool) for value in _values(str(leaf)))
    return list(dict.fromkeys(value for value in values if value & others))


def refusal(
    tool: str, copied: Sequence[Value], given: Iterable[str], answered: Iterable[tuple[str, str]]
) -> Failure | None:
    """Return why a call is not made, or None if the step itself supplies all of the `copied` values too.

    `given` are the step's prompts, and `answered` the arguments and the result of each earlier call. A result that only
    echoes an argument does not supply it.
    """
    own = _forms(given).union(*(_forms([result]) - _forms([arguments]) for arguments, result in answered))
    if not (foreign := [max(forms, key=lambda form: (len(form), form)) for forms in copied if not forms & own]):
        return None
    listed = shorten(", ".join(json.dumps(value, ensure_ascii=False) for value in foreign), 200)
    message = f"{tool} was not called. Only an example or a lesson has {listed}, and nothing in your own task does."
    return Failure(type=FailureKind.COPIED_VALUE, message=message, teaches=False)


def _quoted_calls(lesson: Lesson) -> list[str]:
    """Return the parts of a lesson that stand for another run's values."""
    placeholders = [] if lesson.has_values else PLACEHOLDER.findall(lesson.lesson)
    # A lesson that release 0.1 stored has no `working_calls`, and quotes them in its text.
    return [*placeholders, *([lesson.lesson] if lesson.working_calls is None else lesson.working_calls)]


def _forms(texts: Iterable[str]) -> set[str]:
    return {form for text in texts for value in _values(text) for form in value}


def _values(text: str) -> Iterator[Value]:
    for found in (*_EMAIL.findall(text), *PLACEHOLDER.findall(text)):
        yield frozenset({found.casefold()})
    for word in _WORD.findall(_DATE_OR_TIME.sub(" ", _EMAIL.sub(" ", text))):
        if not (numbers := _NUMBER.findall(word)):
            continue
        forms = {word.casefold()}
        if len(numbers) == 1:
            whole, _, fraction = numbers[0].replace(",", ".").rpartition(".")
            shortest = f"{whole.replace('.', '')}.{fraction.rstrip('0')}".rstrip(".") if whole else fraction
            forms |= {shortest, re.sub(r"\D", "", numbers[0]).lstrip("0") or "0"}
        yield frozenset(forms)
