"""Reads a callable's name, description and parameters, and calls it with arguments given by name."""

from __future__ import annotations

import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any, get_args, get_origin

import docstring_parser
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from hardwon.tools import hints

_VARIADIC = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]
_MOST_WRAPPERS = 100


class Signature:
    """The parameters of a tool. Raises TypeError, with advice, for parameters that cannot be offered to a model.

    With `as_in_0_1`, the schema is the one that release 0.1 made. That schema lists a partial's fixed parameters with
    their values, and takes descriptions only from `Field`.
    """

    def __init__(self, function: Callable[..., Any], context_type: type, *, as_in_0_1: bool = False) -> None:
        layers = list(_layers(function))
        self.fixed = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
        """The parameters that `functools.partial` has set. The model can neither see nor change them."""
        self.context: list[str] = []
        self._parameters = [each for each in _parameters(function) if as_in_0_1 or each.name not in self.fixed]
        _require_bound_and_named(self._parameters, layers)

        documented = _documented(docstring(function)) | _field_descriptions(layers[-1])
        fields: dict[str, Any] = {}
        extra = None
        for parameter in self._parameters:
            hint = Any if parameter.annotation is parameter.empty else hints.resolve(parameter.annotation, layers[-1])
            if as_in_0_1 and isinstance(parameter.default, Iterator):
                parameter = parameter.replace(default=object())  # writing an iterator as JSON would use it up
            if _mentions(hint, context_type):
                self.context.append(parameter.name)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                if get_origin(hint) in (typing.Unpack, typing_extensions.Unpack):
                    raise TypeError(
                        f"**{parameter.name} is an Unpack. Name the parameters, or take the TypedDict as one parameter."
                    )
                extra = hint
            else:
                fields[f"field_{len(fields)}"] = _field(parameter, hint, None if as_in_0_1 else documented)
        try:
            base = _base_model(extra, use_docstrings=not as_in_0_1)
            self._model: type[BaseModel] = create_model("Arguments", __base__=base, **fields)
            self.schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except PydanticUserError as error:
            reason = error.message.splitlines()[0].split(". Set ")[0].split(", then call ")[0].rstrip(".")
            raise TypeError(
                f"{reason}. Use types that JSON can hold. "
                "Give the tool any other value with functools.partial or through ToolContext."
            ) from None
        self.schema.pop("title", None)
        self.core_schema = self._model.__pydantic_core_schema__

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return every parameter that a model may set, with defaults filled in. Raises ValueError."""
        checked = self._model.model_validate(arguments)
        extra = checked.model_extra or {}
        if hidden := extra.keys() & {*self.fixed, *self.context}:
            raise ValueError(f"{min(hidden)} cannot be set")
        return {str(field.alias): vars(checked)[name] for name, field in self._model.model_fields.items()} | extra

    def bind(self, keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split arguments into those that must be passed by position and the rest."""
        positional, named = [], dict(keywords)
        has_varargs = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self._parameters)
        for parameter in self._parameters:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += named.pop(parameter.name)
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (
                has_varargs and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
            ):
                positional.append(named.pop(parameter.name))
        return positional, named


def name(function: Callable[..., Any]) -> str:
    """Return a callable's name. A partial has the name of its function, and an object that of its class."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def docstring(function: Callable[..., Any]) -> str:
    """Return the outermost docstring that a callable's author wrote.

    For a callable object, this joins the docstrings of its class and of its `__call__`.
    """
    for layer in _layers(function):
        if inspect.isclass(layer):
            text = _class_docstring(layer)
        elif inspect.isroutine(layer) or hasattr(layer, "__wrapped__"):
            text = inspect.getdoc(layer) or ""
        elif isinstance(layer, partial):
            text = inspect.cleandoc(layer.__doc__ or "")
        else:
            parts = [_class_docstring(type(layer)), type(layer).__call__.__doc__]
            return "\n\n".join(inspect.cleandoc(part) for part in parts if part)
        if text and text != inspect.getdoc(partial):
            return text
    return ""


def _class_docstring(kind: type) -> str:
    """Return the docstring of a class or its nearest base, unless that base belongs to Python or Pydantic."""
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        # Python gives a dataclass with no docstring a generated one, which would reveal its fields' defaults.
        generated = (base.__doc__ or "").startswith(f"{base.__name__}(")
        if base.__doc__ and not generated and package != "pydantic" and package not in sys.stdlib_module_names:
            return inspect.cleandoc(base.__doc__)
    return ""


def _layers(function: Any) -> Iterator[Any]:
    """Yield a callable and each one that it wraps, down to the function or class that has the annotations."""
    for _ in range(_MOST_WRAPPERS):
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or inspect.isclass(function):
            return
        else:
            function = type(function).__call__


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(_as_called(function)).parameters.values())
    except ValueError:
        raise TypeError("it has no signature that fits. Call it from a function that names its parameters.") from None


def _as_called(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a callable whose signature is the one that callers really use.

    `inspect.signature` alone follows `__wrapped__` even past a wrapper that supplies some of the arguments itself.
    """
    for layer in _layers(function):
        if isinstance(layer, partial):
            return partial(_as_called(layer.func), *layer.args, **layer.keywords)
        if inspect.ismethod(layer) or hasattr(layer, "__signature__") or not hasattr(layer, "__wrapped__"):
            break
        if inspect.isfunction(layer):
            own, inner = inspect.signature(layer, follow_wrapped=False), inspect.signature(layer)
            passes_on = any(parameter.kind in _VARIADIC for parameter in own.parameters.values())
            if not passes_on and inner.parameters.keys() - own.parameters.keys():
                stand_in: Any = lambda: None  # noqa: E731
                stand_in.__signature__ = own
                return stand_in  # type: ignore[no-any-return]
    return function


def _require_bound_and_named(parameters: list[Parameter], layers: list[Any]) -> None:
    """Raise TypeError for an unbound method, an unannotated `ctx`, or a function of only *args and **kwargs."""
    bare = [parameter.name for parameter in parameters if parameter.annotation is parameter.empty]
    *outer, method = getattr(layers[-1], "__qualname__", "").split(".")
    in_class = outer and outer[-1] != "<locals>" and not any(map(inspect.ismethod, layers))
    if "self" in bare or (in_class and parameters and parameters[0].name in ("self", "cls")):
        raise TypeError(
            f"it is a method with no object. Bind it first, outside the class: {method} = tool(instance.{method})."
        )
    if "ctx" in bare:
        raise TypeError("ctx would be the model's to set. Annotate ctx as ToolContext.")
    if [parameter.kind for parameter in parameters] == _VARIADIC:
        raise TypeError("it takes only *args and **kwargs. Name them, or use functools.wraps in its decorator.")


def _documented(text: str) -> dict[str, str | None]:
    """Return the descriptions of parameters in a Google, NumPy or Sphinx docstring."""
    # The parser raises more than its own ParseError. A docstring that it fails on still reaches the model whole.
    with suppress(Exception):
        # The parser dedents from the second line on, which would flatten a docstring that starts with "Args:".
        entries = docstring_parser.parse("\n" + text).params
        return {name.strip(" *\\"): entry.description for entry in entries for name in entry.arg_name.split(",")}
    return {}


def _field_descriptions(function: Any) -> dict[str, str | None]:
    """Return the descriptions of a Pydantic class's fields, which its signature leaves out."""
    fields = getattr(function, "__pydantic_fields__", {})
    return {field.alias or name: field.description for name, field in fields.items() if field.description}


def _field(parameter: Parameter, hint: Any, documented: Mapping[str, str | None] | None) -> tuple[Any, FieldInfo]:
    """Return a parameter's type and Pydantic field.

    The description comes from `Field`, a string in `Annotated`, or the docstring's entries in `documented`, in that
    order. If `documented` is None, only `Field` is used.
    """
    default = ... if parameter.default is parameter.empty else parameter.default
    if parameter.kind is Parameter.VAR_POSITIONAL:
        hint, default = list[hint], []
    declared = FieldInfo.from_annotated_attribute(hint, default).asdict()
    # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema` or `json`.
    attributes: dict[str, Any] = dict.fromkeys(("alias", "validation_alias", "serialization_alias"), parameter.name)
    if documented is not None and not declared["attributes"].get("description"):
        notes = (getattr(item, "documentation", item) for item in declared["metadata"])
        annotated = next((note for note in notes if isinstance(note, str)), None)
        attributes["description"] = annotated or documented.get(parameter.name) or None
    field = Field(**declared["attributes"] | attributes)
    field.metadata += declared["metadata"]
    return declared["annotation"], field


def _base_model(extra: Any, *, use_docstrings: bool) -> type[BaseModel]:
    """Return the base class of an arguments model. `extra` is the type of the values of `**kwargs`, or None."""
    config = ConfigDict(
        extra="forbid" if extra is None else "allow",
        coerce_numbers_to_str=True,
        use_attribute_docstrings=use_docstrings,
    )
    annotations = {} if extra is None else {"__pydantic_extra__": dict[str, extra]}
    return type("Base", (BaseModel,), {"model_config": config, "__annotations__": annotations, "__module__": __name__})


def _mentions(hint: Any, kind: type) -> bool:
    """Tell whether a type hint is `kind` or a subclass, or has one inside it, as in `kind | None`."""
    is_kind = inspect.isclass(hint) and kind in inspect.getmro(hint)
    return is_kind or any(_mentions(argument, kind) for argument in get_args(hint))


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
