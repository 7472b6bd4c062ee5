"""Words lessons without values, so that they can be given to runs that do not share a scope.

Masking would not be enough, because no list of patterns matches every name. The lesson is instead rebuilt from text
that programmers wrote: the message templates in the code that failed, and the tool's name, description and schema.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from types import CodeType
from typing import Any

from hardwon.core.failures import FailureKind
from hardwon.core.records import Failure, ToolSpec
from hardwon.learning import message_templates
from hardwon.learning.argument_changes import changes
from hardwon.learning.lesson_text import CORRECTED, LONGEST, mask
from hardwon.learning.schema_rules import VALIDATOR_PHRASES, broken_rules
from hardwon.tools.definition import AnyTool
from hardwon.util.text import leaves, shorten

LEFT_OUT = "<…>"

_WORD = re.compile(r"\w+(?:[-./]\w+)*")
_LONGEST_READ = 2000
_SHORTEST_PHRASE = 3
"""The fewest words that count as a phrase of a tool's description.

Fewer could match by chance, as the name Mark does in "Mark an order as paid".
"""
_INNERMOST_FILES = 10
_MOST_CHANGES = 4
_MOST_RULES = 4


@dataclass(frozen=True)
class Incident:
    """A failure with all its values, which is the input to redaction."""

    failure: Failure
    request: str
    tool: str | None = None
    """The tool that failed. It is None if no call failed, or if the model made the tool up."""
    arguments: Mapping[str, Any] | None = None
    working_arguments: Mapping[str, Any] | None = None
    cure: Sequence[str] = ()
    """The tools whose calls then worked."""
    tried: Sequence[str] = ()
    reviewer: str | None = None
    """The tool that checks the step's answers, if there is one."""


@dataclass(frozen=True)
class Redacted:
    """An error message and its lesson, both without values."""

    error: str
    lesson: str


def blank_error(failure_type: str) -> str:
    """Return what is left of an error whose message has no words that may be shared."""
    return f"{failure_type}: {LEFT_OUT}"


@dataclass(frozen=True)
class Redactor:
    """Builds lessons without values. It reads the source of `tools` to find their message templates."""

    tools: Mapping[str, AnyTool] = field(default_factory=dict)

    @property
    def specs(self) -> dict[str, ToolSpec]:
        return {name: tool.spec for name, tool in self.tools.items()}

    async def redact(self, incident: Incident, specs: Mapping[str, ToolSpec]) -> Redacted:
        """Return an incident's error and lesson without values. `specs` describes the tools that exist."""
        return await asyncio.to_thread(self._redact, incident, specs)

    def _redact(self, incident: Incident, specs: Mapping[str, ToolSpec]) -> Redacted:
        spec = specs.get(incident.tool or "")
        descriptions = " \n".join([spec.description, *_descriptions(spec.parameters)] if spec else [])
        parameters = set(_parameter_names(spec.parameters)) if spec else set()
        run_text = " ".join([incident.request, *map(str, leaves(dict(incident.arguments or {})))])
        failure = incident.failure
        has_bad_arguments = failure.type == FailureKind.BAD_ARGUMENTS
        # Nothing of an output schema is kept. A caller may build one for a single run, with that run's values in it.
        from_validator = has_bad_arguments or failure.type == FailureKind.INVALID_OUTPUT
        phrases = " ".join([descriptions, *VALIDATOR_PHRASES]) if from_validator else descriptions
        message_filter = _MessageFilter(self._templates(incident), phrases, parameters, specs.keys(), run_text)
        if failure.type == FailureKind.REVIEW_REJECTED:  # a list of reasons has one on each line
            words = " ".join(map(message_filter.apply, failure.message.split("\n")))
        else:
            words = message_filter.apply(_message_of(failure))
        has_words = any(map(str.isalpha, words))
        error = mask(words, 300) if has_words else blank_error(failure.type)

        sentences = [f"Failed when: {error.rstrip('.')}"]
        if incident.tool:
            sentences.append(f"Context: Calling {incident.tool}")
        if spec and has_bad_arguments and (rules := broken_rules(spec.parameters, failure.message)):
            sentences.append(f"Rules: {'; '.join(rules[:_MOST_RULES])}")
        if incident.cure:
            others = [name for name in incident.cure if name != incident.tool]
            steps = [f"calling {', then '.join(others)}{' first' if incident.tool else ''}"] if others else []
            if incident.tool and incident.arguments is not None and incident.working_arguments is not None:
                found = changes(incident.arguments, incident.working_arguments, parameters, f"{error} {descriptions}")
                steps += islice(found, _MOST_CHANGES)
            sentences.append(f"What worked: {'; '.join(steps) or 'calling it again'}")
        elif tried := [name for name in incident.tried if name in specs]:
            sentences.append(f"Tried: {', '.join(tried)}")
        return Redacted(error, shorten(". ".join(sentences), LONGEST))

    def _templates(self, incident: Incident) -> list[message_templates.Template]:
        """Return the templates that an incident's message may have been built from."""
        templates = message_templates.templates_in(self._files(incident))
        if incident.failure.type == FailureKind.BAD_ARGUMENTS and incident.tool:
            templates.append((incident.tool,))  # the message names the tool
        if incident.failure.type == FailureKind.ARGUMENTS_CORRECTED:
            templates.append((CORRECTED,))
        if incident.failure.type == FailureKind.REVIEW_REJECTED and (code := self._code(incident.reviewer)):
            templates += message_templates.returned_by(Path(code.co_filename), code.co_name)
        return templates

    def _code(self, tool_name: str | None) -> CodeType | None:
        tool = self.tools.get(tool_name or "")
        return getattr(inspect.unwrap(tool.function), "__code__", None) if tool else None

    def _files(self, incident: Incident) -> set[Path]:
        """Return the source files that may hold the template of an error's message.

        A stack trace includes the message, which may contain any path. So a path counts only if it belongs to a loaded
        module.
        """
        if not (stack := incident.failure.stack) or "Traceback" not in stack:
            return set(message_templates.own_files())
        loaded = {
            name: vars(module).get("__file__") for name, module in sys.modules.copy().items() if _is_module(module)
        }
        known = set(loaded.values())
        paths = [path for path in re.findall(r'File "([^"\n]+)", line', stack) if path in known][-_INNERMOST_FILES:]
        # The exception's class may build the message. The last lines of the stack trace name the class's module.
        paths += [loaded.get(name) for name in re.findall(r"^([\w.]+)\.\w+: ", stack, re.MULTILINE)[:_INNERMOST_FILES]]
        if code := self._code(incident.tool):
            paths.append(code.co_filename)
        return {Path(path) for path in paths if path and path.endswith(".py")}


@dataclass(frozen=True)
class _MessageFilter:
    """Keeps the parts of an error message that a programmer wrote, and replaces the rest with a placeholder."""

    templates: Sequence[message_templates.Template]
    descriptions: str
    parameters: Collection[str]
    tools: Collection[str]
    run_text: str
    """The run's request and argument values. A phrase in these is private even if a description has it too."""

    def apply(self, message: str, depth: int = 2) -> str:
        """Filter a message by the longest template that matches it.

        The template's values are filtered in turn, as a value may be another message: `f"Cannot ship: {error}"`.
        """
        fitting = [
            (len("".join(template)), template, values)
            for template in (self.templates if depth else ())
            if (values := message_templates.values_in(message, template)) is not None
        ]
        if not fitting:
            return self._phrases(message[:_LONGEST_READ])
        _, (first, *parts), values = max(fitting)
        filled = (self.apply(value, depth - 1) + part for value, part in zip(values, parts, strict=True))
        return first + "".join(filled)

    def _phrases(self, text: str) -> str:
        """Keep only phrases of the description, parameter names before a colon, and tool names like `get_order`."""
        found = list(_WORD.finditer(text))
        words = [word[0] for word in found]
        descriptions, run_text = (
            f" {' '.join(_WORD.findall(source))} " for source in (self.descriptions, self.run_text)
        )
        kept: set[int] = set()
        for index, word in enumerate(words):
            phrase = f" {' '.join(words[index : index + _SHORTEST_PHRASE])} "
            if index + _SHORTEST_PHRASE <= len(words) and phrase in descriptions and phrase not in run_text:
                kept.update(range(index, index + _SHORTEST_PHRASE))
            is_label = text.startswith(":", found[index].end()) and word in self.parameters
            if is_label or (word in self.tools and not word.isalpha()):
                kept.add(index)
        runs = groupby(range(len(words)), kept.__contains__)
        shown = [" ".join(words[index] for index in run) if is_kept else LEFT_OUT for is_kept, run in runs]
        return " ".join(shown) or (LEFT_OUT if text else "")


def _message_of(failure: Failure) -> str:
    """Return an error's message. KeyError's is the `repr` of the text that was raised, so its quotes are removed."""
    if failure.type == KeyError.__name__ and failure.message.startswith(("'", '"')):
        with suppress(ValueError, SyntaxError):
            return str(ast.literal_eval(failure.message[:_LONGEST_READ]))
    return failure.message


def _is_module(module: object) -> bool:
    return type(module) is type(sys)  # a lazy module would load if its attributes were read


def _descriptions(schema: object) -> Iterator[str]:
    for node in _objects(schema):
        if isinstance(description := node.get("description"), str):
            yield description


def _parameter_names(schema: object) -> Iterator[str]:
    for node in _objects(schema):
        if isinstance(properties := node.get("properties"), dict):
            yield from properties


def _objects(value: object) -> Iterator[dict[str, Any]]:
    """Yield every dict within a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)
