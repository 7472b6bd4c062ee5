"""A chain as users write it, and the input that starts one."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from hardwon.core import ids, limits

Protocol = Literal["native", "text"]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME)]
Turns = Annotated[int, Field(ge=1, le=limits.TURNS)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Tokens = Annotated[int, Field(ge=1)]

ALL_TOOLS = "*"
UPLOADED = "uploaded"
"""The only key of an input that was too large for Temporal, and lies in the journal."""
DEFAULT_TURNS = 20
DEFAULT_SCOPE = "default"


class Strict(BaseModel):
    """A value that people write: a key that we do not know is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Step(Strict):
    """One agent, working on one prompt until it has an answer."""

    name: Name
    agent: Name | None = None
    role: str = ""
    system: str = ""
    prompt: str | None = None
    tools: list[str] = []
    model: Name | None = None
    temperature: Temperature | None = None
    max_tokens: Tokens | None = None
    max_turns: Turns = DEFAULT_TURNS

    @field_validator("tools", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        """Take an empty `tools:`, a single name, and in Python the tools themselves."""
        if value is None or isinstance(value, str):
            return [value] if value else []
        return [getattr(item, "name", item) for item in value] if isinstance(value, list | tuple) else value


class Chain(Strict):
    """Steps that run one after another. The last one's output is the answer."""

    name: Name = "chain"
    description: str = ""
    steps: Annotated[list[Step], Field(min_length=1, max_length=limits.STEPS)]


class RunInput(Strict):
    """The input of ChainWorkflow. It names things; only a worker's settings define them."""

    request: Annotated[str, Field(max_length=limits.REQUEST)]
    chain: Name | dict[str, Any] = "agent"
    model: Name | None = None
    protocol: Protocol | None = None
    max_turns: Turns | None = None
    scope: Name = DEFAULT_SCOPE
    inputs: dict[str, JsonValue] = {}
    metadata: dict[str, JsonValue] = {}
    lessons: bool = True
    learn: bool = True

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
        if len(json.dumps(value, ensure_ascii=False, allow_nan=False)) > limit:
            raise ValueError(f"it is over the limit of {limit:,} characters of JSON")
        return value

    def digest(self) -> str:
        """What must be equal for two starts to be the same request. Metadata only describes a request."""
        return ids.digest(json.dumps(self.model_dump(exclude={"metadata"}), sort_keys=True))


class RetryInput(Strict):
    """The input of a run that goes on from the last good turn of a failed one."""

    retry: str
    model: Name | None = None
