"""The templates and expressions in a chain. Values are inserted as text and never evaluated again."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, Undefined, meta, nodes
from jinja2.environment import TemplateExpression
from jinja2.exceptions import SecurityError, TemplateSyntaxError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hardwon.core import limits
from hardwon.core.errors import UsageError
from hardwon.core.text import leaves, shorten

Variables = Mapping[str, Any]

_METHODS = ("items", "keys", "values", "get")
_NO = {"", "false", "no", "none", "null", "off", "0"}


class _MissingOrMethod(StrictUndefined):
    """`inputs.items` with no such input: undefined, unless it is called as the dict's method."""

    unsafe_callable = alters_data = jinja_pass_arg = False  # what the sandbox asks before a call

    def __call__(self, *arguments: Any) -> Any:
        return getattr(self._undefined_obj, self._undefined_name or "")(*arguments)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (left, right)]
        repeats = not (isinstance(left, int | float) and isinstance(right, int | float))
        if max(sizes) > 1000 if operator == "**" else repeats and sizes[0] * sizes[1] > limits.RESULT:
            raise SecurityError(f"the result of {operator} would be too large")
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a key to a method, so that a step or an input can be called `items` or `values`."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, dict) and attribute in _METHODS:
            return _MissingOrMethod(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def as_json(value: Any) -> str:
    """What a filter left as an iterator becomes a list, and what is undefined raises."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=list)


def _printed(value: Any) -> Any:
    return "" if value is None else as_json(value) if isinstance(value, dict | list) else value


_ENVIRONMENT = _Sandbox(undefined=StrictUndefined, finalize=_printed)
_ENVIRONMENT.filters["from_json"] = json.loads
_ENVIRONMENT.globals["null"] = None


@dataclass(frozen=True)
class Uses:
    names: frozenset[str]
    steps: frozenset[str] | None
    """None if it could be any of them."""


def render(source: str, variables: Variables) -> str:
    parts, length = [], 0
    with _explained(source):
        for part in compiled(source).generate(variables):
            parts.append(part)
            length += len(part)
            if length > limits.RESULT:
                raise ValueError(f"it is over the limit of {limits.RESULT:,} characters")
    return "".join(parts)


def evaluate(source: str, variables: Variables) -> Any:
    """Return the value of an expression, which may stand in braces."""
    with _explained(source):
        value = _expression(bare(source))(variables)
        return str(value) if isinstance(value, Undefined) else json.loads(as_json(value))


def holds(source: str, variables: Variables) -> bool:
    """Inputs and models give text, so the text `false` or `no` counts as false."""
    value = evaluate(source, variables)
    return value.strip(" \n.!").lower() not in _NO if isinstance(value, str) else bool(value)


def items(source: str, variables: Variables) -> list[Any]:
    value = evaluate(source, variables)
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(as_json(json.loads(value)))
    if not isinstance(value, list):
        hint = "Give the step that it reads an output_schema, or use .splitlines()."
        raise UsageError(f"for_each needs a list, and got {shorten(as_json(value), 80)}. {hint}")
    if len(value) > limits.ITEMS:
        raise UsageError(f"for_each got {len(value):,} items, and the limit is {limits.ITEMS:,}. Split the list.")
    return value


def fill(value: Any, variables: Variables) -> Any:
    """Fill in the texts of a structure. One that is a single `{{ … }}` keeps the type of its value."""
    if isinstance(value, dict):
        return {key: fill(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    return render(value, variables) if bare(value) == value else evaluate(value, variables)


def texts_in(value: Any) -> Iterator[str]:
    return (leaf for leaf in leaves(value) if isinstance(leaf, str))


@lru_cache(maxsize=256)
def bare(source: str) -> str:
    """Return the expression within a single `{{ … }}`, and any other text as it is."""
    with suppress(TemplateSyntaxError):
        tokens = list(_ENVIRONMENT.lex(source.strip()))
        edges = [index for index, (_, kind, _) in enumerate(tokens) if kind.startswith("variable_")]
        if edges == [0, len(tokens) - 1]:
            return "".join(text for _, _, text in tokens[1:-1])
    return source


def as_template(expression: str) -> str:
    return f"{{{{ {bare(expression)} }}}}"


@lru_cache(maxsize=1024)
def uses(source: str) -> Uses:
    tree = parse(source)
    named = [key for node in tree.find_all((nodes.Getattr, nodes.Getitem)) if (key := step_in(node))]
    mentions = sum(node.name == "steps" for node in tree.find_all(nodes.Name))
    return Uses(frozenset(meta.find_undeclared_variables(tree)), frozenset(named) if len(named) == mentions else None)


def step_in(node: nodes.Node) -> str | None:
    """Return the name in `steps.name` or `steps["name"]`."""
    if not isinstance(node, nodes.Getattr | nodes.Getitem):
        return None
    if not (isinstance(node.node, nodes.Name) and node.node.name == "steps"):
        return None
    if isinstance(node, nodes.Getattr):
        return None if node.attr in _METHODS else node.attr
    return str(node.arg.value) if isinstance(node.arg, nodes.Const) else None


def parse(source: str) -> nodes.Template:
    return _ENVIRONMENT.parse(source)


@lru_cache(maxsize=256)
def compiled(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)


@lru_cache(maxsize=256)
def _expression(source: str) -> TemplateExpression:
    return _ENVIRONMENT.compile_expression(source, undefined_to_none=False)


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error).replace("'dict object' has no attribute", "nothing is named")
        raise UsageError(
            f"{shorten(source, 40)!r} could not be filled in: {reason}. Check the chain and its inputs."
        ) from error
