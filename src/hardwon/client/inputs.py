"""Builds and checks a run's input from the options that a caller gives."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from hardwon import limits
from hardwon.chains import files
from hardwon.chains.lint import Known
from hardwon.core.chain import Budget, Chain, Protocol, PythonChain
from hardwon.core.files import File
from hardwon.core.inputs import ForkInput, RunInput
from hardwon.core.validation import refuse_deep, validate
from hardwon.errors import UsageError
from hardwon.util.text import map_strings, well_formed

AnyChain = str | os.PathLike[str] | Chain | PythonChain | Mapping[str, Any]

M = TypeVar("M", RunInput, ForkInput)


class RunOptions(TypedDict, total=False):
    chain: AnyChain
    """A chain's name, the path of a YAML file, a Chain, the same as a dict, or a function under `@chain`."""
    files: Sequence[File] | None
    """Images and PDFs that go with the request."""
    model: str | None
    protocol: Protocol | None
    max_turns: int | None
    scope: str | None
    inputs: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    lessons: bool
    """Whether the run's prompts include lessons from earlier runs."""
    learn: bool
    """Whether later runs may learn from this run."""
    budget: Budget | Mapping[str, Any] | None
    thread: str | None
    """The id of a conversation, to which the request is the next message. A new id begins one."""
    continues: str | None
    """The id of a run. The request is the next message in that run's conversation."""
    history: Sequence[Mapping[str, Any]] | None
    """Earlier messages from another system, each with `role` and `content`. Only a first message can have them."""


class ForkOptions(TypedDict, total=False):
    turn: int | None
    prompt: str | None
    system: str | None
    model: str | None
    chain: AnyChain | None
    result: str | None
    call: int | None
    repeat: bool


def build_input(request: str, options: RunOptions, known: Known | None = None) -> RunInput:
    return _build(RunInput, {"request": request, **options}, known)


def build_fork(execution: str, step: str, options: ForkOptions, known: Known | None = None) -> ForkInput:
    return _build(ForkInput, {"fork": execution, "step": step, **options}, known)


def _build(model: type[M], options: Mapping[str, Any], known: Known | None) -> M:
    """Validate the options as a `model`. A chain file is read here, because a workflow's input never holds a path."""
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    chain = given.get("chain")
    if isinstance(chain, os.PathLike) or (isinstance(chain, str) and is_path(chain)):
        chain = files.read(Path(os.path.expanduser(chain)).absolute()).checked(known)
    if isinstance(chain, PythonChain):
        given["chain"] = chain.name
    if isinstance(chain, Chain):
        given["chain"] = chain.model_dump(mode="json", exclude_defaults=True)
    given = {key: dict(value) if isinstance(value, Mapping) else value for key, value in given.items()}
    refuse_deep(given)
    files.require_bounded(given.get("chain"))
    return validate(model, map_strings(given, well_formed), lambda _: "input")


def is_path(chain: str) -> bool:
    """Return whether `chain` is the path of a file rather than the name of a chain."""
    return chain.lower().endswith((*files.SUFFIXES, ".json")) or os.sep in chain


def check_id(id: str | None) -> None:
    """Raise UsageError if a caller's workflow id is blank, too long or not printable."""
    if id is not None and not (isinstance(id, str) and id.strip() and id.isprintable() and len(id) <= limits.NAME):
        raise UsageError(f"An id must be 1 to {limits.NAME} printable characters. Choose another.")
