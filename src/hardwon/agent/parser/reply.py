"""Parses a reply into an action or an answer.

The first clear action or answer wins, because the model wrote anything after an action without seeing the
tool's result. Less clear forms count only when the reply holds nothing better.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from hardwon.agent.parser.actions import Candidate, read_action, resolve
from hardwon.agent.parser.calls import read_call, read_object
from hardwon.agent.parser.labels import Label, find_labels, is_mention
from hardwon.agent.parser.literals import ends_in_code_block, ends_in_string, load
from hardwon.agent.parser.names import ToolNames, means_answer
from hardwon.agent.parser.reasoning import (
    THINK_OPENING,
    first_turn,
    reasoning_end,
    stands_alone,
    unopened_closing,
)
from hardwon.agent.parser.results import Action, Answer
from hardwon.agent.parser.source import Source
from hardwon.agent.parser.values import read_answer

# What can start without a label: a think block, or a call as tagged text, as a JSON object or as `name(…)`.
_UNLABELLED = re.compile(
    rf"""
      ^[^\S\n]*+ (?P<think> {THINK_OPENING} )
    | (?: <tool_call> | <function_call> | \[TOOL_CALLS\] | <\|python_tag\|> ) \s*+ \[? \s*+ (?P<tagged>)
    | (?: ^[^\S\n]*+ (?:```(?:json)?|[`\[])? [ ]? | (?=\{{\s*+"action"\s*+:) )
      (?P<object> \{{ ) (?= \s*+ ["']? \w[\w ]{{0,40}}+ ["']? \s*+ : )
    | ^[^\S\n]*+ (?P<call> [`*\[]{{0,3}}+ (?P<name> \w[\w./ -]{{0,100}}+ ) (?<![ ]) [(\[] )
    """,
    re.I | re.M | re.X,
)
_CLOSERS = re.compile(r"(?:\s*+\])?(?:\s*+</(?:tool|function)_call>)?")
_KINDS_TO_READ = frozenset({"action", "loose_action", "answer", "loose_answer", "observation"})
"""The labels at which the reader stops. It passes over thoughts, and reads an input together with its action."""
# A reply with this many near-actions comes from a model in a loop. Past the limit, only the plain forms are read.
_MAX_FALSE_STARTS = 2000
_OBSERVATION = re.compile("observation", re.I)


def parse_reply(text: str, tool_names: Iterable[str]) -> Action | Answer | None:
    """Return the action or the answer in a model's reply, or None when it holds neither."""
    names = ToolNames(tool_names)
    text = first_turn(text[reasoning_end(text) :])
    if tag := unopened_closing(text):
        result = _Reader(text[tag.end() :], names).read()
        if result or stands_alone(text, tag):
            return result
    return _Reader(text, names).read()


def observed_action(text: str, tool_names: Iterable[str]) -> Action | None:
    """Return a reply's action if it is complete and an invented observation follows. The reply may be unfinished."""
    if not _OBSERVATION.search(text) or not isinstance(action := parse_reply(text, tool_names), Action):
        return None
    if ends_in_string(action.text) or ends_in_code_block(action.input):
        return None
    observes = any(label.kind == "observation" and label.leads_line for label in find_labels(action.rest))
    return action if observes else None


class _Reader:
    """Reads a reply once, from the top, and keeps the best candidates that it has seen."""

    def __init__(self, text: str, names: ToolNames) -> None:
        self._source = Source(text)
        self._names = names
        self._tries = 0
        self._start_over(0)

    def _start_over(self, position: int) -> None:
        """Forget the candidates so far, and treat `position` as the start of the reply."""
        self._start = self._position = position
        self._unlabelled: Candidate | None = None  # only a labelled action wins over this one
        self._doubtful_answer: Label | None = None
        self._doubtful_action: Candidate | None = None

    def read(self) -> Action | Answer | None:
        marks: list[tuple[int, Label | re.Match[str]]]
        marks = [(label.start, label) for label in self._source.labels if label.kind in _KINDS_TO_READ]
        marks += [(match.start(), match) for match in _UNLABELLED.finditer(self._source.text)]
        for position, mark in sorted(marks, key=lambda pair: pair[0]):
            if position < self._position:
                continue
            if not isinstance(mark, Label):
                self._note_unlabelled(mark)
            elif result := self._read_label(mark):
                return result
        if self._unlabelled:
            return self._result(self._unlabelled)
        if self._doubtful_answer and (answer := self._read_answer(self._doubtful_answer)):
            return answer
        return self._result(self._doubtful_action) if self._doubtful_action else None

    def _read_label(self, label: Label) -> Action | Answer | None:
        if not label.leads_line and label.kind != "answer" and self._tries > _MAX_FALSE_STARTS:
            return None
        if is_mention(self._source.text, label):
            return None
        if label.kind in ("action", "loose_action"):
            return self._read_action(label)
        if self._unlabelled:
            return self._result(self._unlabelled)
        if label.kind == "answer" and label.leads_line:
            return self._read_answer(label)
        is_answer = label.kind == "answer" or (label.kind == "loose_answer" and label.leads_line)
        held = self._doubtful_answer
        if is_answer and (held is None or (held.kind, label.kind) == ("loose_answer", "answer")):
            self._doubtful_answer = label
        return None

    def _read_action(self, label: Label) -> Action | Answer | None:
        self._tries += 1
        if self._tries > _MAX_FALSE_STARTS and not (label.leads_line and self._has_input_label(label)):
            return None
        candidate = read_action(self._source, label, self._names)
        if candidate is None:
            return None
        if label.kind == "action" and label.leads_line:
            if candidate.firm:
                return self._result(candidate)
            self._doubtful_action = self._doubtful_action or candidate
        elif candidate.firm and self._is_deliberate(label, candidate):
            return self._result(candidate)
        elif candidate.firm:
            self._position = candidate.end
        return None

    def _is_deliberate(self, label: Label, candidate: Candidate) -> bool:
        """Tell whether `Tool:`, or `Action:` in the middle of a line, starts an action."""
        if label.kind == "loose_action":  # `Tool:` may also start a line copied from the prompt's tool list
            return candidate.known and bool(candidate.input) and self._source.ends_line(candidate.end)
        if self._doubtful_answer:
            return False
        return candidate.known or self._has_input_label(label)

    def _has_input_label(self, action: Label) -> bool:
        following = self._source.label_after(action.end)
        return following is not None and following.kind == "input"

    def _read_answer(self, label: Label) -> Answer | None:
        following = self._source.label_after(label.end)
        if following and following.start <= self._source.skip_space(label.end):
            if following.kind == "input":
                label = following
            elif following.kind == "answer" and following.leads_line:
                return None
            elif following.kind == "answer":
                label = following
            elif following.kind == "action":
                candidate = read_action(self._source, following, self._names)
                if candidate and candidate.known and candidate.firm:
                    return None
        answer = read_answer(self._source, label)
        return Answer(answer) if answer else None

    def _note_unlabelled(self, match: re.Match[str]) -> None:
        """Remember the first clear call that has no label. After a think block, start over."""
        source = self._source
        if self._unlabelled or self._doubtful_answer:
            return
        if match["think"]:
            self._start_over(reasoning_end(source.text, match.start("think")))
            return
        self._tries += 1
        if self._tries > _MAX_FALSE_STARTS:
            return
        tagged = match["tagged"] is not None
        if match["name"] and not (self._names.find(match["name"]) or means_answer(match["name"])):
            return
        start = match.end() if tagged else match.start("call" if match["call"] else "object")
        if source.text.startswith("{", start):
            call = read_object(source, start)
        else:
            call = read_call(source, start, source.line_end(start, min(len(source.text), start + 10_000)))
            if call and not tagged and not source.ends_line(call.end):
                self._position, call = call.end, None
        if call:
            self._position = call.end
            candidate = resolve(call._replace(explicit=call.explicit or tagged), self._names)
            self._unlabelled = candidate if candidate and candidate.firm else None

    def _result(self, candidate: Candidate) -> Action | Answer:
        source = self._source
        may_go_on = self._input_may_go_on(candidate)
        if candidate.tool is None:
            return Answer((candidate.input + source.text[candidate.end :]).strip() if may_go_on else candidate.input)
        closers = _CLOSERS.match(source.text, candidate.end)
        end = closers.end() if closers else candidate.end
        after = source.skip_space(end)
        if source.in_fence(end) and source.fence_end(after) > after:
            end = source.fence_end(after)
        return Action(
            candidate.tool, candidate.input, source.text[self._start : end].strip(), source.text[end:], may_go_on
        )

    def _input_may_go_on(self, candidate: Candidate) -> bool:
        """Tell whether a bare input is followed by text that is not plainly the model's next move."""
        source = self._source
        after = source.skip_space(candidate.end)
        if (
            not candidate.input
            or after == len(source.text)
            or not source.text.endswith(candidate.input, 0, candidate.end)
        ):
            return False
        if source.fence_end(after) > after or isinstance(load(candidate.input), dict | list):
            return False
        labels = [label for label in source.labels if label.start >= candidate.end]
        if labels and labels[0].start <= after and not labels[0].leads_line:
            return False
        if labels and labels[0].start <= after and source.skip_space(labels[0].end) == len(source.text):
            return False  # a label with nothing after it
        kinds = [label.kind for label in labels if label.leads_line]
        return not ("answer" in kinds or "input" in kinds or {"observation", "thought"} <= set(kinds))
