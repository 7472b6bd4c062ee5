"""LangChain's and Pydantic AI's tool objects as hardwon tools.

A library is looked up among the modules that are already imported, since whoever has such an object imported it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from hardwon.core.records import TOOL_TIMEOUT, ToolSpec
from hardwon.errors import ToolError, UsageError
from hardwon.tools.definition import BadArguments, Tool, check_against_schema, explain_invalid


class _Adapter(Tool[..., Any]):
    """A tool whose parameters are the JSON Schema that another library made."""

    _errors_for_the_model: tuple[type[Exception], ...]
    """The library's counterparts of ToolError."""

    def __init__(self, source: Any, function: Callable[..., Any], schema: Mapping[str, Any], **options: Any) -> None:
        self._source = source
        self._schema = {"type": "object", "properties": {}, "additionalProperties": False, **schema}
        options["name"] = options["name"] or source.name
        options["description"] = options["description"] or source.description
        super().__init__(function, **options)

    def _read_parameters(self) -> dict[str, Any]:
        return self._schema

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return check_against_schema(arguments, self._schema)

    def spec_in_0_1(self) -> ToolSpec:
        return self.spec

    @contextmanager
    def _as_tool_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors_for_the_model as error:
            raise ToolError(str(error)) from error


class _LangChainTool(_Adapter):
    def __init__(self, source: Any, **options: Any) -> None:
        from langchain_core.tools import BaseTool, ToolException
        from langchain_core.utils.function_calling import convert_to_openai_tool

        self._errors_for_the_model = (ToolException,)
        schema = convert_to_openai_tool(source)["function"].get("parameters", {})
        fields = getattr(source.args_schema or source.get_input_schema(), "model_fields", {})
        required = [name for name, field in fields.items() if field.is_required()]
        offered = source.args.keys() | {name for name, field in fields.items() if field.alias in source.args}
        if source.args.keys() != {"tool_input"} and (injected := [name for name in required if name not in offered]):
            raise UsageError(
                f"The LangChain tool {source.name!r} needs the injected argument {injected[0]!r}. "
                "Call the tool from a function that takes a ToolContext and supplies it."
            )
        if hasattr(source, "coroutine"):
            function = source.coroutine or source.func
        else:
            function = source._run if type(source)._arun is BaseTool._arun else source._arun
        super().__init__(source, function, schema, **options)

    def invoke(self, keywords: Mapping[str, Any]) -> Any:
        # LangChain's `invoke` is avoided: it treats arguments that look like a tool call as one, and runs that call.
        if inspect.iscoroutinefunction(self.function):
            return self._run_async(dict(keywords))
        with self._as_tool_errors():
            return self._source.run(dict(keywords))

    async def _run_async(self, arguments: dict[str, Any]) -> Any:
        with self._as_tool_errors():
            return await self._source.arun(arguments)


class _PydanticAITool(_Adapter):
    def __init__(self, source: Any, **options: Any) -> None:
        from pydantic_ai.exceptions import ModelRetry, ToolFailed

        self._errors_for_the_model = (ModelRetry, ToolFailed)
        if source.takes_ctx or source.prepare or source.args_validator:
            raise UsageError(
                f"The Pydantic AI tool {source.name!r} needs a RunContext, in its function, `prepare` or "
                "`args_validator`. Declare the function with @hardwon.tool, and give it a ToolContext."
            )
        options["approval"] = options["approval"] or source.requires_approval
        if options["timeout"] == TOOL_TIMEOUT:
            options["timeout"] = source.timeout or TOOL_TIMEOUT
        super().__init__(source, source.function, source.function_schema.json_schema, **options)

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        checked = super().check(arguments)
        try:
            self._source.function_schema.validator.validate_python(checked)
        except ValidationError as error:
            raise BadArguments(explain_invalid(error)) from None
        return checked  # these are what a person approves, so they keep the schema's shape

    async def invoke(self, keywords: Mapping[str, Any]) -> Any:
        schema = self._source.function_schema
        with self._as_tool_errors():
            return await schema.call(schema.validator.validate_python(dict(keywords)), None)


_ADAPTERS: Sequence[tuple[str, str, Callable[..., Tool[..., Any]]]] = (
    ("langchain_core.tools.base", "BaseTool", _LangChainTool),
    ("pydantic_ai.tools", "Tool", _PydanticAITool),
)


def adapter_for(source: object) -> Callable[..., Tool[..., Any]] | None:
    """Return the class that makes a tool of another library's tool object, or None if `source` is not one."""
    for module, name, adapter in _ADAPTERS:
        if isinstance(source, getattr(sys.modules.get(module), name, ())):
            return adapter
    return None
