"""Execution ids, and positions: the paths that name the entries of a run's journal.

A frame is `s2` (the third step). Under it lie `s2.begin`, `s2.t0` (the model call of its first turn),
`s2.t0.c1` (the second tool call of that turn) and `s2.end`. A call's attempts are `….a0`, `….a1`, and
`….a0.error` says why the first one failed.

Frames nest: `s2.i7` is an item of a fan-out, `s2.s0` a step of a sub-chain, `s2.r3` the review of the answer in
turn 3, and `s2.t0.k1` the chain that the tool call `s2.t0.c1` runs. The run's own chain is the frame "".
"""

from __future__ import annotations

import hashlib
import re
import string
from collections.abc import Iterable
from typing import Final

RUN_START: Final = "start"
RUN_END: Final = "end"
RETRIED: Final = "retried"
UNKNOWN_OUTCOME: Final = "unknown."

_EXECUTION = re.compile(r"exec-(\d{1,15})-[0-9a-z]{6}")
_CALL = re.compile(r"(?P<frame>.+)\.t(?P<turn>\d+)(?:\.c(?P<call>\d+))?")
_FRAME = re.compile(r"s\d+(?:\.[sir]\d+|\.t\d+\.k\d+)*")
_BASE36 = string.digits + string.ascii_lowercase


def digest(*parts: object) -> str:
    """Return a stable name, 32 hexadecimal digits long, for these values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def execution_id(started: float, seed: str) -> str:
    number = int(digest(seed), 16)
    return f"exec-{int(started * 1000)}-" + "".join(_BASE36[number // 36**place % 36] for place in range(6))


def is_execution_id(text: str) -> bool:
    return _EXECUTION.fullmatch(text) is not None


def started_ms(execution: str) -> int:
    return int(execution.split("-")[1])


def is_position(text: str) -> bool:
    return re.fullmatch(r"s\d+(\.[sirtck]\d+)*(\.q\d+)?", text) is not None


def step(chain: str, index: int) -> str:
    return f"{chain}.s{index}".lstrip(".")


def item(frame: str, index: int) -> str:
    return f"{frame}.i{index}"


def review(frame: str, turn: int) -> str:
    return f"{frame}.r{turn}"


def called_chain(call: str) -> str:
    return ".k".join(call.rsplit(".c", 1))


def calling(frame: str) -> str:
    """Return the tool call that runs a called chain."""
    return ".c".join(frame.rsplit(".k", 1))


def split_frame(frame: str) -> tuple[str, str, int]:
    """Return a frame's parent, and the letter and number that it has there."""
    parent, _, last = frame.rpartition(".")
    return parent.rpartition(".")[0] if last[0] == "k" else parent, last[0], int(last[1:])


def ancestors(frame: str) -> list[str]:
    """Return the frames above one, nearest first."""
    parent = split_frame(frame)[0]
    return [parent, *ancestors(parent)] if parent else []


def depth(position: str) -> int:
    """Return how many sub-chains lie around a position."""
    return position.count(".s")


def detaching(step: str) -> str:
    """The name under which a fork guards a step that detaches a chain, as it guards a tool."""
    return f"step {step}"


def top_step(frame: str) -> int:
    return int(frame.partition(".")[0][1:])


def owner(position: str) -> str | None:
    """Return the frame to which an entry belongs."""
    found = _FRAME.match(position)
    return found[0] if found else None


def prior(frame: str) -> str:
    return f"{frame}.prior"


def verdict(frame: str, turn: int) -> str:
    return f"{frame}.t{turn}.verdict"


def approval_request(position: str, number: int) -> str:
    """Name a call's request for approval. The first goes by the call's own position."""
    return f"{position}.q{number}" if number else position


def asked_about(request: str) -> str:
    """Return the call or the step that a request for approval is about."""
    return request.partition(".q")[0]


def ask(position: str) -> str:
    return f"{position}.ask"


def decision(position: str) -> str:
    return f"{position}.decision"


def partial(attempt: str, number: int) -> str:
    return f"{attempt}.p{number}"


def events(page: int) -> str:
    return f"events.{page}"


def derived(execution: str) -> str:
    return f"derived.{execution}"


def derived_in(names: Iterable[str]) -> list[str]:
    """Return the runs that hold a copy of the one whose journal has these names."""
    marked = (name.removeprefix(derived("")) for name in names if name.startswith(derived("")))
    return sorted(filter(is_execution_id, marked))


def begin(frame: str) -> str:
    return f"{frame}.begin"


def end(frame: str) -> str:
    return f"{frame}.end"


def model_call(frame: str, turn: int) -> str:
    return f"{frame}.t{turn}"


def tool_call(frame: str, turn: int, call: int) -> str:
    return f"{frame}.t{turn}.c{call}"


def attempt(position: str, number: int) -> str:
    return f"{position}.a{number}"


def attempt_error(position: str, number: int) -> str:
    return f"{position}.a{number}.error"


def unchecked(call: str) -> str:
    return f"{call}.unchecked"


def frames_in(positions: list[str]) -> list[str]:
    """Return the frames that have begun."""
    return [position.removesuffix(".begin") for position in positions if position.endswith(".begin")]


def split_call(position: str) -> tuple[str, int, int | None] | None:
    """Return the frame, the turn and (for a tool call) the index of a call, or None for any other entry."""
    found = _CALL.fullmatch(position)
    if found is None:
        return None
    return found["frame"], int(found["turn"]), None if found["call"] is None else int(found["call"])


def turn_of(call: str) -> int:
    return int(call.rpartition(".t")[2].partition(".")[0])


def in_order(position: str) -> list[str | int]:
    """A sort key under which turn 10 follows turn 9."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", position))]


def step_id(execution: str, frame: str) -> str:
    return f"{execution}-step-{frame.removeprefix('s').replace('.', '-')}"


def call_id(execution: str, position: str) -> str:
    return step_id(execution, position)


def sent(position: str, sink: str) -> str:
    return f"{position}.sent-{sink}"


def written_lesson(failure: str) -> str:
    return f"lesson.{failure}"
