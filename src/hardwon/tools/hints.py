"""Resolves the type hints of a tool's parameters into types that Pydantic can describe."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType, SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions

from hardwon.util.source import parse_module


def resolve(annotation: Any, owner: Any) -> Any:
    """Evaluate an annotation of the function or class `owner`. Raises TypeError for a name that cannot be found."""
    module = inspect.getmodule(owner)
    names = getattr(owner, "__globals__", vars(module) if module else {})
    imported: dict[str, Any] = {}
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    while True:
        try:
            return for_pydantic(get_type_hints(holder, names, imported, include_extras=True)["hint"])
        except NameError as error:
            found = _import_for_type_checker(error.name, module) if error.name not in imported else {}
            if not found:
                raise TypeError(
                    f"{error}. Import or define it at the top of the module, outside `if TYPE_CHECKING:`."
                ) from None
            imported |= found


def _import_for_type_checker(name: str | None, module: ModuleType | None) -> dict[str, Any]:
    """Run the import of `name` under a module's `if TYPE_CHECKING:`, and return the names that it binds.

    Linters move imports there when only annotations use them.
    """
    if module is None:
        return {}
    bound: dict[str, Any] = {}
    try:
        for block in parse_module(inspect.getsource(module)).body:
            if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
                for line in block.body:
                    if isinstance(line, ast.Import | ast.ImportFrom):
                        line.names = [each for each in line.names if (each.asname or each.name.split(".")[0]) == name]
                        if line.names:
                            exec(ast.unparse(line), vars(module), bound)
    except (OSError, TypeError, ImportError):  # there is no source, or the import is circular or only for the checker
        return {}
    return bound


def for_pydantic(hint: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """Replace `typing.TypedDict`, which Pydantic refuses on Python 3.11, and `Iterable`, which it checks lazily."""
    if is_typeddict(hint) and hint not in enclosing and sys.version_info < (3, 12):
        fields = {}
        for name, field in get_type_hints(hint, include_extras=True).items():
            marker: Any = Required if name in hint.__required_keys__ else NotRequired
            if get_origin(field) in (Required, NotRequired):
                marker, field = get_origin(field), get_args(field)[0]
            fields[name] = marker[for_pydantic(field, (*enclosing, hint))]
        copy = typing_extensions.TypedDict(hint.__name__, fields)  # type: ignore[misc]
        copy.__doc__ = hint.__doc__
        return copy
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[for_pydantic(arguments[0], enclosing), *arguments[1:]]
    replaced = tuple(for_pydantic(argument, enclosing) for argument in arguments)
    if origin is Iterable and replaced:
        origin = list
    elif replaced == arguments:
        return hint
    generic: Any = Union if origin is UnionType else origin
    return generic[replaced[0] if len(replaced) == 1 else replaced]
