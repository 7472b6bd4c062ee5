"""Lessons without values, which runs that share no scope may be given.

Nothing is masked here, since no list of patterns knows every name. A lesson is built anew from what authors wrote:
the message templates in the code that failed, and the tool's name, description and schema.
"""

from __future__ import annotations

import asyncio
import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from hardwon.core.records import Failure, ToolSpec
from hardwon.learning import messages
from hardwon.learning.changes import changes
from hardwon.learning.lessons import LONGEST, mask
from hardwon.tools.definition import AnyTool
from hardwon.util.text import leaves, shorten

LEFT_OUT = "<…>"

_WORD = re.compile(r"\w+(?:[-./]\w+)*")
_LONGEST_READ = 2000
_SHORTEST_PHRASE = 3
"""Fewer words may be in a description by chance, as the name Mark is in "Mark an order as paid"."""
_INNERMOST_FILES = 10
_MOST_CHANGES = 4


@dataclass(frozen=True)
class Incident:
    """A failure as its own run knows it."""

    failure: Failure
    request: str
    tool: str | None = None
    """None if no call failed, or if the model made the tool up."""
    arguments: Mapping[str, Any] | None = None
    working_arguments: Mapping[str, Any] | None = None
    cure: Sequence[str] = ()
    """The tools whose calls then worked."""
    tried: Sequence[str] = ()


@dataclass(frozen=True)
class Redacted:
    error: str
    lesson: str


@dataclass(frozen=True)
class Redactor:
    tools: Mapping[str, AnyTool] = field(default_factory=dict)

    @property
    def specs(self) -> dict[str, ToolSpec]:
        return {name: tool.spec for name, tool in self.tools.items()}

    async def redact(self, incident: Incident, specs: Mapping[str, ToolSpec]) -> Redacted:
        """`specs` are the tools that exist."""
        return await asyncio.to_thread(self._redact, incident, specs)

    def _redact(self, incident: Incident, specs: Mapping[str, ToolSpec]) -> Redacted:
        spec = specs.get(incident.tool or "")
        described = " \n".join([spec.description, *_descriptions(spec.parameters)] if spec else [])
        parameters = set(_parameter_names(spec.parameters)) if spec else set()
        own = " ".join([incident.request, *map(str, leaves(dict(incident.arguments or {})))])
        templates = [template for path in self._files(incident) for template in messages.templates_in(path)]
        words = _AuthorsWords(templates, described, parameters, specs.keys(), own).of(incident.failure.message)
        has_words = any(map(str.isalpha, words))
        error = mask(words, 300) if has_words else f"{incident.failure.type}: {LEFT_OUT}"

        sentences = [f"Failed when: {error.rstrip('.')}"]
        if incident.tool:
            sentences.append(f"Context: Calling {incident.tool}")
        if incident.cure:
            others = [name for name in incident.cure if name != incident.tool]
            steps = [f"calling {', then '.join(others)}{' first' if incident.tool else ''}"] if others else []
            if incident.tool and incident.arguments is not None and incident.working_arguments is not None:
                found = changes(incident.arguments, incident.working_arguments, parameters, f"{error} {described}")
                steps += islice(found, _MOST_CHANGES)
            sentences.append(f"What worked: {'; '.join(steps) or 'calling it again'}")
        elif tried := [name for name in incident.tried if name in specs]:
            sentences.append(f"Tried: {', '.join(tried)}")
        return Redacted(error, shorten(". ".join(sentences), LONGEST))

    def _files(self, incident: Incident) -> set[Path]:
        """Return the source that may have worded an error. A stack quotes its message, so a path in it counts only
        if it is that of a loaded module."""
        if not (stack := incident.failure.stack) or "Traceback" not in stack:
            return set(messages.own_files())
        loaded = {
            name: vars(module).get("__file__") for name, module in sys.modules.copy().items() if _is_module(module)
        }
        known = set(loaded.values())
        paths = [path for path in re.findall(r'File "([^"\n]+)", line', stack) if path in known][-_INNERMOST_FILES:]
        # An exception's class may word the message, and its module is named in the stack's last lines.
        paths += [loaded.get(name) for name in re.findall(r"^([\w.]+)\.\w+: ", stack, re.MULTILINE)[:_INNERMOST_FILES]]
        if tool := self.tools.get(incident.tool or ""):
            code = getattr(inspect.unwrap(tool.function), "__code__", None)
            paths.append(code and code.co_filename)
        return {Path(path) for path in paths if path and path.endswith(".py")}


@dataclass(frozen=True)
class _AuthorsWords:
    """Keeps the parts of a message that an author wrote."""

    templates: Sequence[messages.Template]
    described: str
    parameters: Collection[str]
    tools: Collection[str]
    own: str
    """The run's request and argument values, which are particular to it even if a description has them too."""

    def of(self, message: str, depth: int = 2) -> str:
        """A value may be a message in turn, as in `f"Cannot ship: {error}"`."""
        fitting = [
            (len("".join(template)), template, values)
            for template in (self.templates if depth else ())
            if (values := messages.values_in(message, template)) is not None
        ]
        if not fitting:
            return self._phrases(message[:_LONGEST_READ])
        _, (first, *parts), values = max(fitting)
        filled = (self.of(value, depth - 1) + part for value, part in zip(values, parts, strict=True))
        return first + "".join(filled)

    def _phrases(self, text: str) -> str:
        """Keep the phrases of the tool's description, and the names of tools and parameters that are used as names."""
        found = list(_WORD.finditer(text))
        words = [word[0] for word in found]
        described, own = (f" {' '.join(_WORD.findall(source))} " for source in (self.described, self.own))
        kept: set[int] = set()
        for at, word in enumerate(words):
            phrase = f" {' '.join(words[at : at + _SHORTEST_PHRASE])} "
            if at + _SHORTEST_PHRASE <= len(words) and phrase in described and phrase not in own:
                kept.update(range(at, at + _SHORTEST_PHRASE))
            is_label = text.startswith(":", found[at].end()) and word in self.parameters
            if is_label or (word in self.tools and not word.isalpha()):
                kept.add(at)
        runs = groupby(range(len(words)), kept.__contains__)
        shown = [" ".join(words[at] for at in run) if is_kept else LEFT_OUT for is_kept, run in runs]
        return " ".join(shown) or (LEFT_OUT if text else "")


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
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)
