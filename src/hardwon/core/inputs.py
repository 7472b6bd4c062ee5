"""The inputs of ChainWorkflow. They name things; only a worker's settings define them."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, JsonValue, field_validator

from hardwon import limits
from hardwon.core import ids
from hardwon.core.chain import Budget, Name, Protocol, Strict, Turns
from hardwon.core.nesting import refuse_deep
from hardwon.core.records import DEFAULT_SCOPE
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.util.text import map_strings, shorten, well_formed

UPLOADED = "uploaded"
"""The only key of an input that was too large for Temporal, and lies in the journal."""
VERBATIM = "verbatim"
"""The only key of an input that travels as JSON text. Temporal sorts keys, and a model writes in a schema's order."""
DEFAULT_CHAIN = "agent"


class RunInput(Strict):
    request: Annotated[str, Field(max_length=limits.REQUEST)]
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
    continues: Name | None = None
    """The execution that this request follows up, whose chain, scope and inputs are then the defaults."""

    @field_validator("request")
    @classmethod
    def _not_blank(cls, request: str) -> str:
        if not request.strip():
            raise ValueError("it is empty. Say what the chain should do")
        return request

    @field_validator("metadata", "inputs")
    @classmethod
    def _bounded(cls, value: dict[str, JsonValue], info: Any) -> dict[str, JsonValue]:
        limit = limits.METADATA if info.field_name == "metadata" else limits.REQUEST
        if len(json.dumps(value, ensure_ascii=False)) > limit:
            raise ValueError(f"it is over the limit of {limit:,} characters of JSON")
        return value

    def digest(self) -> str:
        """What must be equal for two starts to be the same request. Metadata only describes a request."""
        spelt_out = {} if self.continues else {"chain": DEFAULT_CHAIN, "scope": DEFAULT_SCOPE}
        given = self.model_dump(exclude={"metadata"}, exclude_defaults=True)
        return ids.digest(json.dumps(spelt_out | given, sort_keys=True))


class RetryInput(Strict):
    """A run that goes on from the last good turns of a failed one."""

    retry: str
    model: Name | None = None


class ForkInput(Strict):
    """A run that is another one up to some step or turn, and from there on has something changed."""

    fork: str
    step: Name
    turn: Turns | None = None
    """The first turn that is not reused, counted from 1."""
    prompt: str | None = None
    system: str | None = None
    model: Name | None = None
    chain: Name | dict[str, Any] | None = None
    result: Annotated[str, Field(max_length=limits.REQUEST)] | None = None
    """What a tool call of that turn returns instead. The turn's reply is then reused."""
    call: Annotated[int, Field(ge=1)] | None = None
    repeat: bool = False
    """Whether calls with side effects are made again without approval."""


AnyInput = RunInput | RetryInput | ForkInput


def read_input(value: Any) -> AnyInput:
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
    model = RetryInput if "retry" in value else ForkInput if "fork" in value else RunInput
    return validate(model, value, lambda _: "input")  # type: ignore[return-value]
