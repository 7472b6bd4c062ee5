"""Noticing a call that a model took from a lesson, values and all. It would act on another request's order or file."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hardwon.core.records import Lesson


def quoted_in(call: str, lessons: Iterable[Lesson]) -> set[str]:
    """If a call is the one that a lesson quotes, return the words which that lesson's own request gave it."""
    return {
        word
        for lesson in lessons
        if call in lesson.lesson.partition(" what worked was: ")[2]
        for word in words(lesson.request)
        & words(f"{call.partition('(')[2]} {(lesson.failing_call or '').partition('(')[2]}")
    }


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
