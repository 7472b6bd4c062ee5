"""Position: the name of an entry in a run's journal. No other module reads or builds a position's text.

A position is a path of parts, such as `s2.t0.c1`: the second tool call in the first turn of the third step.
A *frame* is the position of anything that runs as a step does, and frames nest:

    s2          the third step of the run's chain     s2.s0       a step of its sub-chain
    s2.i7       an item of its fan-out                s2.r3       the review of its answer in turn 3
    s2.t0.k1    the chain that the tool call s2.t0.c1 runs
    s0.f4       the fifth call that a chain's function makes

The run's own chain is the empty frame, ROOT. docs/architecture.md lists the entries that lie under a frame.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Final, NamedTuple


class Kind(Enum):
    """What a position names, going by its last part. The value is how that part is written."""

    ROOT = ""
    STEP = "s"
    ITEM = "i"
    REVIEW = "r"
    CALLED_CHAIN = "k"
    FUNCTION_CALL = "f"
    HANDOVER = "h"
    MODEL_CALL = "t"
    TOOL_CALL = "c"
    REPEATED_REQUEST = "q"
    ATTEMPT = "a"
    PARTIAL = "p"
    SUMMARY = "m"
    START = "start"
    BEGIN = "begin"
    END = "end"
    PRIOR = "prior"
    VERDICT = "verdict"
    ASK = "ask"
    DECISION = "decision"
    ATTEMPT_ERROR = "error"
    UNCHECKED = "unchecked"
    SENT = "sent-"
    RETRIED = "retried"
    CANCELLED = "cancelled"
    EVENTS = "events."
    DERIVED = "derived."
    LESSON = "lesson."
    ERASED_LESSON = "erased."
    UNKNOWN_OUTCOME = "unknown."
    INBOX = "inbox."
    TAKEN = "taken."


FRAME_KINDS: Final = frozenset({Kind.STEP, Kind.ITEM, Kind.REVIEW, Kind.CALLED_CHAIN, Kind.FUNCTION_CALL})
CALL_KINDS: Final = frozenset({Kind.MODEL_CALL, Kind.TOOL_CALL})

_NAMED = (Kind.EVENTS, Kind.DERIVED, Kind.LESSON, Kind.ERASED_LESSON, Kind.UNKNOWN_OUTCOME, Kind.INBOX, Kind.TAKEN)
"""Entries of the run as a whole, of which it may have many. Each is followed by a name."""
_FRAME = r"s\d{1,9}(?:\.[sirf]\d{1,9}|\.t\d{1,9}\.k\d{1,9})*"
_CALL = r"\.t\d{1,9}(?:\.c\d{1,9})?"
_VALID = re.compile(
    rf"""(?: (?: {_FRAME} (?: \.(?:begin|end|prior)
                            | \.h\d{{1,9}}
                            | (?:\.q\d{{1,9}})? (?:\.ask|\.decision)?
                            | \.t\d{{1,9}}\.(?:verdict|unchecked|m\d{{1,9}})
                            | {_CALL} (?: (?:\.q\d{{1,9}})? (?:\.ask|\.decision)?
                                        | \.a\d{{1,9}} (?:\.error|\.p\d{{1,9}})? ) )?
               | start | end | retried | cancelled )
             (?:\.sent-\w+)?
           | (?:events|derived|lesson|erased|unknown|inbox|taken)\.[\w-]+ )?""",
    re.VERBOSE | re.ASCII,
)
_READING_ORDER = {
    Kind.BEGIN: 0,
    Kind.ASK: 1,
    Kind.DECISION: 2,
    Kind.REPEATED_REQUEST: 3,
    Kind.MODEL_CALL: 4,
    Kind.TOOL_CALL: 5,
    Kind.CALLED_CHAIN: 6,
    Kind.REVIEW: 7,
    Kind.VERDICT: 8,
    Kind.STEP: 9,
    Kind.ITEM: 10,
    Kind.FUNCTION_CALL: 11,
}


class _Part(NamedTuple):
    kind: Kind
    number: int
    text: str


class Position(str):
    """A checked position. It is a `str`, so that it is stored, hashed and sent to Temporal as its text."""

    __slots__ = ()

    if TYPE_CHECKING:  # mypy refuses code that takes a position apart as text
        __getitem__ = partition = rpartition = split = rsplit = count = find = None  # type: ignore[assignment]
        startswith = endswith = removeprefix = removesuffix = replace = None  # type: ignore[assignment]

    def __new__(cls, text: str) -> Position:
        """Raise ValueError for text that is not a position."""
        _parts(text)
        return super().__new__(cls, text)

    def __deepcopy__(self, memo: object) -> Position:
        return self

    @classmethod
    def parse(cls, text: str) -> Position | None:
        """Return None for text that is not a position, such as the name of an entry that a later release added."""
        try:
            return cls(text)
        except ValueError:
            return None

    # The frames and entries under a frame.

    def step(self, index: int) -> Position:
        return self._child(Kind.STEP, index)

    def item(self, index: int) -> Position:
        return self._child(Kind.ITEM, index)

    def function_call(self, number: int) -> Position:
        return self._child(Kind.FUNCTION_CALL, number)

    def handover(self, number: int) -> Position:
        return self._child(Kind.HANDOVER, number)

    def review(self, turn: int) -> Position:
        return self._child(Kind.REVIEW, turn)

    def model_call(self, turn: int) -> Position:
        return self._child(Kind.MODEL_CALL, turn)

    def tool_call(self, turn: int, index: int) -> Position:
        return self.model_call(turn)._child(Kind.TOOL_CALL, index)

    def verdict(self, turn: int) -> Position:
        return self.model_call(turn)._child(Kind.VERDICT)

    @property
    def begin(self) -> Position:
        return self._child(Kind.BEGIN)

    @property
    def end(self) -> Position:
        return self._child(Kind.END)

    @property
    def prior(self) -> Position:
        return self._child(Kind.PRIOR)

    # The entries under a call, a request for approval or an attempt.

    def approval_request(self, number: int) -> Position:
        """Return the name of a request for approval or a question. The first goes by the position that it is about."""
        return self._child(Kind.REPEATED_REQUEST, number) if number else self

    @property
    def ask(self) -> Position:
        return self._child(Kind.ASK)

    @property
    def decision(self) -> Position:
        return self._child(Kind.DECISION)

    @property
    def unchecked(self) -> Position:
        return self._child(Kind.UNCHECKED)

    def summary(self, number: int) -> Position:
        """Return where this model call stores one of its summaries, which are counted from 0."""
        return self._child(Kind.SUMMARY, number)

    def attempt(self, number: int) -> Position:
        return self._child(Kind.ATTEMPT, number)

    @property
    def error(self) -> Position:
        return self._child(Kind.ATTEMPT_ERROR)

    def partial(self, number: int) -> Position:
        return self._child(Kind.PARTIAL, number)

    def sent(self, sink: str) -> Position:
        return self._child(Kind.SENT, sink)

    @property
    def called_chain(self) -> Position:
        """The frame of the chain that this tool call runs."""
        return self.parent._child(Kind.CALLED_CHAIN, self.number)

    @property
    def calling_tool(self) -> Position:
        """The tool call that runs this called chain."""
        return self.parent._child(Kind.TOOL_CALL, self.number)

    # The entries of the run as a whole.

    @staticmethod
    def events(page: int) -> Position:
        return ROOT._child(Kind.EVENTS, page)

    @staticmethod
    def derived(execution: str) -> Position:
        return ROOT._child(Kind.DERIVED, execution)

    @staticmethod
    def lesson(failure: str) -> Position:
        return ROOT._child(Kind.LESSON, failure)

    @staticmethod
    def erased_lesson(pattern: str) -> Position:
        return ROOT._child(Kind.ERASED_LESSON, pattern)

    @staticmethod
    def inbox(queue: str, number: int) -> Position:
        """Return where an event that was sent to the run is kept. Events of one name share a queue."""
        return ROOT._child(Kind.INBOX, f"{queue}-{number:09}")

    @property
    def taken(self) -> Position:
        """Where the wait that takes this event of the inbox says so."""
        return ROOT._child(Kind.TAKEN, self.name)

    # What a position says.

    @property
    def kind(self) -> Kind:
        return _parts(self)[-1].kind if self else Kind.ROOT

    @property
    def number(self) -> int:
        """The number in its last part: a step's index, a turn, an attempt and so on."""
        return _parts(self)[-1].number

    @property
    def name(self) -> str:
        """What follows the kind in its last part, such as the execution id of `derived.EXECUTION`."""
        return _parts(self)[-1].text.removeprefix(self.kind.value)

    @property
    def parent(self) -> Position:
        """The position without its last part."""
        return _join(_parts(self)[:-1])

    @property
    def frame(self) -> Position:
        """The frame that an entry belongs to, which is ROOT for the run's own. A frame belongs to itself."""
        parts = _parts(self)
        while parts and parts[-1].kind not in FRAME_KINDS:
            parts = parts[:-1]
        return _join(parts)

    @property
    def subject(self) -> Position:
        """The call or the frame that an entry is about: for an attempt its call, for an end its frame, and so on."""
        parts = _parts(self)
        while parts and parts[-1].kind not in FRAME_KINDS and parts[-1].kind not in CALL_KINDS:
            parts = parts[:-1]
        return _join(parts)

    @property
    def parent_frame(self) -> Position:
        """The frame directly above this one."""
        return self.parent.frame

    @property
    def ancestors(self) -> list[Position]:
        """The frames above this one, nearest first and without ROOT."""
        above = self.parent_frame
        return [above, *above.ancestors] if above else []

    @property
    def top_step(self) -> Position:
        """The step of the run's own chain that this lies under."""
        return _join(_parts(self)[:1])

    @property
    def turn(self) -> int:
        """The turn, counted from 0, of a call, a verdict, a review or a called chain, or of an entry under a call."""
        return next(part.number for part in reversed(_parts(self)) if part.kind in (Kind.MODEL_CALL, Kind.REVIEW))

    @property
    def kinds(self) -> list[Kind]:
        """The kind of each of its parts."""
        return [part.kind for part in _parts(self)]

    @property
    def chain_depth(self) -> int:
        """How many sub-chains lie around it."""
        return self.kinds[1:].count(Kind.STEP)

    @property
    def is_top_step(self) -> bool:
        """Whether it is a step of the run's own chain."""
        return self.kinds == [Kind.STEP]

    @property
    def is_top_call(self) -> bool:
        """Whether it is a call that the function of the run's own chain makes."""
        return self.kinds == [Kind.STEP, Kind.FUNCTION_CALL]

    @property
    def can_be_asked(self) -> bool:
        """Whether it can name a request: for approval, for an answer or for an event."""
        return self.kind in FRAME_KINDS or self.kind in (Kind.TOOL_CALL, Kind.REPEATED_REQUEST)

    @staticmethod
    def call_ref(turn: int, index: int) -> str:
        """Return how a model names one of its own tool calls, such as `t3.c0`. `below` reads it back."""
        return f"{Kind.MODEL_CALL.value}{turn}.{Kind.TOOL_CALL.value}{index}"

    def below(self, text: str) -> Position | None:
        """Return the position that some text, such as `t3.c0`, names under this frame. None if it names none."""
        return Position.parse(f"{self}.{text}")

    @property
    def before_calls(self) -> Position:
        """The outermost step that has this position within one of its turns, or else the position's own frame."""
        kinds = self.kinds
        return _join(_parts(self)[: kinds.index(Kind.MODEL_CALL)]) if Kind.MODEL_CALL in kinds else self.frame

    @property
    def order(self) -> list[tuple[int, int]]:
        """The sort key of every view: turn by turn, a called chain under its call, a review after its turn."""
        key: list[tuple[int, int]] = []
        for kind, number, _ in _parts(self):
            if kind is Kind.REVIEW:
                key.append((_READING_ORDER[Kind.MODEL_CALL], number))
            elif kind is Kind.CALLED_CHAIN:
                key.append((_READING_ORDER[Kind.TOOL_CALL], number))
            key.append((_READING_ORDER.get(kind, len(_READING_ORDER)), number))
        return key

    def node_id(self, execution: str) -> str:
        """Return the id that a step or a call has in the graph."""
        return f"{execution}-step-{str(self).removeprefix(Kind.STEP.value).replace('.', '-')}"

    def _child(self, kind: Kind, value: int | str = "") -> Position:
        return Position(f"{self}.{kind.value}{value}" if self else f"{kind.value}{value}")


def in_order(positions: Iterable[Position]) -> list[Position]:
    """Sort positions as every view shows them."""
    return sorted(positions, key=lambda position: (position.order, position))


def _join(parts: Iterable[_Part]) -> Position:
    return str.__new__(Position, ".".join(part.text for part in parts))


@lru_cache(maxsize=50_000)
def _parts(text: str) -> tuple[_Part, ...]:
    if not _VALID.fullmatch(text):
        raise ValueError(f"{str(text)[:80]!r} is not a position")
    text = str(text)
    for kind in _NAMED:
        if text.startswith(kind.value):
            return (_Part(kind, 0, text),)
    return tuple(map(_part, text.split("."))) if text else ()


@lru_cache(maxsize=20_000)
def _part(text: str) -> _Part:
    """Positions share most of their parts, so this cache keeps the one above small and its misses quick."""
    if text[1].isdigit():
        return _Part(Kind(text[0]), int(text[1:]), text)
    return _Part(Kind.SENT if text.startswith(Kind.SENT.value) else Kind(text), 0, text)


ROOT: Final = Position("")
RUN_START: Final = Position("start")
RUN_END: Final = Position("end")
RETRIED: Final = Position("retried")
CANCELLED: Final = Position("cancelled")
