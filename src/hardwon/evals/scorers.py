"""The scorers, which give an answer a score from 0 to 1, and perhaps a reason."""

from __future__ import annotations

import inspect
import json
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hardwon import limits
from hardwon.core.teachings import GOOD
from hardwon.errors import HardwonError, UsageError, suggest
from hardwon.evals import numbers
from hardwon.evals.cases import Case
from hardwon.evals.datasets import DataSet
from hardwon.evals.sources import version_of
from hardwon.tools.loading import import_source
from hardwon.util.text import as_text, shorten, well_formed
from hardwon.util.threads import in_thread

Returned = float | tuple[float, str]
"""What a scorer returns. True and False count as 1 and 0."""
Function = Callable[..., Returned | Awaitable[Returned]]

BUILT_IN = ("exact", "number", "contains", "completes")


class ScorerFailed(HardwonError):
    """A scorer raised an exception, or returned something that is not a score."""


@dataclass(frozen=True)
class Score:
    value: float
    reason: str = ""

    @property
    def passed(self) -> bool:
        return self.value >= GOOD

    @staticmethod
    def of(returned: Any) -> Score | None:
        """Read what a scorer returned. Return None if it is not a score. NumPy's numbers and booleans are accepted."""
        value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        with suppress(TypeError, ValueError, ArithmeticError):
            if not hasattr(value, "__len__") and 0 <= value <= 1 and isinstance(reason, str | None):
                return Score(float(value), shorten(well_formed(reason or ""), limits.REASON))
        return None


@dataclass(frozen=True)
class ToolUse:
    """A tool call of the run that is being scored."""

    name: str
    arguments: Any
    result: str
    """The result or the error, as text."""
    failed: bool
    run: str
    """The execution id that the tool was given. After a retry, the earlier calls have that of the failed run."""


@dataclass(frozen=True)
class Scorer:
    name: str
    function: Function
    code: str = ""
    """For a user's function, a digest of its source and of the user's modules, which the function may call."""
    reads_calls: bool = False
    """Whether the function has a parameter `calls`."""

    async def score(self, answer: str, case: Case, calls: Sequence[ToolUse] = ()) -> Score:
        more = {"calls": calls} if self.reads_calls else {}
        returned, error = await in_thread(lambda: self.function(answer, case, **more))
        if inspect.isawaitable(returned):
            try:
                returned = await returned
            except Exception as raised:
                error = raised
        if error:
            raise ScorerFailed(f"{case.where}: the scorer raised {type(error).__name__}: {error}. Correct it.")
        if (score := Score.of(returned)) is None:
            raise ScorerFailed(
                f"{case.where}: the scorer gave {shorten(repr(returned), 60)}. "
                "Return True or False, a number from 0 to 1, or (number, reason)."
            )
        return score


def choose(given: str | Function, data: DataSet) -> Scorer:
    """Return the scorer for a name, a FILE.py:FUNCTION or a function. Raises UsageError if it cannot score a case."""
    if not isinstance(given, str):
        return _user_scorer(f"{getattr(given, '__name__', type(given).__name__)}()", given, given)
    if ":" in given:
        source, _, name = given.rpartition(":")
        if source.endswith(".py") and not Path(source).is_file():
            raise UsageError(f"The scorer's file {source} does not exist. Correct --scorer.")
        module = import_source(source, Path.cwd(), "the scorer")
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if name not in functions:
            raise UsageError(f"{source} has no function {name!r}. {suggest(name, functions)}")
        return _user_scorer(f"{name}()", functions[name], module)
    if given not in BUILT_IN:
        own = "For your own, write FILE.py:FUNCTION or judge:FILE."
        raise UsageError(f"Unknown scorer {given!r}. {suggest(given, BUILT_IN)} {own}")
    if given == "completes":
        return Scorer(given, lambda answer, case: True)
    if lacking := next((case for case in data.cases if case.expected in (None, [])), None):
        raise UsageError(
            f"{lacking.where} has nothing under `expected`. Fill it in, name its column with --expected-column, "
            "or use --scorer completes, which asks only that a run does not fail."
        )
    if given == "number":
        return _built_in(given, _number(data), "The answer does not end in the expected number.")
    if given == "exact":
        return _built_in(given, _exact, "The answer is not the expected text.")
    return _built_in(given, _contains, "The answer does not contain the expected text.")


def _built_in(name: str, passes: Callable[[str, Case], bool], reason: str) -> Scorer:
    return Scorer(name, lambda answer, case: 1 if passes(answer, case) else (0, reason))


def _user_scorer(name: str, function: Function, holder: Any) -> Scorer:
    try:
        signature = inspect.signature(function)
        more: dict[str, Any] = {"calls": ()} if "calls" in list(signature.parameters)[2:] else {}
        signature.bind("answer", "case", **more)
    except (TypeError, ValueError):
        raise UsageError(
            f"The scorer {name} must be a function of two arguments, the answer and the case, and may take `calls` too."
        ) from None
    return Scorer(name, function, version_of(function, holder), bool(more))


def _exact(answer: str, case: Case) -> bool:
    given, wanted = _normalized(answer), _normalized(as_text(case.expected))
    if given == wanted or (isinstance(case.expected, str) and not wanted.startswith(("{", "["))):
        return given == wanted
    try:
        return _canonical(given) == _canonical(wanted)
    except (ValueError, RecursionError):
        return False


def _contains(answer: str, case: Case) -> bool:
    text = _normalized(answer).casefold()
    parts = case.expected if isinstance(case.expected, list) else [case.expected]
    return all(_normalized(as_text(part)).casefold() in text for part in parts)


def _number(data: DataSet) -> Callable[[str, Case], bool]:
    wanted = {}
    for case in data.cases:
        try:
            wanted[case.id] = numbers.expected(case.expected, data.decimal_commas)
        except ValueError as error:
            raise UsageError(f"{case.where}: the expected value {error}.") from None
    return lambda answer, case: numbers.last_in(answer) == wanted[case.id]


def _normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _canonical(text: str) -> str:
    """Rewrite JSON in one canonical form. The texts are compared, because Python's values would equate true and 1."""

    def number(written: str) -> Any:
        return int(value) if (value := float(written)).is_integer() else value

    return json.dumps(json.loads(text, parse_float=number), sort_keys=True)
