"""Finds and reads chains. An error in a chain file is reported with its line number."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from hardwon import limits
from hardwon.chains import lint, yaml_loader
from hardwon.core.chain import Chain, Check, PythonChain, Step
from hardwon.core.validation import SHOWN, Locate, Location, dotted, explain_paste_error, refusal, validate
from hardwon.errors import NotDefinedHere, UsageError, suggest
from hardwon.util.text import map_strings, shorten, well_formed

BUILT_IN = Path(__file__).parent
SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Source:
    """A chain that matches the schema, with a function that tells where each of its parts was written."""

    chain: Chain
    locate: Locate

    def checked(self, known: lint.Known | None) -> Chain:
        """Lint the chain and return it. Raises UsageError, which lists the problems and their locations."""
        if problems := list(islice(lint.problems(self.chain, known), SHOWN + 1)):
            error = refusal(problems, self.locate)
            only_names = known and not any(lint.problems(self.chain, None))
            raise NotDefinedHere(str(error)) if only_names else error
        return self.chain


def available(folder: Path) -> dict[str, Path]:
    """Return the paths of the chains by name. A project's chain replaces a built-in chain of the same name."""
    paths = [path for directory in (BUILT_IN, folder) for path in sorted(directory.glob("[!.]*"))]
    return {path.stem: path for path in paths if path.suffix.lower() in SUFFIXES}


def find(chain: str | Mapping[str, Any], folder: Path, functions: Mapping[str, PythonChain] | None = None) -> Source:
    """Return a chain that is given by name or as a mapping. A name is never treated as a path."""
    if not isinstance(chain, str):

        def locate(location: Location) -> str:
            return dotted(("chain", *location[:2]))

        require_bounded(chain)
        return Source(validate(Chain, _without_empty_keys(chain), locate), locate)
    if functions and chain in functions:
        return Source(functions[chain].chain, lambda _: f"Chain {chain}")
    chains = available(folder)
    if chain not in chains:
        raise NotDefinedHere(f"Unknown chain {chain!r}. {suggest(chain, [*chains, *(functions or ())])}")
    return read(chains[chain])


def require_bounded(chain: object) -> None:
    """Raise UsageError for an inline chain that is too large."""
    try:
        yaml_loader.require_bounded(chain)
    except yaml_loader.TooLarge as error:
        raise UsageError(f"chain: {error}") from None


def read(path: Path) -> Source:
    """Read a chain file. Raises UsageError if it is not valid YAML or does not match the schema."""
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    if path.suffix == ".py":
        raise UsageError(f"{shown} is Python, and such a chain goes by the name of its function. Give that name.")
    try:
        if path.stat().st_size > limits.CHAIN_FILE:
            raise UsageError(f"{shown} is over the limit of {limits.CHAIN_FILE:,} bytes. Pass long text as an input.")
        root, data = yaml_loader.parse(path.read_bytes())
    except OSError as error:
        advice = "Check its path. A chain in the project's folder goes by its name alone."
        raise UsageError(f"The chain file {shown} cannot be read: {error.strerror}. {advice}") from None
    except yaml.MarkedYAMLError as error:
        line = mark.line + 1 if (mark := error.problem_mark or error.context_mark) else 1
        pasted = explain_paste_error(path.read_text(errors="replace"), line)
        raise UsageError(f"{shown}:{pasted or f'{line}: {_explain(error)}'}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{shown}: {str(error).splitlines()[0]}. Save it as plain UTF-8 text.") from None
    except yaml_loader.TooLarge as error:
        raise UsageError(f"{shown}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"a value does not fit its !!tag ({shorten(str(error), 80)})"
        raise UsageError(f"{shown}: {cause}. Remove the tag, or put the value in quotes.") from None

    def locate(location: Location) -> str:
        return f"{shown}:{_line(root, location)}"

    named = {"name": path.stem, **_without_empty_keys(data)} if isinstance(data, dict) else data
    return Source(validate(Chain, map_strings(named, well_formed), locate), locate)


def _without_empty_keys(data: Any, model: type[BaseModel] = Chain) -> Any:
    """Drop the optional keys that have no value, such as a bare `description:`, so that their defaults apply."""
    if not isinstance(data, Mapping):
        return data
    optional = [name for name, field in model.model_fields.items() if not field.is_required()]
    kept = {key: value for key, value in data.items() if value is not None or key not in optional}
    if isinstance(kept.get("steps"), list):
        kept["steps"] = [_without_empty_keys(step, Step) for step in kept["steps"]]
    if "check" in kept:
        kept["check"] = _without_empty_keys(kept["check"], Check)
    return kept


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or "this is not YAML"
    if isinstance(error, yaml_loader.Mistake):
        return problem
    if "\\t" in problem:
        return "YAML does not allow tabs here. Indent with spaces."
    return f"{problem}. Check the indentation, and put quotes around text that starts with {{{{ or * or holds ': '."


def _line(node: yaml.Node | None, location: Location) -> int:
    """Return the line of the YAML node at a location, or of the nearest node above it that exists."""
    line = node.start_mark.line if node else 0
    for part in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == part]):
            line, node = pairs[-1][0].start_mark.line, pairs[-1][1]
    return int(line) + 1
