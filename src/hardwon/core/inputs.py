"""The inputs of ChainWorkflow. They refer to models and tools by name, and the worker's settings define those."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, PlainValidator, field_validator, model_validator

from hardwon import limits
from hardwon.core import ids
from hardwon.core.chain import Budget, Name, Protocol, Strict, Turns
from hardwon.core.files import File, from_input, require_within_limits
from hardwon.core.history import History, read_history
from hardwon.core.records import DEFAULT_SCOPE
from hardwon.core.validation import refuse_deep, validate
from hardwon.errors import UsageError
from hardwon.util.text import map_strings, shorten, well_formed

UPLOADED = "uploaded"
"""The only key of an input that was too large for Temporal or had files, and was uploaded to the journal instead."""
VERBATIM = "verbatim"
"""The only key of an input that is sent as JSON text to keep its key order.

Temporal sorts keys, but a model writes its answer in the order of the schema's keys.
"""
DEFAULT_CHAIN = "agent"


class RunInput(Strict):
    """The input of a new run, which may be a message to a thread."""

    request: Annotated[str, Field(max_length=limits.REQUEST)]
    files: list[Annotated[File, PlainValidator(from_input)]] = Field(default=[], exclude=True)
    """Files are left out of every dump. They reach a worker only in an input that is uploaded to the journal."""
    chain: Name | dict[str, Any] | None = None
    model: Name | None = None
    protocol: Protocol | None = None
    max_turns: Turns | None = None
    scope: Name | None = None
    inputs: dict[str, JsonValue] = {}
    metadata: dict[str, JsonValue] = {}
    lessons: bool = True
    learn: bool = True
    budget: Budget = Budget.model_construct()
    thread: Name | None = None
    """The thread that this request is the next message to. The last message's options become the defaults."""
    continues: Name | None = None
    """An execution, to whose thread this request is the next message."""
    history: Annotated[History, BeforeValidator(read_history)] = []
    """Earlier messages from another system."""

    @model_validator(mode="after")
    def _one_thread(self) -> Self:
        if self.thread and self.continues:
            raise ValueError("it has both `thread` and `continues`. Give only one of them")
        return self

    @field_validator("request")
    @classmethod
    def _not_blank(cls, request: str) -> str:
        if not request.strip():
            raise ValueError("it is empty. Say what the chain should do")
        return request

    @field_validator("files")
    @classmethod
    def _few_enough(cls, files: list[File]) -> list[File]:
        require_within_limits(files)
        return files

    @field_validator("metadata", "inputs")
    @classmethod
    def _bounded(cls, value: dict[str, JsonValue], info: Any) -> dict[str, JsonValue]:
        limit = limits.METADATA if info.field_name == "metadata" else limits.REQUEST
        if len(json.dumps(value, ensure_ascii=False)) > limit:
            raise ValueError(f"it is over the limit of {limit:,} characters of JSON")
        return value

    def digest(self) -> str:
        """Return a digest that is equal for two starts of the same request. Metadata is not part of it."""
        defaults = {} if self.continues or self.thread else {"chain": DEFAULT_CHAIN, "scope": DEFAULT_SCOPE}
        given = self.model_dump(exclude={"metadata"}, exclude_defaults=True)
        if self.files:
            given["files"] = [(file.name, hashlib.sha256(file.data).hexdigest()) for file in self.files]
        return ids.digest(json.dumps(defaults | given, sort_keys=True))


class RetryInput(Strict):
    """The input of a retry: a run that continues from the last good turns of a failed run."""

    retry: str
    model: Name | None = None
    items: bool = False
    """Whether the failed items of fan-outs that collected their errors are done again, even in a completed run."""
    items_error: Name | None = None
    """With `items`, the one type of error whose items are done again."""


class ForkInput(Strict):
    """The input of a fork: a run that copies another up to a step or a turn, and continues with a change."""

    fork: str
    step: Name
    turn: Turns | None = None
    """The first turn that is not reused, counted from 1."""
    prompt: str | None = None
    system: str | None = None
    model: Name | None = None
    chain: Name | dict[str, Any] | None = None
    result: Annotated[str, Field(max_length=limits.REQUEST)] | None = None
    """A replacement result for a tool call of that turn. If it is given, the turn's model reply is reused."""
    call: Annotated[int, Field(ge=1)] | None = None
    """The number of the tool call whose result is replaced, counted from 1."""
    repeat: bool = False
    """Whether calls with side effects are made again without approval."""


AnyInput = RunInput | RetryInput | ForkInput


def read_input(value: Any) -> AnyInput:
    """Parse and validate a workflow's input. A plain string is taken as the request."""
    if isinstance(value, dict) and list(value) == [VERBATIM]:
        with suppress(ValueError, TypeError, RecursionError):
            value = map_strings(json.loads(value[VERBATIM]), well_formed)
    if isinstance(value, str):
        value = {"request": value}
    if not isinstance(value, dict):
        raise UsageError(
            'The input must be an object such as {"request": "What is 17*23?"}, or the request as a JSON '
            f"string, but it is {'missing' if value is None else shorten(repr(value), 60)}."
        )
    refuse_deep(value)
    if "retry" in value:
        return validate(RetryInput, value, lambda _: "input")
    if "fork" in value:
        return validate(ForkInput, value, lambda _: "input")
    return validate(RunInput, value, lambda _: "input")
