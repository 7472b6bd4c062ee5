"""Finds a project's Python chains, and the tools and chains that one function refers to."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hardwon.core.chain import PythonChain
from hardwon.functions.definition import ChainFunction
from hardwon.tools.definition import AnyTool, LibraryTool
from hardwon.tools.loading import Declared

_DECLARES_CHAIN = re.compile(rb"@(?:\w+\.)?chain\b|\bhardwon\.chain\(|\bfrom hardwon import .*\bchain as ")


def chain_files(folder: Path) -> list[str]:
    """Return the Python files in a folder that declare a chain. Any other script there is never imported."""
    paths = sorted(path for path in folder.glob("[!.]*.py") if path.is_file())
    return [str(path) for path in paths if _DECLARES_CHAIN.search(path.read_bytes())]


def with_references(chains: Iterable[object], given: Iterable[Declared | LibraryTool]) -> list[Declared | LibraryTool]:
    """Return what a caller gave, with those of `chains` that are functions and the tools and chains that they name."""
    given = list(given)
    taken = {item.name for item in given if isinstance(item, AnyTool)}
    named = [item for item in _references(chains) if not (isinstance(item, AnyTool) and item.name in taken)]
    return [*named, *given]


def _references(chains: Iterable[object]) -> list[AnyTool | PythonChain]:
    pending: list[object] = [chain for chain in chains if isinstance(chain, ChainFunction)]
    seen: dict[int, object] = {}
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, ChainFunction):
            pending += _named_by(inspect.unwrap(item.function))
        elif inspect.isfunction(item) and inspect.iscoroutinefunction(item):
            pending += _named_by(item)
        elif isinstance(item, list | tuple):
            pending += [member for member in item if isinstance(member, AnyTool | PythonChain)]
    return [item for item in seen.values() if isinstance(item, AnyTool | PythonChain)]


def _named_by(function: object) -> Iterator[object]:
    """Yield the global and enclosing variables that a function reads, and those that it reads from modules."""
    if not inspect.isfunction(function):
        return
    names, codes = set[str](), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    found = [function.__globals__[name] for name in sorted(names) if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            found.append(cell.cell_contents)
    for value in found:
        yield value
        if inspect.ismodule(value):
            yield from (vars(value)[name] for name in sorted(names) if name in vars(value))
