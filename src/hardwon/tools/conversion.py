"""Converts the values that tools return, such as dataclasses, arrays and tables, to plain data."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence, Set, ValuesView
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

_EXPORTS = ("to_dicts", "to_pylist", "tolist", "to_list", "to_dict")
"""The methods through which tables, arrays and the objects of API libraries export their data."""


def key_text(key: Any) -> str:
    """Return the text of a key in a JSON object."""
    plain = converted(key) if _package(key) in ("numpy", "pandas") else key
    return str(next(iter(to_jsonable_python({plain: 0}, fallback=converted))))


def simplified(value: Any) -> Any:
    """Convert a value by one step towards JSON. The caller repeats this until the value is plain."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError("it holds bytes that are not UTF-8. Return text, base64 or the path of a file.") from None
    if isinstance(value, Set) or _package(value) in ("numpy", "pandas"):
        return converted(value)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return converted(value)


def converted(value: Any) -> Any:
    """Return the data of a value that Pydantic does not know."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value)
    if pandas and _package(value) == "pandas":
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _from_pandas(value, pandas)
        if value is pandas.NA or value is pandas.NaT:
            return None
        if hasattr(value, "isoformat"):
            return value.isoformat()
    if isinstance(value, Mapping) or (isinstance(value, Sequence) and hasattr(value, "keys")):  # such as a database row
        return dict(value)
    if isinstance(value, Sequence | Set | ValuesView):
        return iter(value)
    if export := next((name for name in _EXPORTS if hasattr(type(value), name)), None):
        return getattr(value, export)()
    if _defines(value, "__str__"):
        return str(value)
    if isinstance(value, SimpleNamespace):
        return {name: part for name, part in vars(value).items() if not name.startswith("_")}
    # Attributes are never read, as they may hold a secret. Nor is a library's `__repr__`, which rarely has the data.
    if _defines(value, "__repr__") and not _is_from_library(value):
        return repr(value)
    raise ValueError(f"{type(value).__name__} has no JSON form. Return text, a dict, a dataclass or a Pydantic model.")


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return iter(getattr(value, "A", value))  # the rows of a numpy.matrix are matrices again
    item = value.tolist()
    if item is not None and value.dtype.kind in "Mm":
        return str(value)  # tolist() gives a bare count of nanoseconds
    return float(str(value)) if item is not None and value.dtype.kind == "f" else item


def _from_pandas(table: Any, pandas: Any) -> Any:
    """Convert a DataFrame to a list of rows, and a Series to a list or a mapping.

    The index is kept unless it only numbers the rows.
    """
    index = table.index
    numbered = index.names == [None] and index.equals(pandas.RangeIndex(len(index)))
    if isinstance(table, pandas.Series):
        if numbered or index.is_unique:
            return iter(table) if numbered else dict(table.items())
        table = table.to_frame()
    if not (numbered or set(index.names) <= set(table.columns)):
        table = table.reset_index()
    if not table.columns.is_unique:
        raise ValueError("two of its columns have the same name.")
    return (dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None))


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_from_library(value: Any) -> bool:
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    return _package(value) in sys.stdlib_module_names or bool({"site-packages", "dist-packages"} & {*Path(file).parts})


def _defines(value: Any, method: str) -> bool:
    """Return whether a value's class has a method of its own, in place of the one from `object`."""
    return any(method in vars(kind) for kind in type(value).__mro__[:-1])
