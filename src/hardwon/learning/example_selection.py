"""Chooses which examples a step is given, and in which order, from the candidates that `recall` has scored."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hardwon.core.messages import BYTES_PER_TOKEN
from hardwon.core.records import Example
from hardwon.learning.examples import task_key
from hardwon.learning.lesson_selection import Candidate, shown_score

_RUNNER_UP_MARGIN = 0.15
"""Once the nearest example reaches the threshold, those that score within this margin of it are given too."""
_VOTE_SCALE = 0.05
"""An example that scores this much less than another has 1/e of its vote."""
_SAME_REQUEST = 0.999
_LONGEST_LABEL = 60
_LABEL_WEIGHT = 0.3
"""The share of an example's rank that comes from its answer, if that is a label such as `card_arrival`."""


@dataclass(frozen=True)
class ExampleLimits:
    """The `learning` settings for examples."""

    count: int
    tokens: int
    threshold: float


def labels_of(candidates: Sequence[Candidate]) -> list[str]:
    """Return the candidates' distinct answers if each is short enough to be a label and took no tool call."""
    examples = [Example.model_validate_json(row["content"]) for _, row in candidates]
    if any(example.calls or len(example.answer) > _LONGEST_LABEL for example in examples):
        return []
    return sorted({example.answer for example in examples})


def choose_examples(
    candidates: Sequence[Candidate], limits: ExampleLimits, label_scores: Mapping[str, float] | None = None
) -> list[Example]:
    """Return the examples to give, with the one that deserves the most trust last, next to the task.

    Examples with the same tools and answer support each other, so several that agree outrank a slightly nearer one.
    That also outvotes some wrong feedback. Only an example for this very request is never outvoted. `label_scores`
    says how much each answer resembles the request.
    """
    newest: dict[str, tuple[float, Example]] = {}
    for score, row in sorted(candidates, key=lambda candidate: candidate[1]["time"]):
        example = Example.model_validate_json(row["content"])
        newest[task_key("", example.shown)] = score, example.model_copy(update={"score": shown_score(score)})
    if not any(score >= limits.threshold for score, _ in newest.values()):
        return []
    scored = list(newest.values())
    if label_scores:
        scored = [(score + _LABEL_WEIGHT * (label_scores[each.answer] - score), each) for score, each in scored]
    nearest = sorted(scored, key=lambda pair: pair[0])[::-1]  # of two that are as near, the newer is first
    chosen: list[tuple[float, Example]] = []
    room = limits.tokens * BYTES_PER_TOKEN
    for score, example in sorted(nearest, key=lambda pair: not _is_for_same_request(pair[1])):
        is_near = score >= nearest[0][0] - _RUNNER_UP_MARGIN or _is_for_same_request(example)
        if len(chosen) < limits.count and is_near and example.size <= room:
            chosen.append((score, example))
            room -= example.size
    votes: dict[tuple[str, ...], float] = defaultdict(float)
    for score, example in chosen:
        votes[_solution(example)] += math.exp(score / _VOTE_SCALE)
    ranked = sorted(chosen, key=lambda pair: (_is_for_same_request(pair[1]), votes[_solution(pair[1])]), reverse=True)
    return [example for _, example in reversed(ranked)]


def _is_for_same_request(example: Example) -> bool:
    return example.score >= _SAME_REQUEST


def _solution(example: Example) -> tuple[str, ...]:
    return (example.answer.casefold(), *(call.tool for call in example.calls or ()))
