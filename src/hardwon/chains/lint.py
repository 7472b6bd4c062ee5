"""Finds the mistakes in a chain that its schema cannot: unknown names, cycles and broken templates."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError
from itertools import islice
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from hardwon import limits
from hardwon.agent.arguments import bare_parameter
from hardwon.chains import jinja_sandbox, templates
from hardwon.core.chain import ALL_TOOLS, AgentOrToolSpec, Chain, Step
from hardwon.core.records import ToolSpec
from hardwon.core.validation import SHOWN, Location, Problem
from hardwon.errors import UsageError, suggest
from hardwon.schemas import json_schema

_EXPRESSIONS = ("when", "for_each")
_FUNCTION_KEYS = {"name", "function", "model", "max_turns"}
_STEP_FIELDS = ("output", "status", "error", "files")


@dataclass(frozen=True)
class Known:
    """The tools and chains that a chain may refer to."""

    tools: Mapping[str, ToolSpec]
    chains: Collection[str]
    functions: Collection[str] = ()
    """Those of the chains that are written in Python."""


def problems(chain: Chain, known: Known | None) -> Iterator[Problem]:
    """Yield a chain's problems. Without `known`, the names of tools and chains are left for a worker to check."""
    if found := list(islice(_order_problems(chain), SHOWN + 1)):
        yield from found
        return
    if code_size(chain) > limits.CHAIN_CODE:
        yield Problem(("steps",), f"its templates' tags hold over {limits.CHAIN_CODE:,} characters. Split the chain.")
        return
    for index, (step, before) in enumerate(zip(chain.steps, chain.earlier(), strict=True)):
        earlier = [chain.steps[other].name for other in sorted(before)]
        for group in (_step_problems(step, earlier), _name_problems(step, known) if known else ()):
            yield from (Problem(("steps", index, *problem.location), problem.message) for problem in group)


def code_size(chain: Chain) -> int:
    """Count the characters inside the tags of a chain's templates. Counting stops once the limit is passed."""
    size = 0
    for text in (text for step in chain.steps for _, text in _templates(step)):
        with suppress(TemplateSyntaxError):  # `_template_problems` reports the error with its line
            size += jinja_sandbox.code_size(text)
        if size > limits.CHAIN_CODE:
            break
    return size


def sources(spec: AgentOrToolSpec) -> Iterator[tuple[Location, str]]:
    """Yield the templates that are rendered each time a step or a check runs."""
    for key in ("system", "prompt", "files", "args", "inputs", "scope", "id", "wait", "ask"):
        yield from (((key,), text) for text in templates.texts_in(getattr(spec, key, None)) if text)


def reads_earlier_items(step: Step) -> bool:
    """Return whether a `for_each` step reads `earlier`, in which case its items must run one at a time."""
    texts = [text for spec in (step, step.check) if spec for _, text in sources(spec)]
    texts += [templates.as_template(step.when)] if step.when else []
    return any("earlier" in templates.uses(text).names for text in texts)


def is_for_items(condition: str) -> bool:
    """Return whether a `when` condition reads an item's variables, and so must be evaluated for each item."""
    return bool(templates.uses(templates.as_template(condition)).names & {"item", "index", "earlier"})


def _order_problems(chain: Chain) -> Iterator[Problem]:
    names = [step.name for step in chain.steps]
    for index, step in enumerate(chain.steps):
        if step.name in names[:index]:
            yield Problem(("steps", index, "name"), f"two steps are named {step.name!r}. Rename one.")
        if step.function and (len(names) > 1 or step.model_dump(exclude_defaults=True).keys() - _FUNCTION_KEYS):
            yield Problem(("steps", index, "function"), "a step runs a Python chain with `chain: NAME`. Use that.")
        for number, name in enumerate(step.needs or ()):
            if name not in names:
                yield Problem(("steps", index, "needs", number), f"no step is named {name!r}. {suggest(name, names)}")
    if len(set(names)) < len(names) or {name for step in chain.steps for name in step.needs or ()} - set(names):
        return
    try:
        chain.earlier()
    except CycleError as error:
        cycle = error.args[1][::-1]
        written = next(index for index in cycle if chain.steps[index].needs)
        yield Problem(
            ("steps", written, "needs"),
            f"these steps wait for each other in a cycle: {' → '.join(names[index] for index in cycle)}. "
            "Remove one of the `needs`. A step without `needs` waits for the one above it.",
        )


def _templates(step: Step) -> Iterator[tuple[Location, str]]:
    """Yield every text of a step and of its check that may hold a tag."""
    texts = list(sources(step))
    texts += [((key,), templates.as_template(text)) for key in _EXPRESSIONS if (text := getattr(step, key)) is not None]
    if step.check:
        texts += [(("check", *location), text) for location, text in sources(step.check)]
    return ((location, text) for location, text in texts if "{" in text)


def _step_problems(step: Step, earlier: list[str]) -> Iterator[Problem]:
    outer = ["request", "inputs", "files", "scope", "steps", *(["previous"] if earlier else [])]
    inner = [*outer, *(["item", "index", "earlier"] if step.for_each is not None else [])]
    variables: dict[str | int, list[str]] = {"for_each": outer, "check": [*inner, "output", "task"]}
    templates_valid = True
    for location, text in _templates(step):
        for message in _template_problems(text, variables.get(location[0], inner), earlier):
            templates_valid = False
            yield Problem(location, message)
    if templates_valid and (step.concurrency or 1) > 1 and reads_earlier_items(step):
        yield Problem(("concurrency",), "a step that reads `earlier` runs one item at a time. Remove `concurrency`.")
    if step.output_schema is not None:
        yield from (Problem(("output_schema",), message) for message in json_schema.defects(step.output_schema))


def _name_problems(step: Step, known: Known) -> Iterator[Problem]:
    if step.function and step.function.name not in known.functions:
        yield Problem(("function",), f"no Python chain is named {step.function.name!r} here. Put it in chains/.")
    if isinstance(step.chain, str) and step.chain not in known.chains:
        yield Problem(("chain",), f"unknown chain {step.chain!r}. {suggest(step.chain, known.chains)}")
    specs: list[tuple[Location, AgentOrToolSpec]] = [((), step)]
    if step.check:
        specs.append((("check",), step.check))
    for where, spec in specs:
        for number, name in enumerate(spec.tools):
            if name != ALL_TOOLS and name not in known.tools and name not in known.chains:
                yield Problem((*where, "tools", number), _unknown_tool(name, [*known.tools, *known.chains]))
        if spec.tool and spec.tool not in known.tools:
            yield Problem((*where, "tool"), _unknown_tool(spec.tool, known.tools))
        elif spec.tool:
            tool = known.tools[spec.tool]
            given = spec.args
            if not given and spec is step.check and (parameter := bare_parameter(tool)):
                given = {parameter: ""}  # a check passes the step's output as this argument
            yield from (Problem((*where, "args"), message) for message in _argument_problems(tool, given))


def _unknown_tool(name: str, valid: Collection[str]) -> str:
    hint = 'Set search = "wikipedia" in hardwon.toml.' if name == "search" else suggest(name, valid)
    own = " Your own need @tool, in a file that `tools` names." if hint.startswith("Choose") else ""
    return f"unknown tool {name!r}. {hint}{own}"


def _argument_problems(tool: ToolSpec, given: Mapping[str, Any]) -> Iterator[str]:
    parameters = tool.parameters.get("properties", {})
    unknown = [name for name in given if name not in parameters]
    if unknown and tool.parameters.get("additionalProperties") is False:
        yield from (f"{tool.name} has no parameter {name!r}. {suggest(name, parameters)}" for name in unknown)
    else:
        missing = [name for name in tool.parameters.get("required", ()) if name not in given]
        yield from (f"{tool.name} needs {name!r}. Add it to `args`." for name in missing)


def _template_problems(source: str, variables: list[str], earlier: list[str]) -> Iterator[str]:
    """Yield the problems of one template, given the variables and the earlier steps that it may read."""
    try:
        jinja_sandbox.compiled(source)
        used, tree = templates.uses(source), jinja_sandbox.parse(source)
    except (TemplateSyntaxError, SyntaxError, RecursionError, MemoryError, ValueError, UsageError) as error:
        yield f"the template is broken: {error}. For literal braces, use {{% raw %}}…{{% endraw %}}."
        return
    if dashed := next((name for name in earlier if "-" in name and f"steps.{name}" in source), None):
        yield f'the dash in steps.{dashed} reads as a minus. Write steps["{dashed}"].'
        return
    for name in sorted(used.names - set(variables)):
        yield f"unknown variable {name!r}. {suggest(name, variables)}"
    for name in sorted((used.steps or frozenset()) - set(earlier)):
        yield f"no earlier step is named {name!r}. {suggest(name, earlier)} A step reads only those that it waits for."
    for printed in (node for output in tree.find_all(nodes.Output) for node in output.nodes):
        if step := templates.step_in(printed):
            yield f"steps.{step} is a step, not its text. Add .output."
    for node in tree.find_all(nodes.Getattr):
        if templates.step_in(node.node) and node.attr not in _STEP_FIELDS:
            yield f"a step has no {node.attr!r}. Did you mean 'output', or 'output.{node.attr}'?"
