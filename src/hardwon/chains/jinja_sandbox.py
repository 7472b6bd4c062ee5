"""Compiles and evaluates Jinja in a sandbox.

Compiling is cheap, but evaluating has no limit on time or memory here. Evaluate through `templates`, which has limits.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from cachetools import LRUCache, cached
from jinja2 import StrictUndefined, Template, Undefined, meta, nodes, pass_context
from jinja2.environment import TemplateExpression
from jinja2.exceptions import TemplateSyntaxError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.text import shorten

T = TypeVar("T")
Variables = Mapping[str, Any]

METHODS = ("items", "keys", "values", "get")
_FALSE_WORDS = {"", "false", "no", "none", "null", "off", "0"}
_CACHED_CHARACTERS = 8_000_000
_ENTRY_OVERHEAD = 8000


class _MissingOrMethod(StrictUndefined):
    """The value of `inputs.items` when no input has that name. It is undefined, but calling it calls the method."""

    unsafe_callable = alters_data = jinja_pass_arg = False  # the sandbox reads these before a call

    def __call__(self, *arguments: Any) -> Any:
        return getattr(self._undefined_obj, self._undefined_name or "")(*arguments)


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a key to a method, so that a step or an input can be called `items` or `values`."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, dict) and attribute in METHODS:
            return _MissingOrMethod(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def as_json(value: Any, indent: int | None = None) -> str:
    """Return a value as JSON. An iterator from a filter becomes a list, and an undefined value raises an error."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=list)


@pass_context
def _printed(context: Context, value: Any) -> Any:
    """Return what a template prints for a value: nothing for None, and JSON for a dict or a list."""
    if value is None:
        return ""
    return as_json(value) if isinstance(value, dict | list) else value


# Jinja evaluates constant expressions while it compiles, unless the optimizer is off and `finalize` takes the context.
_ENVIRONMENT = _Sandbox(undefined=StrictUndefined, finalize=_printed, optimized=False)
_ENVIRONMENT.filters["from_json"] = json.loads
_ENVIRONMENT.filters["tojson"] = as_json  # Jinja's own escapes text for HTML
_ENVIRONMENT.globals["null"] = None


def cached_by_source(function: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a function of a template's source. The cache is limited by the total length of the sources."""
    cache: LRUCache[Hashable, tuple[T, int]] = LRUCache(_CACHED_CHARACTERS, getsizeof=lambda entry: entry[1])

    @cached(cache, lock=threading.Lock())
    def sized(source: str) -> tuple[T, int]:
        return function(source), len(source) + _ENTRY_OVERHEAD

    return lambda source: sized(source)[0]


def render(source: str, variables: Variables) -> str:
    """Render a template. Raises UsageError if that fails or the text grows past the size limit."""
    if not any(special in source for special in "{\r\n"):
        return source
    parts, length = [], 0
    with explained(source):
        for part in compiled(source).generate(variables):
            parts.append(part)
            _require_size(length := length + len(part))
    return "".join(parts)


def evaluate(source: str, variables: Variables) -> Any:
    """Return the value of an expression, which may be written with or without `{{ }}`."""
    return json.loads(_evaluate_to_json(source, variables))


def holds(source: str, variables: Variables) -> bool:
    """Evaluate a condition. Inputs and models give text, so text such as `false` or `no` counts as false."""
    value = evaluate(source, variables)
    return value.strip(" \n.!").lower() not in _FALSE_WORDS if isinstance(value, str) else bool(value)


def items(source: str, variables: Variables) -> list[Any]:
    """Evaluate a `for_each` expression to a list. Text that holds a JSON list counts as that list."""
    value = evaluate(source, variables)
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, list):
        hint = "Give the step that it reads an output_schema, or use .splitlines()."
        raise UsageError(f"for_each needs a list, and got {shorten(as_json(value), 80)}. {hint}")
    if len(value) > limits.ITEMS:
        raise UsageError(f"for_each got {len(value):,} items, and the limit is {limits.ITEMS:,}. Split the list.")
    return value


def fill(structure: Any, variables: Variables) -> Any:
    """Render every string in a structure. A string that is a single `{{ … }}` keeps the type of its value."""
    length = 0

    def filled(value: Any) -> Any:
        nonlocal length
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        if not isinstance(value, str):
            return value
        is_text = bare(value) == value
        text = render(value, variables) if is_text else _evaluate_to_json(value, variables)
        with explained(value):
            _require_size(length := length + len(text))
        return text if is_text else json.loads(text)

    return filled(structure)


def apply(function: Callable[[Any, Variables], T], source: Any, values: Mapping[tuple[str, ...], Any]) -> T:
    """Call `render`, `holds`, `items` or `fill`, after rebuilding the variables from their paths."""
    variables: dict[str, Any] = {}
    for (*path, name), value in values.items():
        parent = variables
        for key in path:
            parent = parent.setdefault(key, {})
        parent[name] = value
    return function(source, variables)


@cached_by_source
def bare(source: str) -> str:
    """Return the expression inside a single `{{ … }}`. Any other text is returned unchanged."""
    with suppress(TemplateSyntaxError):
        tokens = list(_tokens(source.strip()))
        edges = [index for index, (kind, _, _) in enumerate(tokens) if kind.startswith("variable_")]
        if edges == [0, len(tokens) - 1]:
            return "".join(text for _, text, _ in tokens[1:-1])
    return source


@cached_by_source
def is_json_list(expression: str) -> bool:
    """Return whether an expression is a literal JSON list. Such a list may be long, and is read without Jinja."""
    try:
        return expression.startswith("[") and isinstance(json.loads(expression), list)
    except (ValueError, RecursionError):
        return False


def code_size(source: str) -> int:
    """Count the characters inside tags, which determine the cost of compiling. Raises TemplateSyntaxError."""
    return max((size for _, _, size in _tokens(source)), default=0)


def parse(source: str) -> nodes.Template:
    """Parse a template. Raises TemplateSyntaxError, also for one that is too large or would run code on compiling."""
    code_size(source)
    tree = _ENVIRONMENT.parse(source)
    for modifier in tree.find_all(nodes.EvalContextModifier):  # Jinja always evaluates these while compiling
        if not all(isinstance(option.value, nodes.Const) for option in modifier.options):
            raise TemplateSyntaxError("autoescape takes only true or false", modifier.lineno)
    return tree


@cached_by_source
def compiled(source: str) -> Template:
    return _ENVIRONMENT.from_string(parse(source))


def undeclared(tree: nodes.Template) -> frozenset[str]:
    """Return the variables that a template reads.

    This replaces `jinja2.meta.find_undeclared_variables`, which always turns the optimizer on and so evaluates code.
    """
    tracker = meta.TrackingCodeGenerator(_ENVIRONMENT)
    tracker.optimizer = None
    tracker.visit(tree)
    return frozenset(tracker.undeclared_identifiers)


def unfilled(source: str, reason: str) -> UsageError:
    """Return the error for a template that could not be rendered."""
    return UsageError(f"{shorten(source, 40)!r} could not be filled in: {reason}. Check the chain and its inputs.")


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn any error within the block, except MemoryError, into a UsageError that quotes the template."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = shorten(str(error), 500).replace("'dict object' has no attribute", "nothing is named")
        raise unfilled(source, reason) from error


def _evaluate_to_json(source: str, variables: Variables) -> str:
    if is_json_list(source):
        return source
    with explained(source):
        value = _expression(bare(source))(variables)
        text = as_json(str(value) if isinstance(value, Undefined) else value)
        _require_size(len(text))
        return text


@cached_by_source
def _expression(source: str) -> TemplateExpression:
    return _ENVIRONMENT.compile_expression(source, undefined_to_none=False)


def _tokens(source: str) -> Iterator[tuple[str, str, int]]:
    """Yield each token's kind and text, and the size of the code so far."""
    size = 0
    for line, kind, text in _ENVIRONMENT.lex(source):
        size += 0 if kind in ("data", "comment") else len(text)
        if size > limits.TEMPLATE_CODE:
            message = f"its tags hold over the limit of {limits.TEMPLATE_CODE:,} characters. Pass data as an input"
            raise TemplateSyntaxError(message, line)
        yield kind, text, size


def _require_size(length: int) -> None:
    if length > limits.RESULT:
        raise ValueError(f"it is over the limit of {limits.RESULT:,} characters")
