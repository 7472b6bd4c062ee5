"""Serializes a tool's result as text and as JSON.

Serializing may run the tool's code, such as a generator's body, so it may block.
"""

from __future__ import annotations

import copy
import dataclasses
import io
import json
import math
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from json.encoder import encode_basestring
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from hardwon import limits
from hardwon.core.files import File, require_within_limits
from hardwon.tools.conversion import converted, key_text, simplified
from hardwon.tools.definition import ResultWithText

_MAX_DEPTH = 200
_LITERALS = {None: "null", True: "true", False: "false"}


class UnusableResult(Exception):
    """The tool ran, but its result cannot be passed on."""


class BadResult(UnusableResult):
    """The result cannot be written as JSON."""


class ResultTooLarge(UnusableResult):
    def __init__(self) -> None:
        super().__init__(
            f"The tool ran, but its result is too long: the limit is {limits.RESULT:,} characters. Ask it for less."
        )


@dataclasses.dataclass(frozen=True)
class Written:
    """A serialized tool result."""

    output: str
    """The text that the model reads."""
    value: str | None
    """The result as JSON, unless it is plain text."""
    files: Sequence[File] = ()
    """The files in the result. The text and the JSON have their names in their places."""


def write(result: Any, abandoned: threading.Event) -> Written:
    """Serialize a tool's result. Raises UnusableResult, or whatever a generator's body raises."""
    if isinstance(result, Generator):
        return _write_generator(result, abandoned)
    if isinstance(result, ResultWithText):
        return _write_with_text(result, abandoned)
    if isinstance(result, str) and result:
        return Written(_within_limit(result), None)
    writer = JsonWriter(abandoned)
    writer.add(result)
    data = writer.text()
    return Written("(no output)" if result is None or isinstance(result, str) else data, data, writer.files)


def _write_generator(generator: Generator[Any, None, Any], abandoned: threading.Event) -> Written:
    items = JsonWriter(abandoned)
    try:
        while True:
            items.add(next(generator))
    except StopIteration as end:
        if end.value is None:
            return items.as_list()
        if not items.count:
            return write(end.value, abandoned)
        returned = JsonWriter(abandoned, items.files)
        returned.add(end.value)
        data = _within_limit(f'{{"items": [{items.text()}], "result": {returned.text()}}}')
        return Written(data, data, returned.files)
    finally:
        generator.close()


def _write_with_text(result: ResultWithText, abandoned: threading.Event) -> Written:
    """Serialize a result for a model as its texts, followed by its value unless the texts already hold the value."""
    value, texts = result.value, list(result.texts)
    written, parsed = write(value, abandoned), [_parsed(text) for text in texts]
    repeated = value in (texts, parsed, *texts, *parsed) or {"result": value} in parsed
    parts = texts if repeated else [*texts, written.output]
    try:
        require_within_limits(result.files)
    except ValueError as error:
        raise BadResult(f"The tool ran, but its result cannot be passed on: {error}.") from None
    return Written(_within_limit("\n".join(filter(None, parts))) or written.output, written.value, result.files)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _within_limit(text: str) -> str:
    if len(text) > limits.RESULT:
        raise ResultTooLarge
    return text


class JsonWriter:
    """Writes values as JSON, with commas between them, until the size limit is reached or the call is abandoned.

    Pydantic and `json` serialize a whole value in one call, which holds the interpreter's lock and cannot be
    interrupted.
    """

    def __init__(self, abandoned: threading.Event, files: Sequence[File] = ()) -> None:
        self.count = 0
        self.files = list(files)
        self._abandoned = abandoned
        self._text = io.StringIO()
        self._size = 0

    def add(self, value: Any) -> None:
        try:
            self._put(", " if self.count else "")
            self._value(value, _MAX_DEPTH)
        except UnusableResult:
            raise
        except Exception as error:
            raise BadResult(
                f"The tool ran, but its result, a {type(value).__name__}, cannot be written as JSON: {error}"
            ) from None
        self.count += 1

    def text(self) -> str:
        return self._text.getvalue()

    def as_list(self) -> Written:
        data = _within_limit(f"[{self.text()}]")
        return Written(data, data, self.files)

    def _put(self, text: str) -> None:
        self._size += self._text.write(text)
        _check_progress(self._size, self._abandoned)

    def _value(self, value: Any, depth: int) -> None:
        if isinstance(value, str):
            self._put(encode_basestring(_within_limit(value)))
        elif value is None or isinstance(value, bool):
            self._put(_LITERALS[value])
        elif isinstance(value, int):
            self._put(int.__repr__(value))
        elif isinstance(value, float):
            self._put(float.__repr__(value) if math.isfinite(value) else f'"{json.dumps(value)}"')
        elif isinstance(value, File):
            self.files.append(value)
            require_within_limits(self.files)
            self._object([("file", value.name), ("media_type", value.media_type)], 0)
        elif not depth:
            raise ValueError(f"it contains itself, or is nested over {_MAX_DEPTH} deep.")
        elif isinstance(value, dict):
            self._object(list(value.items()), depth - 1)  # a copy, as another call may be changing it
        elif isinstance(value, list | tuple | Iterator):
            self._array(value, depth - 1)
        elif hasattr(type(value), "__pydantic_serializer__"):
            self._value(_ModelDumper(self._abandoned).dump(value), depth - 1)
        else:
            self._value(simplified(value), depth - 1)

    def _array(self, items: Iterable[Any], depth: int) -> None:
        self._put("[")
        for index, item in enumerate(items):
            if index:
                self._put(", ")
            self._value(item, depth)
        self._put("]")

    def _object(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> None:
        names: set[str] = set()
        self._put("{")
        for key, item in pairs:
            name = key if isinstance(key, str) else key_text(key)
            if name in names:
                raise ValueError(f"two of its keys are both written {name!r}.")
            self._put(f"{', ' if names else ''}{encode_basestring(name)}: ")
            names.add(name)
            self._value(item, depth)
        self._put("}")


class _ModelDumper:
    """Lets Pydantic serialize a model, while keeping the iterators inside the model to the size limit.

    Pydantic reads an iterator to its end in one call, so each is replaced, in a copy, by a generator that counts.
    """

    def __init__(self, abandoned: threading.Event) -> None:
        self._abandoned = abandoned
        self._size = 0

    def dump(self, model: Any) -> Any:
        try:
            return to_jsonable_python(self._limited(model), fallback=lambda value: self._limited(converted(value)))
        except PydanticSerializationError:
            self._count(0)  # Pydantic may have wrapped the error that a limit raised
            raise

    def _limited(self, value: Any) -> Any:
        """Return a value with every iterator in it limited. A value that holds no iterator is not copied."""
        self._count(len(value) if isinstance(value, str | bytes) else 1)
        if isinstance(value, File):
            raise ValueError("it has a File inside a Pydantic model. Return the File beside the model, in a list.")
        if isinstance(value, Iterator):
            return self._items(value)
        if isinstance(value, list | tuple):
            if changed := self._changes(enumerate(value)):
                items = [changed.get(index, item) for index, item in enumerate(value)]
                return items if isinstance(value, list) else tuple(items)
        elif isinstance(value, dict):
            if changed := self._changes(list(value.items())):
                return value | changed
        elif changed := self._changes(_fields(value)):
            value = copy.copy(value)
            for name, part in changed.items():
                object.__setattr__(value, name, part)  # the model may be frozen
        return value

    def _changes(self, parts: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: limited for key, part in parts if (limited := self._limited(part)) is not part}

    def _items(self, iterator: Iterator[Any]) -> Iterator[Any]:
        for item in iterator:
            self._count(len(repr(item)) if isinstance(item, int | float) else 1)
            yield self._limited(item)

    def _count(self, characters: int) -> None:
        self._size += characters
        _check_progress(self._size, self._abandoned)


def _fields(value: Any) -> list[tuple[str, Any]]:
    """Return the names and values of the fields that Pydantic writes for a model or a dataclass."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if not isinstance(value, BaseModel):
        return []
    excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
    fields = [(name, part) for name, part in vars(value).items() if name not in excluded]
    return [*fields, ("__pydantic_extra__", value.model_extra)] if value.model_extra else fields


def _check_progress(size: int, abandoned: threading.Event) -> None:
    if size > limits.RESULT:
        raise ResultTooLarge
    if abandoned.is_set():
        raise UnusableResult("Nobody waits for the result any more.")
