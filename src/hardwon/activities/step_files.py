"""Deciding which files a step is given, and which files its tools can read."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hardwon.activities.snapshot import Snapshot
from hardwon.activities.step_context import StepContext
from hardwon.core.chain import Chain, Step
from hardwon.core.messages import FilePart
from hardwon.core.position import Kind
from hardwon.errors import UsageError, suggest
from hardwon.journal.files import files_for_tools, returned_files
from hardwon.tools import builtin
from hardwon.tools.definition import AnyTool
from hardwon.util.text import shorten


async def select(context: StepContext) -> list[FilePart]:
    """Return the files that a step begins with. Raises UsageError if its `files` names one that is not there."""
    if context.given_files is not None:
        return context.given_files
    if context.kind is Kind.CALLED_CHAIN:
        return await files_for_tools(context.run, context.frame.parent_frame)
    if context.step.shape == "each":
        return []  # each item selects its own
    if context.step.files is None:
        return context.files if _has_default_prompt(context.step) else []
    selected: list[FilePart] = []
    for entry in _flattened(await context.fill(context.step.files)):
        selected += _named(entry, context.files) if isinstance(entry, str) else [await _described(entry, context)]
    return list(dict.fromkeys(selected))


def require_a_reader(resolved: Snapshot, tools: Mapping[str, AnyTool]) -> None:
    """Refuse files for a chain in which nothing could read them, as its answer would silently ignore them."""
    if _has_a_reader(resolved.chain, resolved.chains):
        return
    for tool in (tools[name] for name in resolved.tools if name in tools):
        if tool.context_parameters and getattr(tool.function, "__module__", None) != builtin.__name__:
            return
    raise UsageError(
        f"No step of the chain {resolved.chain.name!r} would get the files. "
        'Add `files: "*"` to the steps that need them, or use another chain.'
    )


def _has_a_reader(chain: Chain, chains: Mapping[str, Chain]) -> bool:
    """Tell whether a step or a check is given a chain's files, in that chain or in one that it passes them to."""
    to_visit, seen = [chain], set()
    while to_visit:
        for step in to_visit.pop().steps:
            if step.check and step.check.files:
                return True
            if not (step.files or (step.files is None and _has_default_prompt(step))):
                continue
            if step.detach or not isinstance(step.chain, str):
                return True
            if step.chain not in seen:
                seen.add(step.chain)
                to_visit.append(chains[step.chain])
    return False


def _has_default_prompt(step: Step) -> bool:
    return step.prompt is None and not (step.tool or step.wait or step.ask or step.sleep)


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flattened(item)
    else:
        yield value


def _named(name: str, files: Sequence[FilePart]) -> list[FilePart]:
    """Return the files with a name, or those that fit a pattern with `*`. Only a pattern may match none."""
    name = unicodedata.normalize("NFC", name)
    if exact := [file for file in files if file.name == name]:
        return exact
    if "*" in name:
        return [file for file in files if fnmatchcase(file.name.lower(), name.lower())]
    raise UsageError(f"no file is named {shorten(name, 100)!r}. {suggest(name, {file.name for file in files})}")


async def _described(value: Any, context: StepContext) -> FilePart:
    """Return the file that a template gave: one of the chain's, or one that an earlier step's tool returned."""
    known = list(context.files)
    for index in context.chain.earlier()[context.index]:
        known += await returned_files(context.run, context.chain_frame.step(index))
    for file in known:
        if isinstance(value, dict) and (value.get("blob"), value.get("name")) == (file.blob, file.name):
            return file
    raise UsageError(
        f"`files` has {shorten(repr(value), 100)}, which is not a file. "
        "Give names, or files from `files` or `steps.NAME.files`."
    )
