"""Parses a chain's YAML. Values are kept as they were typed, and a document over the size limits is refused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import yaml

from hardwon import limits

_TAG = "tag:yaml.org,2002:"
_DATA = ("output_schema", "args", "inputs", "for_each")
_TEXT = ("prompt", "system", "description", "check", "role", "when", "scope", "id", "title", "pattern")
_CUT_TEXT = re.compile(r"[ \t](#[^\s#]|#[^\r\n]*\{\{)")
"""Matches a comment whose `#` was probably meant as text, as in `ticket #12` or `order # {{ item }}`."""

TOO_DEEP = f"it nests over the limit of {limits.CHAIN_NESTING} levels. Flatten it."


class TooLarge(Exception):
    """A chain is over a size limit. The message names the limit and says what to do."""


class Mistake(yaml.MarkedYAMLError):
    """The YAML is valid, but does not mean what it seems to. `problem` also says how to fix it."""


class _Loader(yaml.SafeLoader):
    """A loader that keeps `no`, `1.10`, `010` and dates as text. The chain's schema decides what is a number."""

    yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


# PyYAML's own constructor reads `!!int 1:1:1…` in base 60, in time that grows with the square of its length.
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value, 0))


def parse(data: bytes) -> tuple[yaml.Node | None, Any]:
    """Return the document's nodes, which know their lines, and its data."""
    loader = _Loader(data)
    try:
        root = loader.get_single_node()
    except RecursionError:
        raise TooLarge(TOO_DEEP) from None
    require_bounded(root)
    _read_as_typed(root)
    return root, root and loader.construct_document(root)


def require_bounded(root: object) -> None:
    """Raise TooLarge if YAML nodes or plain data would be over a limit with every alias expanded."""
    level, values, characters = [root], 1, 0
    for _ in range(limits.CHAIN_NESTING):
        below: list[object] = []
        for value in level:
            content = value.value if isinstance(value, yaml.Node) else value
            characters += len(content) if isinstance(content, str) else 0
            values += len(children := _children(value))
            if values > limits.CHAIN_VALUES or characters > limits.CHAIN_TEXT:
                cause = "its aliases expand too far, or it" if isinstance(root, yaml.Node) else "it"
                raise TooLarge(
                    f"{cause} is over the limit of {limits.CHAIN_VALUES:,} keys and values, or of "
                    f"{limits.CHAIN_TEXT:,} characters. Pass large data as an input."
                )
            below += children
        if not (level := below):
            return
    raise TooLarge(TOO_DEEP)


def _children(value: object) -> Sequence[object]:
    if isinstance(value, yaml.MappingNode):
        return [node for pair in value.value for node in pair]
    if isinstance(value, dict):
        return [*value, *value.values()]
    content = value.value if isinstance(value, yaml.SequenceNode) else value
    return content if isinstance(content, list | tuple) else ()


def _read_as_typed(node: yaml.Node | None, under: str = "", key: str = "") -> None:
    """Reject what YAML would silently drop, and assign types to the scalars of free-form data.

    `under` is the key of the free-form data that contains the node, such as `args`, if there is one. `key` is the
    node's own key.
    """
    if isinstance(node, yaml.MappingNode):
        keys: set[str] = set()
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                continue  # such a key is refused when the data is built
            if name.value in keys:
                raise Mistake(problem=f"{name.value!r} is given twice. Remove one.", problem_mark=name.start_mark)
            keys.add(name.value)
            name.tag = _TAG + "str" if under and name.tag == _TAG + "null" else name.tag
            _read_as_typed(value, under or (name.value if name.value in _DATA else ""), name.value)
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _read_as_typed(value, under, key)
    elif isinstance(node, yaml.ScalarNode) and node.style is None:
        if under:
            _type_data(node, under, key)
        is_text = key in _TEXT or under in ("args", "inputs", "for_each")
        if is_text and (node.tag == _TAG + "str" or not node.value):
            _require_whole(node)


def _type_data(node: yaml.ScalarNode, under: str, key: str) -> None:
    """Assign a type to a scalar in free-form data. No schema applies there, so `5` and `true` are read as in JSON."""
    if node.value.lower() in ("true", "false"):
        node.tag = _TAG + "bool"
    elif re.fullmatch(r"0|-?[1-9]\d{0,17}", node.value):
        node.tag = _TAG + "int"
    elif re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", node.value):
        exact = under == "output_schema" or str(float(node.value)) == node.value  # 1.10 may be a version
        node.tag = _TAG + ("float" if exact else "str")
    elif node.value == "null" and (under, key) == ("output_schema", "type"):
        node.tag = _TAG + "str"


def _require_whole(node: yaml.ScalarNode) -> None:
    """Raise Mistake if a `#` that was probably meant as text cuts an unquoted value short."""
    end: Any = node.end_mark
    if _CUT_TEXT.match(end.buffer, end.pointer):
        raise Mistake(
            problem="YAML reads this # as the start of a comment, and drops the rest of the line. "
            "Put quotes around the text, or two spaces before a real comment.",
            problem_mark=end,
        )
