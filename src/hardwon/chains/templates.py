"""Renders the templates and expressions in a chain. Values are inserted as text and never evaluated again.

A template that only substitutes values is rendered in this process. Any other is rendered in a helper process with
limits on time and memory, and the call blocks until the helper answers.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from jinja2 import nodes

from hardwon import limits
from hardwon.chains import jinja_sandbox
from hardwon.chains.jinja_sandbox import Variables as Variables, as_json as as_json
from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.util.text import leaves

T = TypeVar("T")

_SUBSTITUTION = (nodes.Output, nodes.TemplateData, nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Const)
_MOST_PLAIN_TEXTS = 200


@dataclass(frozen=True)
class Uses:
    """The variables and steps that a template reads."""

    names: frozenset[str] = frozenset()
    steps: frozenset[str] | None = frozenset()
    """The names of the steps that the template reads, or None if it could read any step."""
    plain: bool = True
    """Whether the template only looks values up and prints them."""


def render(source: str, variables: Variables) -> str:
    return _bounded(jinja_sandbox.render, source, [source], variables)


def holds(source: str, variables: Variables) -> bool:
    """Evaluate a `when` condition."""
    return _bounded(jinja_sandbox.holds, source, [as_template(source)], variables)


def items(source: str, variables: Variables) -> list[Any]:
    """Evaluate a `for_each` expression to a list."""
    return _bounded(jinja_sandbox.items, source, [as_template(source)], variables)


def fill(value: Any, variables: Variables) -> Any:
    """Render every string in a structure, such as a step's `args`."""
    return _bounded(jinja_sandbox.fill, value, list(texts_in(value)), variables)


async def off_loop(work: Callable[[], T], used: Sequence[Uses], owner: str) -> T:
    """Run `work`, which renders the templates that `used` describes, in a thread.

    Plain templates never wait for a helper process, so they use asyncio's thread pool, which is cheaper.
    """
    return await (asyncio.to_thread(work) if _is_plain(used) else pool.run_in_thread(work, owner))


def texts_in(value: Any) -> Iterator[str]:
    return (leaf for leaf in leaves(value) if isinstance(leaf, str))


def as_template(expression: str) -> str:
    """Return a template that reads the same variables as an expression, so that `uses` can analyze it."""
    return "" if jinja_sandbox.is_json_list(expression) else f"{{{{ {jinja_sandbox.bare(expression)} }}}}"


def uses(source: str) -> Uses:
    """Return the variables and steps that a template reads."""
    return _uses(source) if "{" in source else Uses()


@jinja_sandbox.cached_by_source
def _uses(source: str) -> Uses:
    with jinja_sandbox.explained(source):
        tree = jinja_sandbox.parse(source)
        named = [key for node in tree.find_all((nodes.Getattr, nodes.Getitem)) if (key := step_in(node))]
        mentions = sum(node.name == "steps" for node in tree.find_all(nodes.Name))
        return Uses(
            jinja_sandbox.undeclared(tree),
            frozenset(named) if len(named) == mentions else None,
            all(isinstance(node, _SUBSTITUTION) for node in tree.find_all(nodes.Node)),
        )


def step_in(node: nodes.Node) -> str | None:
    """Return the name in `steps.name` or `steps["name"]`."""
    if not isinstance(node, nodes.Getattr | nodes.Getitem):
        return None
    if not (isinstance(node.node, nodes.Name) and node.node.name == "steps"):
        return None
    if isinstance(node, nodes.Getattr):
        return None if node.attr in jinja_sandbox.METHODS else node.attr
    return str(node.arg.value) if isinstance(node.arg, nodes.Const) else None


def _is_plain(used: Sequence[Uses]) -> bool:
    return len(used) <= _MOST_PLAIN_TEXTS and all(each.plain for each in used)


def _bounded(function: Callable[[Any, Variables], T], source: Any, texts: Sequence[str], variables: Variables) -> T:
    """Call a sandbox function: directly if all of `texts` are plain, and otherwise in a helper process."""
    if _is_plain([uses(text) for text in texts]):
        return function(source, variables)
    try:
        return cast(T, pool.call(f"{jinja_sandbox.__name__}:apply", function, source, shared=_by_path(variables)))
    except pool.OverLimit as error:
        costly = next((text for text in texts if not uses(text).plain), texts[0])
        raise jinja_sandbox.unfilled(costly, f"{error}. Do such work in a tool") from None
    except pool.Failed as error:
        raise UsageError(str(error)) from None


def _by_path(variables: Variables) -> dict[Hashable, Any]:
    """Flatten the variables into values keyed by their paths.

    `steps` and `previous` are rebuilt for each item. Sending their parts separately lets a helper process recognize the
    outputs that it already has.
    """
    values: dict[Hashable, Any] = {}
    for name, value in variables.items():
        if name == "steps" and value:
            values |= {(name, step, key): part for step, fields in value.items() for key, part in fields.items()}
        elif name == "previous" and isinstance(value, dict) and 0 < len(value) <= limits.STEPS:
            values |= {(name, key): part for key, part in value.items()}
        else:
            values[name,] = value
    return values
