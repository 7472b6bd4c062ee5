"""A reply's text, with the look-ups that find where a value ends."""

from __future__ import annotations

import re
from bisect import bisect_left

from hardwon.agent.parser.labels import Label, find_labels
from hardwon.agent.parser.literals import STRING

_STRING = re.compile(STRING)
_FENCE = re.compile(r"`{3,}+|^~{3,}+", re.M)
_SPACE = re.compile(r"\s*+")
_BLANK_REST = re.compile(r"[^\S\n]*+$", re.M)
# A quote opens a string only where a value may begin, which leaves apostrophes and inch marks alone.
_STRUCTURE = {
    opening: re.compile(rf"""\{opening}++|\{closing}++|(?<=[(\[{{,:=])\s*+["']""")
    for opening, closing in ("()", "[]", "{}")
}


class Source:
    """The text of one reply.

    A search for the end of a value may run to the end of the text, and a reply can ask for one on every
    line. The searches share an allowance of a few passes over the text, which keeps the total linear.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.labels = find_labels(text)
        self._label_starts = [label.start for label in self.labels]
        self._fences = [fence.start() for fence in _FENCE.finditer(text)]
        self._allowance = 2 * len(text) + 100_000

    def next_label(self, position: int, kinds: tuple[str, ...], *, inline: bool = False) -> Label | None:
        """Return the next label of these kinds that leads a line or, with `inline`, is capitalised."""
        if self._allowance <= 0:
            return self.label_after(position)
        for index in range(bisect_left(self._label_starts, position), len(self.labels)):
            label = self.labels[index]
            if label.kind in kinds and (label.leads_line or (inline and not label.word.islower())):
                self._allowance -= label.start - position
                return label
        self._allowance -= len(self.text) - position
        return None

    def label_after(self, position: int) -> Label | None:
        """Return the very next label."""
        index = bisect_left(self._label_starts, position)
        return self.labels[index] if index < len(self.labels) else None

    def label_before(self, position: int) -> Label | None:
        """Return the last label that starts before `position`."""
        index = bisect_left(self._label_starts, position)
        return self.labels[index - 1] if index else None

    def skip_space(self, position: int) -> int:
        space = _SPACE.match(self.text, position)
        return space.end() if space else position

    def line_end(self, position: int, limit: int) -> int:
        end = self.text.find("\n", position, limit)
        return limit if end < 0 else end

    def ends_line(self, position: int) -> bool:
        """Tell whether only white space follows `position` on its line."""
        return _BLANK_REST.match(self.text, position) is not None

    def in_fence(self, position: int) -> bool:
        """Tell whether `position` is inside a fenced code block."""
        return bisect_left(self._fences, position) % 2 == 1

    def fences(self, start: int, end: int) -> list[int]:
        """Return where the code fences between two positions begin."""
        return self._fences[bisect_left(self._fences, start) : bisect_left(self._fences, end)]

    def fence_end(self, position: int) -> int:
        """Return the end of the code fence at `position`, or `position` when there is none."""
        fence = _FENCE.match(self.text, position)
        return fence.end() if fence else position

    def block_end(self, start: int) -> int | None:
        """Return the position after the fence that closes the code block which opens at `start`."""
        if self._allowance <= 0:
            return None
        opened = self.fence_end(start)
        closing = self.text.find(self.text[start:opened], opened)
        self._allowance -= (closing if closing >= 0 else len(self.text)) - start
        return closing + opened - start if closing >= 0 else None

    def string_end(self, start: int) -> int | None:
        """Return the position after the string literal that opens at `start`."""
        if self._allowance <= 0:
            return None
        string = _STRING.match(self.text, start)
        self._allowance -= (string.end() if string else len(self.text)) - start
        return string.end() if string else None

    def bracket_end(self, start: int) -> int | None:
        """Return the position after the bracket that closes the one at `start`."""
        opening, depth, position = self.text[start], 0, start
        while self._allowance > 0:
            token = _STRUCTURE[opening].search(self.text, position)
            self._allowance -= (token.end() if token else len(self.text)) - position
            if token is None:
                break
            position, run = token.end(), token[0]
            if run[0] == opening:
                depth += len(run)
            elif run[-1] in "\"'":
                position = self.string_end(position - 1) or position
            elif len(run) >= depth:
                return token.start() + depth
            else:
                depth -= len(run)
        return None
