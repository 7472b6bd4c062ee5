"""The scorers, which decide whether an answer passes."""

from __future__ import annotations

import inspect
import json
import unicodedata
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hardwon.errors import HardwonError, UsageError, suggest
from hardwon.evals import numbers
from hardwon.evals.cases import Case, as_text
from hardwon.evals.datasets import DataSet
from hardwon.evals.sources import version_of
from hardwon.tools.loading import import_source
from hardwon.util.text import shorten
from hardwon.util.threads import in_thread

Function = Callable[[str, Case], bool | Awaitable[bool]]

BUILT_IN = ("exact", "number", "contains", "completes")


class ScorerFailed(HardwonError):
    """A scorer raised an exception, or returned something other than True or False."""


@dataclass(frozen=True)
class Scorer:
    name: str
    function: Function
    code: str = ""
    """For a user's function, a digest of its source and of the user's modules, which the function may call."""

    async def passes(self, answer: str, case: Case) -> bool:
        verdict, error = await in_thread(lambda: self.function(answer, case))
        if inspect.isawaitable(verdict):
            try:
                verdict = await verdict
            except Exception as raised:
                error = raised
        if error:
            raise ScorerFailed(f"{case.where}: the scorer raised {type(error).__name__}: {error}. Correct it.")
        # NumPy's booleans are accepted. A grade such as 0.7 is not, because the statistics assume pass or fail.
        if hasattr(verdict, "__len__") or verdict not in (True, False):
            raise ScorerFailed(f"{case.where}: the scorer gave {shorten(repr(verdict), 60)}. Return True or False.")
        return bool(verdict)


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
        raise UsageError(f"Unknown scorer {given!r}. {suggest(given, BUILT_IN)} For your own, write FILE.py:FUNCTION.")
    if given == "completes":
        return Scorer(given, lambda answer, case: True)
    if lacking := next((case for case in data.cases if case.expected in (None, [])), None):
        raise UsageError(
            f"{lacking.where} has nothing under `expected`. Fill it in, name its column with --expected-column, "
            "or use --scorer completes, which asks only that a run does not fail."
        )
    if given == "number":
        return Scorer(given, _number(data))
    return Scorer(given, _exact if given == "exact" else _contains)


def _user_scorer(name: str, function: Function, holder: Any) -> Scorer:
    try:
        inspect.signature(function).bind("answer", "case")
    except (TypeError, ValueError):
        raise UsageError(f"The scorer {name} must be a function of two arguments: the answer and the case.") from None
    return Scorer(name, function, version_of(function, holder))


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


def _number(data: DataSet) -> Function:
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
