"""`@tool`, `ToolContext` and `@lifespan`: how users declare tools."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import update_wrapper
from types import SimpleNamespace
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from hardwon.core.errors import UsageError, suggest
from hardwon.core.records import TOOL_TIMEOUT, ToolSpec
from hardwon.core.text import shorten
from hardwon.core.validation import dotted

P = ParamSpec("P")
R = TypeVar("R")

TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"
LONGEST_TIMEOUT = 86_400


@dataclass(frozen=True)
class ToolContext:
    """What a tool knows of its run. The model can neither see nor set it."""

    scope: str
    inputs: Mapping[str, Any]
    execution_id: str
    idempotency_key: str
    """The same at every attempt of one call, and where a retry or a fork makes that call again."""
    deps: Any = None
    """What the project's `@lifespan` yielded."""
    scope_named: bool = False
    """False in a run with no scope, whose `scope` is "default" and which is a stranger to the other runs there."""


class BadArguments(Exception):
    """A call's arguments do not fit the tool's signature."""


@dataclass(frozen=True)
class Described:
    """A result that has one form for a model, and another for a step."""

    text: str
    value: Any


class AnyTool(ABC):
    """What a worker needs of a tool, wherever it comes from."""

    name: str
    spec: ToolSpec
    function: Callable[..., Any]
    context_parameters: Sequence[str] = ()
    predicate: Callable[[Mapping[str, Any]], Any] | None = None
    """Given a call's keywords, says whether it needs approval. Without one, `spec.approval` does."""

    @abstractmethod
    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as the function takes them. Raises BadArguments."""


class Tool(AnyTool, Generic[P, R]):
    """A function that a model can call. It can still be called as the function itself."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        idempotent: bool,
        examples: Sequence[Any],
        timeout: float,
        approval: bool | Callable[..., Any],
    ) -> None:
        update_wrapper(self, function)
        self.function = self._typed = function
        self.name = name or getattr(function, "__name__", "")
        if not re.fullmatch(TOOL_NAME, self.name):
            raise UsageError(
                f"A tool cannot be named {self.name!r}: providers take up to 64 letters, digits, _ and -. "
                "Use @tool(name=…)."
            )
        if not (isinstance(timeout, int | float) and 0 < timeout <= LONGEST_TIMEOUT):
            raise UsageError(
                f"The timeout of tool {self.name!r} must be a number of seconds, up to {LONGEST_TIMEOUT:,}."
            )
        try:
            self._arguments, self.context_parameters = _signature(function)
            schema = self._arguments.model_json_schema(schema_generator=_WithoutTitles)
        except (PydanticUserError, NameError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise UsageError(f"The parameters of tool {self.name!r} cannot be described in JSON: {reason}") from None
        schema.pop("title", None)
        self.spec = ToolSpec(
            name=self.name,
            description=inspect.getdoc(function) or self.name.replace("_", " "),
            parameters=schema,
            examples=to_jsonable_python([examples] if isinstance(examples, str | dict) else list(examples)),
            idempotent=idempotent,
            timeout=timeout,
            approval=bool(approval),
        )
        if callable(approval):
            self.predicate = _by_name(approval, [*schema.get("properties", ()), *self.context_parameters], self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._typed(*args, **kwargs)

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            faults = [f"{dotted(detail['loc'])}: {detail['msg']}" for detail in error.errors()[:10]]
            raise BadArguments(shorten("; ".join(faults), 1000) + ".") from None
        return {str(self._arguments.model_fields[name].alias): value for name, value in checked}


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    idempotent: bool = ...,
    examples: Sequence[Any] = ...,
    timeout: float = ...,
    approval: bool | Callable[..., Any] = ...,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    examples: Sequence[Any] = (),
    timeout: float = TOOL_TIMEOUT,
    approval: bool | Callable[..., Any] = False,
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a tool. It is started at most once for each call, unless it is `idempotent`."""

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        if not callable(function):
            raise UsageError("@tool takes its options by keyword, as in @tool(name=…).")
        return Tool(function, name, idempotent, examples, timeout, approval)

    return declare if function is None else declare(function)


@dataclass(frozen=True)
class Lifespan:
    open: Callable[[], AbstractAsyncContextManager[Any]]

    def __call__(self) -> AbstractAsyncContextManager[Any]:
        return self.open()


def lifespan(function: Callable[[], AsyncIterator[Any] | AbstractAsyncContextManager[Any]]) -> Lifespan:
    """Declare what a worker opens when it starts and closes when it stops. Tools get it as `ctx.deps`."""
    opener: Any = function
    return Lifespan(asynccontextmanager(opener) if inspect.isasyncgenfunction(function) else opener)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _signature(function: Callable[..., Any]) -> tuple[type[BaseModel], list[str]]:
    """Return a model of the arguments, and the names of the parameters that take the context."""
    parameters = inspect.signature(function).parameters
    # Only the parameters' hints are resolved: the result's may name what exists only for a type checker.
    written = SimpleNamespace(
        __annotations__={n: p.annotation for n, p in parameters.items() if p.annotation is not p.empty}
    )
    hints = get_type_hints(written, getattr(inspect.unwrap(function), "__globals__", {}), include_extras=True)
    fields: dict[str, Any] = {}
    context = []
    for name, parameter in parameters.items():
        hint = hints.get(name, Any)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} cannot be passed by name")
        if name in ("ctx", "self") and name not in hints:
            raise TypeError(f"{name} would be the model's to set. Annotate ctx as ToolContext, and bind a method first")
        if _is_context(hint):
            context.append(name)
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        declared = FieldInfo.from_annotated_attribute(hint, default).asdict()
        # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema` or `json`.
        aliases: dict[str, Any] = dict.fromkeys(("alias", "validation_alias", "serialization_alias"), name)
        field = Field(**declared["attributes"] | aliases)
        field.metadata += declared["metadata"]
        fields[f"field_{len(fields)}"] = (declared["annotation"], field)
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return create_model("Arguments", __config__=config, **fields), context


def _by_name(predicate: Callable[..., Any], names: list[str], tool: str) -> Callable[[Mapping[str, Any]], Any]:
    """A predicate takes any of the tool's parameters by name, or all of them as `args`."""
    parameters = inspect.signature(predicate).parameters.values()
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return lambda keywords: predicate(**keywords)
    wanted = [
        parameter.name for parameter in parameters if parameter.name in names or parameter.default is parameter.empty
    ]
    if wanted in (["args"], ["arguments"]) and wanted[0] not in names:
        return predicate
    if unknown := [name for name in wanted if name not in names]:
        raise UsageError(
            f"The approval of tool {tool!r} takes {unknown[0]!r}, which the tool does not. "
            + suggest(unknown[0], [*names, "args"])
        )
    return lambda keywords: predicate(**{name: keywords[name] for name in wanted})


def _is_context(hint: Any) -> bool:
    return any(map(_is_context, get_args(hint))) or (inspect.isclass(hint) and ToolContext in inspect.getmro(hint))
