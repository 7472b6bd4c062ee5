"""Reading chains, and saying at which line one is wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hardwon.core import checking, limits
from hardwon.core.chain import Chain
from hardwon.core.errors import UsageError, suggest
from hardwon.core.text import map_strings, well_formed
from hardwon.core.validation import Locate, Location, dotted, pasting_fault, refusal, validate

BUILT_IN = Path(__file__).parent
SUFFIXES = (".yaml", ".yml")

_TAG = "tag:yaml.org,2002:"
_DATA = ("output_schema", "args", "inputs", "for_each")
_MOST_NODES = 100_000
"""Aliases can make a small file expand without end."""


@dataclass(frozen=True)
class Source:
    """A chain whose shape is right, and where each part of it was written."""

    chain: Chain
    locate: Locate

    def checked(self, known: checking.Known | None) -> Chain:
        if problems := list(checking.problems(self.chain, known)):
            raise refusal(problems, self.locate)
        return self.chain


def available(folder: Path) -> dict[str, Path]:
    """Return the chains by name. A project's chain hides a built-in one."""
    paths = [path for place in (BUILT_IN, folder) for path in sorted(place.glob("[!.]*"))]
    return {path.stem: path for path in paths if path.suffix.lower() in SUFFIXES}


def find(chain: str | Mapping[str, Any], folder: Path) -> Source:
    """Return a chain given by name, or inline. A name is never taken as a path."""
    if not isinstance(chain, str):

        def locate(location: Location) -> str:
            return dotted(("chain", *location[:2]))

        return Source(validate(Chain, chain, locate), locate)
    chains = available(folder)
    if chain not in chains:
        raise UsageError(f"Unknown chain {chain!r}. {suggest(chain, chains)}")
    return read(chains[chain])


def read(path: Path) -> Source:
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    try:
        if path.stat().st_size > limits.CHAIN_FILE:
            raise UsageError(f"{shown} is over the limit of {limits.CHAIN_FILE:,} bytes. Pass long text as an input.")
        root, data = _parse(path.read_bytes())
    except OSError as error:
        advice = "Check its path. A chain in the project's folder goes by its name alone."
        raise UsageError(f"The chain file {shown} cannot be read: {error.strerror}. {advice}") from None
    except yaml.MarkedYAMLError as error:
        line = mark.line + 1 if (mark := error.problem_mark or error.context_mark) else 1
        pasted = pasting_fault(path.read_text(errors="replace"), line)
        raise UsageError(f"{shown}:{pasted or f'{line}: {_explain(error)}'}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{shown}: {str(error).splitlines()[0]}. Save it as plain UTF-8 text.") from None
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{shown}: {error}. Simplify the file, and put odd values in quotes.") from None

    def locate(location: Location) -> str:
        return f"{shown}:{_line(root, location)}"

    named = {"name": path.stem, **data} if isinstance(data, dict) else data
    return Source(validate(Chain, map_strings(named, well_formed), locate), locate)


class _Loader(yaml.SafeLoader):
    """Leaves `no`, `1.10`, `010` and dates as the text that was typed. The schema decides what is a number."""

    yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _parse(data: bytes) -> tuple[yaml.Node | None, Any]:
    loader = _Loader(data)
    root = loader.get_single_node()
    pending, seen = [root], 0
    while pending:
        node, seen = pending.pop(), seen + 1
        if seen > _MOST_NODES:
            raise ValueError("its aliases expand too far")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            keys: set[str] = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value in keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                keys.add(str(key.value))
                pending.append(value)
    _type_data(root)
    return root, root and loader.construct_document(root)


def _type_data(node: yaml.Node | None, under: str = "", key: str = "") -> None:
    """Under these keys no schema of ours decides, so `5` and `true` are read as JSON reads them."""
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            name.tag = _TAG + "str" if under and name.tag == _TAG + "null" else name.tag
            _type_data(value, under or (name.value if name.value in _DATA else ""), str(name.value))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _type_data(value, under, key)
    elif isinstance(node, yaml.ScalarNode) and under and node.style is None:
        if node.value.lower() in ("true", "false"):
            node.tag = _TAG + "bool"
        elif re.fullmatch(r"0|-?[1-9]\d{0,17}", node.value):
            node.tag = _TAG + "int"
        elif re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", node.value):
            exact = under == "output_schema" or str(float(node.value)) == node.value  # 1.10 may be a version
            node.tag = _TAG + ("float" if exact else "str")
        elif node.value == "null" and (under, key) == ("output_schema", "type"):
            node.tag = _TAG + "str"


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or "this is not YAML"
    if "twice" in problem:
        return f"{problem}. Remove one."
    if "\\t" in problem:
        return "YAML does not allow tabs here. Indent with spaces."
    return f"{problem}. Check the indentation, and put quotes around text that starts with {{{{ or * or holds ': '."


def _line(node: yaml.Node | None, location: Location) -> int:
    line = node.start_mark.line if node else 0
    for part in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == part]):
            line, node = pairs[-1][0].start_mark.line, pairs[-1][1]
    return int(line) + 1
