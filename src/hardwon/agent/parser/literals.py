"""Reads the values that models write: JSON, and its Python and JavaScript look-alikes."""

from __future__ import annotations

import json
import re

STRING = r"""(?s:"{3}(?:[^"\\]|\\.|"(?!""))*+"{3}|"(?!"")(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_STRING = re.compile(STRING)
# The last choice takes everything after an unclosed quote, so that no later quote is tried.
_TOKEN = re.compile(
    rf"""(?P<string>{STRING})|(?P<word>\b[^\W\d]\w*+)(?P<key>\s*+[:=])?|,(?=\s*+[\]}}])|(?P<rest>["'](?s:.*))"""
)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})++|\\[nrt"'\\/]""")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\[^\\]")
_KEYWORD = re.compile(r"\s*+[^\W\d]\w*+\s*+[:=]")
_OPENING_QUOTE = re.compile(r"""[(\[{,:=]\**+\s*+(?=["'])""")
_FENCED = re.compile(r"(`{3,}+)(?:[\w+-]*+[^\S\n]*+\n)?")


def load(source: str) -> object:
    """Parse `source` as JSON or as a Python or JavaScript literal. Return None if it is neither."""
    value = _load_json(source)
    return _load_json(_TOKEN.sub(_as_json, source)) if value is None else value


def dump(value: object) -> str:
    """Return a decoded value as an action's input: a string as it is, anything else as JSON."""
    if value is None:
        return ""
    try:
        return _encodable(value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    except RecursionError:
        return ""


def call_input(arguments: str) -> str:
    """Return the input that stands between a call's brackets. Keyword arguments become a JSON object."""
    if _KEYWORD.match(arguments) and isinstance(keywords := load("{" + arguments + "}"), dict):
        return dump(keywords)
    return unwrap(arguments)


def unwrap(value: str) -> str:
    """Remove a code fence, backticks or quotes that enclose the whole of a value."""
    value = value.strip()
    if (fence := _FENCED.match(value)) and value.find(fence[1], fence.end()) == len(value) - len(fence[1]):
        return value[fence.end() : -len(fence[1])].strip()
    for opening, closing in (("``", "``"), ("`", "`"), ("“", "”"), ("‘", "’"), ("「", "」")):
        inside = value[len(opening) : -len(closing)]
        if inside and value == opening + inside + closing and closing not in inside:
            value = inside.strip()
            break
    return _unquote(value).strip() if _STRING.fullmatch(value) else value


def ends_in_string(text: str) -> bool:
    """Tell whether `text` ends inside a string literal. Only a quote where a value may begin opens one."""
    position = 0
    while opening := _OPENING_QUOTE.search(text, position):
        if (string := _STRING.match(text, opening.end())) is None:
            return True
        position = string.end()
    return False


def ends_in_code_block(text: str) -> bool:
    """Tell whether `text` ends inside a fenced code block."""
    return text.count("```") % 2 == 1


def _load_json(source: str) -> object:
    try:
        return json.loads(source, strict=False)
    except (ValueError, RecursionError):
        return None


def _as_json(token: re.Match[str]) -> str:
    if token["string"]:
        return json.dumps(_unquote(token[0]))
    if token["key"]:
        return f'"{token["word"]}":'
    if token["word"]:
        return _CONSTANTS.get(token[0], token[0])
    return token["rest"] or ""


def _unquote(literal: str) -> str:
    """Decode a string literal. Backslashes that were not meant as escapes, as in a pattern, are kept."""
    inside = literal[3:-3] if literal.startswith('"""') else literal[1:-1]
    if _WINDOWS_PATH.match(inside):
        return inside
    return _encodable(_ESCAPE.sub(lambda m: "'" if m[0] == r"\'" else json.loads(f'"{m[0]}"'), inside))


def _encodable(text: str) -> str:
    """Replace lone surrogates, which an escape sequence can produce and UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
