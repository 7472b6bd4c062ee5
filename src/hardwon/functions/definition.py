"""`@chain`: how users declare a chain as an async function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Coroutine, Mapping
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar, cast, overload

from pydantic import ValidationError

from hardwon.agent.arguments import coerced
from hardwon.core.chain import Budget, Chain, FunctionRef, PythonChain, Step
from hardwon.core.result import Result
from hardwon.core.validation import dotted, validate
from hardwon.errors import UsageError
from hardwon.functions import values
from hardwon.functions.run import Run
from hardwon.tools import hints, signatures
from hardwon.tools.definition import TOOL_NAME, ToolContext
from hardwon.util.text import shorten

P = ParamSpec("P")
T = TypeVar("T")

_SHAPE = "async def NAME(run: hardwon.Run, request: str), with any inputs after those"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class ChainFunction(PythonChain, Generic[P, T]):
    """A chain that is an async function. `P` are its request and inputs, and `T` is its result."""

    def __init__(
        self,
        function: Callable[Concatenate[Run, P], Coroutine[Any, Any, T]],
        name: str | None,
        description: str | None,
        budget: Budget | Mapping[str, Any] | None,
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"@chain goes above an async function: {_SHAPE}. Its options are keywords.")
        update_wrapper(self, function, updated=())
        self.function: Callable[..., Coroutine[Any, Any, T]] = function
        self.name = name or signatures.name(function)
        if not re.fullmatch(TOOL_NAME, self.name):
            raise UsageError(
                f"A chain cannot be named {self.name!r}. Give it up to 64 letters, digits, _ and - with @chain(name=…)."
            )
        try:
            self._parameters = _checked_parameters(function)
            untyped: Callable[..., Any] = function
            self._inputs = signatures.Signature(partial(untyped, None, None), ToolContext)
        except TypeError as error:
            raise UsageError(f"The parameters of chain {self.name!r} cannot be used: {error}") from None
        self.input_schema = self._inputs.schema
        self.result_type = values.return_type(function)
        written = {
            "name": self.name,
            "description": description or signatures.docstring(function),
            "inputs": _defaults(self.input_schema),
            "budget": budget or {},
            "steps": [Step(name=self.name, function=FunctionRef(name=self.name))],
        }
        self.chain = validate(Chain, written, lambda _: f"Chain {self.name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise UsageError(
            f"{self.name} is a chain. Start it with hardwon.run(request, chain={self.name}), or from another chain "
            f"with `await run.chain({self.name}, request)`."
        )

    def parse(self, result: Result) -> T:
        """Return the answer of a completed run of this chain as the type that the function returns."""
        if result.answer is None:
            raise UsageError(f"{result.summary} It has no answer to parse.")
        return cast(T, values.read(values.CallResult(result.answer, result.structured), self.result_type))

    def check_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        schema = self.input_schema
        takes_any = schema.get("additionalProperties") is not False
        named = {name: value for name, value in inputs.items() if takes_any or name in schema["properties"]}
        try:
            try:
                return self._inputs.validate(named)
            except ValidationError:
                return self._inputs.validate(coerced(named, schema))
        except ValidationError as error:
            problems = "; ".join(f"{dotted(detail['loc'])}: {detail['msg']}" for detail in error.errors()[:10])
            raise UsageError(f"The inputs do not fit the chain {self.name}. {shorten(problems, 1000)}.") from None

    def split_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        named = values.by_name([parameter.name for parameter in self._parameters[1:]], args, kwargs, self.name)
        return named.pop(self._parameters[1].name, None), named


@overload
def chain(function: Callable[Concatenate[Run, P], Coroutine[Any, Any, T]], /) -> ChainFunction[P, T]: ...
@overload
def chain(
    *, name: str | None = ..., description: str | None = ..., budget: Budget | Mapping[str, Any] | None = ...
) -> Callable[[Callable[Concatenate[Run, P], Coroutine[Any, Any, T]]], ChainFunction[P, T]]: ...
def chain(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    budget: Budget | Mapping[str, Any] | None = None,
) -> Any:
    """Declare an async function as a chain. It takes a `Run`, the request, and then the chain's inputs."""
    declare = partial(ChainFunction, name=name, description=description, budget=budget)
    return declare if function is None else declare(function)


def _checked_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a function's parameters. Raises TypeError unless they are a run, a request and named inputs."""
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2 or any(parameter.kind not in _POSITIONAL for parameter in parameters[:2]):
        raise TypeError(f"write {_SHAPE}.")
    request = parameters[1]
    if request.annotation is not request.empty and hints.resolve(request.annotation, function) not in (str, Any):
        raise TypeError(f"{request.name} is the request, which is text. Write {_SHAPE}.")
    for parameter in parameters[2:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY) or parameter.name == "request":
            raise TypeError(f"{parameter} cannot be an input. Give each input a name of its own.")
    return parameters


def _defaults(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a chain's `inputs`. There null means "required", so an input whose default is None is left out."""
    required = schema.get("required", ())
    defaults = {name: part.get("default") for name, part in schema["properties"].items()}
    return {name: default for name, default in defaults.items() if default is not None or name in required}
