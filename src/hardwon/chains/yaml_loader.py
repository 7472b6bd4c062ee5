"""Parses a chain's YAML. Values are kept as they were typed, and a document over the size limits is refused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import yaml

from hardwon import limits
from hardwon.core import validation

_TAG = "tag:yaml.org,2002:"
_DATA = ("output_schema", "args", "inputs", "for_each")
_PROSE = ("prompt", "ask", "system", "description", "check", "role", "title")
_NAMES = ("scope", "id")
_SCHEMA_WORDS = ("type", "format", "required", "$ref")
"""The keys of an output schema whose values are never free text."""
_COMMENT = re.compile(r"[ \t](#[^\r\n]*)")
"""Matches a comment after a single space. After two spaces, a comment is always taken as one."""
_ORDINARY_COMMENT = re.compile(r"# +[^\s\d](?!.*\{\{)(?<!\{).*")
"""Matches `# some words`, but not `#12`, `# 12`, `## Summary` or `# {{ item }}`."""
_COMMENT_LINE = re.compile(r"\s*\n( *)#")

TOO_DEEP = f"it {validation.TOO_DEEP}"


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
    for _ in range(validation.DEEPEST + 1):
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


def _read_as_typed(
    node: yaml.Node | None, under: str = "", parent_key: yaml.Node | None = None, *, in_list: bool = False
) -> None:
    """Reject what YAML would silently drop, and assign types to the scalars of free-form data.

    `under` is the key of the free-form data that contains the node, such as `args`, if there is one. `parent_key` is
    the key of the node or, with `in_list`, of the list that holds it.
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
            _read_as_typed(value, under or (name.value if name.value in _DATA else ""), name)
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _read_as_typed(value, under, parent_key, in_list=True)
    elif isinstance(node, yaml.ScalarNode) and node.style is None and parent_key:
        key = parent_key.value
        if under:
            _type_data(node, under, key)
        if _is_text(under, key, in_list) and (node.tag == _TAG + "str" or not node.value):
            _require_whole(node, None if in_list else parent_key, is_prose=key in _PROSE)


def _is_text(under: str, key: str, in_list: bool) -> bool:
    """Return whether a scalar is free text, and not an expression or a keyword."""
    if under == "output_schema":
        return key not in _SCHEMA_WORDS
    if under == "for_each":
        return in_list or key != "for_each"
    return bool(under) or key in _PROSE or key in _NAMES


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


def _require_whole(node: yaml.ScalarNode, key: yaml.Node | None, *, is_prose: bool) -> None:
    """Raise Mistake if a `#` that may be meant as text cuts an unquoted value short. An item of a list has no `key`."""
    start: Any = node.start_mark
    end: Any = node.end_mark
    comment = _COMMENT.match(end.buffer, end.pointer)
    is_cut = comment is not None and not _is_clearly_comment(comment[1], node.value, is_prose)
    # A comment line that is indented like a continuation of the value looks like part of the text.
    indent = key.start_mark.column + 1 if key else start.column
    if (line := _COMMENT_LINE.match(end.buffer, end.pointer)) and len(line[1]) >= indent and (is_prose or node.value):
        is_cut = True
    if key and is_prose and node.value:  # the text starts below its key, and its first line may be lost
        before = end.buffer[key.end_mark.pointer : start.pointer]
        is_cut = is_cut or bool(re.match(r": #|: *\r?\n\s*#", before))
    if is_cut:
        raise Mistake(
            problem="YAML reads this # as the start of a comment, and drops the rest of the line. "
            "Put quotes around the text, or two spaces before a real comment.",
            problem_mark=end,
        )


def _is_clearly_comment(comment: str, value: str, is_prose: bool) -> bool:
    """Return whether `# some words` follows no text, a finished sentence, or a single word of data."""
    if not _ORDINARY_COMMENT.fullmatch(comment):
        return False
    return not value or value.endswith((".", "?", "!")) or not (is_prose or " " in value)
