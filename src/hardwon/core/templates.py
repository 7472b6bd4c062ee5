"""The templates in a chain's prompts. Values are inserted as text and never evaluated again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hardwon.core import limits
from hardwon.core.chain import ALL_TOOLS, Chain
from hardwon.core.errors import UsageError, suggest
from hardwon.core.validation import Problem

VARIABLES = ("request", "inputs", "scope", "steps", "previous")
DEFAULT_PROMPT = "{{ request }}"
DEFAULT_LATER_PROMPT = "{{ request }}\n\nThe previous step produced:\n{{ previous }}"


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
        if isinstance(obj, dict) and attribute in ("items", "keys", "values", "get"):
            return _MissingOrMethod(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


_ENVIRONMENT = _Sandbox(undefined=StrictUndefined)


def prompt_of(chain: Chain, index: int) -> str:
    return chain.steps[index].prompt or (DEFAULT_LATER_PROMPT if index else DEFAULT_PROMPT)


def render(source: str, variables: Mapping[str, Any]) -> str:
    parts, length = [], 0
    try:
        for part in _compiled(source).generate(variables):
            parts.append(part)
            length += len(part)
            if length > limits.RESULT:
                raise ValueError(f"it is over the limit of {limits.RESULT:,} characters")
    except Exception as error:
        reason = str(error).replace("'dict object' has no attribute", "nothing is named")
        raise UsageError(f"The prompt could not be filled in: {reason}. Check the chain and its inputs.") from error
    return "".join(parts)


def names_used(source: str) -> set[str]:
    return meta.find_undeclared_variables(_ENVIRONMENT.parse(source))


def steps_used(source: str) -> set[str] | None:
    """Return the steps that a template reads, or None if it could be any of them."""
    tree = _ENVIRONMENT.parse(source)
    named = [key for node in tree.find_all((nodes.Getattr, nodes.Getitem)) if (key := _step_in(node))]
    mentions = sum(node.name == "steps" for node in tree.find_all(nodes.Name))
    return set(named) if len(named) == mentions else None


def problems(chain: Chain, tools: Mapping[str, object]) -> Iterator[Problem]:
    """Find what is wrong in a chain beyond its shape."""
    earlier: list[str] = []
    for index, step in enumerate(chain.steps):
        if step.name in earlier:
            yield Problem(("steps", index, "name"), f"two steps are named {step.name!r}. Rename one.")
        for place, name in enumerate(step.tools):
            if name != ALL_TOOLS and name not in tools:
                hint = 'Set search = "wikipedia" in hardwon.toml.' if name == "search" else suggest(name, tools)
                yield Problem(("steps", index, "tools", place), f"unknown tool {name!r}. {hint}")
        for key, source in (("system", step.system), ("prompt", step.prompt or "")):
            yield from (Problem(("steps", index, key), text) for text in _template_problems(source, earlier))
        earlier.append(step.name)


def _template_problems(source: str, earlier: list[str]) -> Iterator[str]:
    try:
        _compiled(source)
    except (TemplateSyntaxError, RecursionError) as error:
        yield f"the template is broken: {error}. For literal braces, use {{% raw %}}…{{% endraw %}}."
        return
    if dashed := next((name for name in earlier if "-" in name and f"steps.{name}" in source), None):
        yield f'the dash in steps.{dashed} reads as a minus. Write steps["{dashed}"].'
        return
    variables = VARIABLES if earlier else VARIABLES[:-1]
    for name in sorted(names_used(source) - set(variables)):
        yield f"unknown variable {name!r}. {suggest(name, variables)}"
    for name in sorted((steps_used(source) or set()) - set(earlier)):
        yield f"no earlier step is named {name!r}. {suggest(name, earlier)}"
    tree = _ENVIRONMENT.parse(source)
    for printed in (node for output in tree.find_all(nodes.Output) for node in output.nodes):
        if step := _step_in(printed):
            yield f"steps.{step} is a step, not its text. Add .output."
    for node in tree.find_all(nodes.Getattr):
        if _step_in(node.node) and node.attr != "output":
            yield f"a step has no {node.attr!r}. Did you mean 'output'?"


def _step_in(node: nodes.Node) -> str | None:
    """Return the name in `steps.name` or `steps["name"]`."""
    if not isinstance(node, nodes.Getattr | nodes.Getitem):
        return None
    if not (isinstance(node.node, nodes.Name) and node.node.name == "steps"):
        return None
    if isinstance(node, nodes.Getattr):
        return None if hasattr(dict, node.attr) else node.attr
    return str(node.arg.value) if isinstance(node.arg, nodes.Const) else None


@lru_cache(maxsize=256)
def _compiled(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)
