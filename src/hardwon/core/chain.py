"""A chain and its steps, as users write them in YAML or Python."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from hardwon import limits
from hardwon.schemas import json_schema
from hardwon.util.durations import LongWait

Protocol = Literal["native", "text"]
Shape = Literal["agent", "tool", "chain", "detach", "function", "each", "wait"]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME)]
Turns = Annotated[int, Field(ge=1, le=limits.TURNS)]
Thinking = bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"]
Temperature = Annotated[float, Field(ge=0, le=2)]
Tokens = Annotated[int, Field(ge=1)]

ALL_TOOLS = "*"
DEFAULT_TURNS = 20
DEFAULT_CONCURRENCY = 8

_AGENT_KEYS = (
    "system",
    "tools",
    "model",
    "temperature",
    "thinking",
    "max_tokens",
    "max_turns",
    "output_schema",
    "check",
)
_GOES_WITH = {
    "args": "tool",
    "inputs": "chain",
    "scope": "chain",
    "detach": "chain",
    "id": "detach",
    "concurrency": "for_each",
}
_WAITS = ("wait", "ask", "sleep")
_WITH_ANY_WAIT = {"name", "role", "needs", "when", "for_each", "concurrency", "on_error"}


class Strict(BaseModel):
    """The base of values that people write, in which an unknown key is a mistake.

    The journal ignores an unknown key in its stored copies, because there a newer hardwon wrote it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Budget(Strict):
    tokens: Tokens | None = None
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In US dollars."""
    time: LongWait | None = None

    def over(self, other: Budget) -> Budget:
        """Return this budget, with the other budget's limit wherever this one sets none."""
        return other.model_copy(update=self.model_dump(exclude_none=True))


class AgentOrToolSpec(Strict):
    """What does the work of a step or of its check: an agent, or one tool."""

    agent: Name | None = None
    role: str = ""
    system: str = ""
    prompt: str | None = None
    files: list[str] | None = Field(default=None, exclude_if=lambda files: files is None)
    """Names, patterns and templates that select the step's files. If None, only a default prompt comes with files."""
    tools: list[str] = []
    model: Name | None = None
    temperature: Temperature | None = None
    thinking: Thinking | None = Field(default=None, exclude_if=lambda level: level is None)
    max_tokens: Tokens | None = None
    max_turns: Turns = DEFAULT_TURNS
    tool: Name | None = None
    args: dict[str, JsonValue] = {}

    @field_validator("tools", "needs", mode="before", check_fields=False)
    @classmethod
    def _names(cls, value: Any, info: Any) -> Any:
        """Accept an empty `tools:`, a single name, and in Python the tools or steps in place of their names."""
        if value is None:
            return [] if info.field_name == "tools" else None
        if isinstance(value, str):
            return [value] if value else []
        return [getattr(item, "name", item) for item in value] if isinstance(value, list | tuple) else value

    @field_validator("files", mode="before")
    @classmethod
    def _file_list(cls, value: Any) -> Any:
        """Accept a single entry, `true` for all the files, and `false` for none."""
        if isinstance(value, dict):
            raise ValueError("a template needs quotes around its braces")
        if isinstance(value, bool):
            return ["*"] if value else []
        return [value] if isinstance(value, str) else value

    @field_validator("tool", mode="before")
    @classmethod
    def _name(cls, value: Any) -> Any:
        return getattr(value, "name", value)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        """Refuse keys that belong to different shapes of step."""
        given = {key for key, field in type(self).model_fields.items() if getattr(self, key) != field.default}
        for key, partner in _GOES_WITH.items():
            if key in given and partner not in given:
                raise ValueError(f"`{key}` goes with `{partner}`. Add that, or remove `{key}`")
        for kind, unused in (("tool", ("chain", "prompt", *_AGENT_KEYS)), ("chain", _AGENT_KEYS)):
            other = next((key for key in unused if key in given), None)
            if kind in given and other:
                hint = " To give an agent a tool, write `tools`" if kind == "tool" else ""
                raise ValueError(f"`{other}` has no meaning beside `{kind}`. Remove one of them.{hint}".rstrip("."))
        return self


class Check(AgentOrToolSpec):
    """A reviewer, which passes an agent's output or sends it back with reasons."""

    max_rounds: Annotated[int, Field(ge=1, le=100)] = 3

    @model_validator(mode="after")
    def _has_a_reviewer(self) -> Self:
        if not (self.prompt or self.tool):
            raise ValueError("it names no reviewer. Give it a `prompt` or a `tool`")
        return self


class FunctionRef(Strict):
    """Names the function of a Python chain, with what retries and forks have changed in the function's calls."""

    name: Name
    overrides_model: bool = False
    """Whether the step's model also replaces the models that the function's calls name."""
    edits: dict[int, dict[Literal["prompt", "system"], str]] = {}
    """The texts that forks have replaced, by the number of the call."""
    forked_at: int | None = None
    """The call whose texts, turns or result the latest fork changed."""


class Step(AgentOrToolSpec):
    """An agent, a tool call, another chain or a wait, run once or for each item of a list."""

    name: Name
    needs: list[Name] | None = None
    when: str | None = None
    for_each: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=limits.CONCURRENCY)] | None = None
    on_error: Literal["fail", "continue", "collect"] = "fail"
    output_schema: dict[str, Any] | None = None
    check: Check | None = None
    approval: bool = False
    approval_timeout: LongWait | None = None
    chain: Name | dict[str, Any] | None = None
    inputs: dict[str, JsonValue] = {}
    scope: Name | None = None
    detach: bool = False
    id: str | None = None
    function: FunctionRef | None = Field(default=None, exclude_if=lambda function: function is None)
    """Set in the one step of a Python chain, which `@chain` builds."""
    wait: Annotated[str, Field(min_length=1)] | None = Field(default=None, exclude_if=lambda name: name is None)
    """The name of an event to wait for."""
    ask: Annotated[str, Field(min_length=1)] | None = Field(default=None, exclude_if=lambda text: text is None)
    """A question for a person."""
    sleep: LongWait | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    timeout: LongWait | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    """How long `wait` or `ask` waits."""

    @property
    def agent_name(self) -> str:
        """The name of the step's agent, which by default is the step's own."""
        return self.agent or self.name

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        """Refuse keys that have no meaning for a wait, or have none without a wait or a fan-out."""
        given = [key for key, field in type(self).model_fields.items() if getattr(self, key) != field.default]
        if self.on_error == "collect" and self.for_each is None:
            raise ValueError("`on_error: collect` goes with `for_each`. Add that, or write `on_error: continue`")
        if kind := next((key for key in _WAITS if key in given), None):
            allowed = _WITH_ANY_WAIT | {kind} | (set() if kind == "sleep" else {"timeout", "output_schema"})
            if other := next((key for key in given if key not in allowed), None):
                raise ValueError(f"`{other}` has no meaning beside `{kind}`. Remove one of them")
        elif self.timeout:
            raise ValueError("`timeout` goes with `wait` or `ask`. A tool has its own, and a chain has a `budget`")
        return self

    @field_validator("when", "for_each", mode="before")
    @classmethod
    def _literal(cls, value: Any) -> Any:
        """Accept a YAML boolean or list in place of an expression."""
        if isinstance(value, dict):
            raise ValueError("it is an expression, so leave out the braces or put quotes around them")
        return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | tuple) else value

    @field_validator("output_schema", mode="before")
    @classmethod
    def _from_model(cls, value: Any) -> Any:
        return json_schema.of_model(value) if isinstance(value, type) and issubclass(value, BaseModel) else value

    @field_validator("check", mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        """Accept a prompt or a tool in place of a whole check."""
        if isinstance(value, str):
            return {"prompt": value}
        return {"tool": value} if callable(value) else value

    @field_validator("chain", mode="before")
    @classmethod
    def _inline(cls, value: Any) -> Any:
        if isinstance(value, PythonChain):
            return value.name
        return value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, Chain) else value

    @property
    def shape(self) -> Shape:
        """The kind of work that the step does. `activities/steps/` has a module for each shape."""
        if self.for_each is not None:
            return "each"
        if self.function:
            return "function"
        if self.tool:
            return "tool"
        if self.wait or self.ask or self.sleep:
            return "wait"
        if self.detach:
            return "detach"
        return "chain" if self.chain else "agent"


class Chain(Strict):
    """A list of steps. Each waits for the step above it, or for those that it `needs`. The last gives the answer."""

    name: Name = "chain"
    description: str = ""
    inputs: dict[str, JsonValue] = {}
    """The inputs with their defaults. An input whose default is null must be given."""
    budget: Budget = Budget.model_construct()
    steps: Annotated[list[Step], Field(min_length=1, max_length=limits.STEPS)]

    def needs(self) -> list[list[int]]:
        """Return, for each step, the steps that it waits for."""
        indexes = {step.name: index for index, step in enumerate(self.steps)}
        needs: list[list[int]] = []
        for index, step in enumerate(self.steps):
            if step.needs is None:
                needs.append([index - 1] if index else [])
            else:
                needs.append([indexes[name] for name in dict.fromkeys(step.needs)])
        return needs

    def earlier(self) -> list[set[int]]:
        """Return, for each step, all the steps that have ended when it begins. Raises graphlib.CycleError."""
        needs = self.needs()
        found: list[set[int]] = [set() for _ in needs]
        for index in TopologicalSorter(dict(enumerate(needs))).static_order():
            found[index] = found[index].union(needs[index], *(found[other] for other in needs[index]))
        return found


class PythonChain(ABC):
    """A chain that is written as a function, as the layers below `hardwon.functions` know it."""

    name: str
    chain: Chain
    """The chain as data: one step, which names the function."""
    function: Callable[..., Any]
    input_schema: dict[str, Any]
    result_type: Any

    @abstractmethod
    def check_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs that the function names, as it takes them. Raises UsageError. This runs user code."""

    @abstractmethod
    def split_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the request and the inputs among the arguments of `run.chain`."""
