"""`@tool`, `ToolContext` and `@lifespan`: how users declare tools."""

from __future__ import annotations

import inspect
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast, overload

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from hardwon.agent.arguments import coerced
from hardwon.core.files import File
from hardwon.core.records import TOOL_TIMEOUT, ToolSpec
from hardwon.core.validation import dotted
from hardwon.errors import ToolError, UsageError, suggest
from hardwon.tools import signatures
from hardwon.util.text import shorten

P = ParamSpec("P")
R = TypeVar("R")

TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"
LONGEST_TIMEOUT = 86_400
IN_CHAIN_FUNCTION = ContextVar("in_chain_function", default=False)
"""Whether the code that is running is a Python chain's own, which every replay runs again."""


@dataclass(frozen=True)
class ToolContext:
    """The run's details, for a tool that asks for them. The model can neither see nor set them."""

    scope: str
    inputs: Mapping[str, Any]
    execution_id: str
    idempotency_key: str
    """A key that is the same for every attempt of one call, and when a retry or a fork repeats that call."""
    deps: Any = None
    """The value that the project's `@lifespan` yielded."""
    scope_named: bool = False
    """False if the run was given no scope. Its `scope` is then "default", but it shares no text with other runs."""
    files: Sequence[File] = ()
    """The files that the step's `files` names, or else all the files of its chain."""
    lessons: bool = True
    """False if the run is given no lessons, as in the control group or with `--no-lessons`."""


class BadArguments(Exception):
    """A call's arguments do not fit the tool's signature."""


class NotAllowed(ToolError):
    """A call was refused and had no effect. Different arguments would not help."""


@dataclass(frozen=True)
class ResultWithText:
    """A tool result that has both a value and texts for the model to read."""

    texts: Sequence[str]
    value: Any
    files: Sequence[File] = ()


class AnyTool(ABC):
    """The interface through which a worker uses a tool, whether it is a Python function or on an MCP server."""

    name: str
    spec: ToolSpec
    function: Callable[..., Any]
    context_parameters: Sequence[str] = ()
    fixed_parameters: Collection[str] = ()
    """The parameters that `functools.partial` has set."""
    on_worker_loop = False
    """Whether the tool is hardwon's own code, which runs on the worker's event loop and may use its connections."""
    predicate: Callable[[Mapping[str, Any]], Any] | None = None
    """A function of a call's arguments that says whether the call needs approval. If None, `spec.approval` decides."""

    @abstractmethod
    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Validate a call's arguments, and return them as the function takes them. Raises BadArguments."""

    def invoke(self, keywords: Mapping[str, Any]) -> Any:
        """Call the function with checked arguments and the context."""
        return self.function(**keywords)

    def spec_in_0_1(self) -> ToolSpec:
        """Return the spec that release 0.1 made for this tool. The stored digests of evals depend on it."""
        return self.spec


class Tool(AnyTool, Generic[P, R]):
    """A function that a model can call. Python code can still call the Tool as it would the function."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        idempotent: bool,
        examples: Sequence[Any],
        timeout: float,
        approval: bool | Callable[..., Any],
        description: str | None = None,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function = self._typed = function
        self.name = name or signatures.name(function)
        if not re.fullmatch(TOOL_NAME, self.name):
            raise UsageError(
                f"A tool cannot be named {self.name!r}: providers take up to 64 letters, digits, _ and -. "
                "Use @tool(name=…)."
            )
        if not (isinstance(timeout, int | float) and 0 < timeout <= LONGEST_TIMEOUT):
            raise UsageError(
                f"The timeout of tool {self.name!r} must be a number of seconds, up to {LONGEST_TIMEOUT:,}."
            )
        schema = self._read_parameters()
        self.spec = ToolSpec(
            name=self.name,
            description=description or signatures.docstring(function) or self.name.replace("_", " "),
            parameters=schema,
            examples=to_jsonable_python([examples] if isinstance(examples, str | dict) else list(examples)),
            idempotent=idempotent,
            timeout=timeout,
            approval=bool(approval),
        )
        if callable(approval):
            self.predicate = _adapt_predicate(
                approval, [*schema.get("properties", ()), *self.context_parameters], self.name
            )
        if not inspect.isclass(function):
            for attribute, value in getattr(function, "__dict__", {}).items():
                if not hasattr(self, attribute):  # the function's attributes must not replace the Tool's own
                    setattr(self, attribute, value)

    def _read_parameters(self) -> dict[str, Any]:
        """Read the function's signature, and return the JSON Schema of the parameters that a model may set."""
        try:
            self._signature = signatures.Signature(self.function, ToolContext)
        except TypeError as error:
            raise UsageError(f"The parameters of tool {self.name!r} cannot be described in JSON: {error}") from None
        self.context_parameters, self.fixed_parameters = self._signature.context, self._signature.fixed
        return self._signature.schema

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if IN_CHAIN_FUNCTION.get() and (self.spec.approval or not self.spec.idempotent):
            raise UsageError(
                f"A chain's function called the tool {self.name} directly, so every replay would run it again. "
                f"Write `await run.tool({self.name}, …)`."
            )
        return self._typed(*args, **kwargs)

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        from hardwon.isolation import pool  # imported late, to keep `import hardwon` quick
        from hardwon.schemas import validators

        def validate() -> dict[str, Any]:
            try:
                return self._signature.validate(arguments)
            except ValidationError:
                return self._signature.validate(coerced(dict(arguments), self.spec.parameters))

        try:
            runs_user_code = validators.has_own_validator(self._signature.core_schema, or_init=True)
            return validators.run(validate) if runs_user_code else validate()
        except pool.OverLimit as error:
            problems = [f"The arguments could not be checked, as {error}"]
        except ValidationError as error:
            raise BadArguments(explain_invalid(error)) from None
        except Exception as error:  # Pydantic does not wrap most errors from the tool's own validators
            problems = [f"{type(error).__name__}: {error}"]
        raise BadArguments(_as_sentence(problems))

    def invoke(self, keywords: Mapping[str, Any]) -> Any:
        positional, named = self._signature.bind(keywords)
        return self.function(*positional, **named)

    def spec_in_0_1(self) -> ToolSpec:
        try:
            with warnings.catch_warnings(action="ignore"):  # Pydantic warns of a fixed value that is not JSON
                schema = signatures.Signature(self.function, ToolContext, as_in_0_1=True).schema
        except TypeError:  # release 0.1 refused this function
            return self.spec
        description = inspect.getdoc(self.function) or self.name.replace("_", " ")
        return self.spec.model_copy(update={"description": description, "parameters": schema})


def explain_invalid(error: ValidationError) -> str:
    """Return the first problems that Pydantic found in a call's arguments, as a sentence for the model."""
    return _as_sentence([f"{dotted(detail['loc'])}: {detail['msg']}" for detail in error.errors()[:10]])


def _as_sentence(problems: Sequence[str]) -> str:
    return shorten("; ".join(problems), 1000) + "."


def check_against_schema(arguments: Mapping[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Validate a call's arguments against a JSON Schema, and return them with its defaults. Raises BadArguments."""
    from hardwon.schemas import json_schema  # imported late, to keep `import hardwon` quick

    given = dict(arguments)
    if next(json_schema.defects(schema), None) is not None:
        return given  # the schema itself is broken, so the tool must check its own arguments
    if json_schema.validation_errors(schema, given):
        given = coerced(given, schema)
        if problems := json_schema.validation_errors(schema, given):
            raise BadArguments(_as_sentence(problems))
    for name, parameter in schema["properties"].items():
        # Skip a null default, which means no value, and a default that the server's own schema rejects.
        default = parameter.get("default") if isinstance(parameter, dict) else None
        if (
            name not in given
            and default is not None
            and not json_schema.validation_errors(schema, given | {name: default})
        ):
            given[name] = default
    return given


class LibraryTool(Protocol):
    """A tool object of LangChain or Pydantic AI."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str | None: ...


class _Declarer(Protocol):
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: LibraryTool, /) -> Tool[..., Any]: ...


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(function: LibraryTool, /) -> Tool[..., Any]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    idempotent: bool = ...,
    examples: Sequence[Any] = ...,
    timeout: float = ...,
    approval: bool | Callable[..., Any] = ...,
) -> _Declarer: ...
def tool(
    function: Callable[P, R] | LibraryTool | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    examples: Sequence[Any] = (),
    timeout: float = TOOL_TIMEOUT,
    approval: bool | Callable[..., Any] = False,
) -> Tool[P, R] | _Declarer:
    """Declare a function as a tool. A call to the tool is started at most once, unless the tool is `idempotent`."""

    from hardwon.tools.adapters import adapter_for  # that module builds on this one

    def declare(function: Any, /) -> Tool[..., Any]:
        if adapter := adapter_for(function):
            options = {"idempotent": idempotent, "examples": examples, "timeout": timeout, "approval": approval}
            return adapter(function, name=name, description=description, **options)
        if isinstance(function, str):
            raise UsageError("@tool takes its options by keyword, as in @tool(name=…).")
        if not callable(function):
            raise UsageError(
                f"A {type(function).__name__} cannot be a tool. Give @tool a function, or a bound method as in "
                "tool(Shop.find), with no other library's tool decorator on it."
            )
        return Tool(function, name, idempotent, examples, timeout, approval, description)

    return cast(_Declarer, declare) if function is None else declare(function)


@dataclass(frozen=True)
class Lifespan:
    """What `@lifespan` returns: a function that opens the resources which a project's tools share."""

    open: Callable[[], AbstractAsyncContextManager[Any]]

    def __call__(self) -> AbstractAsyncContextManager[Any]:
        return self.open()


def lifespan(function: Callable[[], AsyncIterator[Any] | AbstractAsyncContextManager[Any]]) -> Lifespan:
    """Declare what a worker opens when it starts and closes when it stops. Tools get it as `ctx.deps`."""
    opener: Any = function
    return Lifespan(asynccontextmanager(opener) if inspect.isasyncgenfunction(function) else opener)


def _adapt_predicate(predicate: Callable[..., Any], names: list[str], tool: str) -> Callable[[Mapping[str, Any]], Any]:
    """Wrap an approval predicate so that it takes a call's arguments as one mapping.

    The predicate may take any of the tool's parameters by name, or all of them as `args`.
    """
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
