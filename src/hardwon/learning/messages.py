"""Finding the message templates in Python source, and matching an error's message against them.

A template is the fixed parts of a message, such as ("Card of ", " declined"). An author wrote those parts, so they
are the same for every run. Other strings in a file may be records of people, and are not templates.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

Template = tuple[str, ...]
"""The fixed parts of a message. A value stands between each two."""

_PACKAGE = Path(__file__).parents[1]
_VALUE: Template = ("", "")
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}")
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-#0 +\d.]*[a-zA-Z]")
_MOST_READINGS = 20
_DEEPEST = 20


def own_files() -> list[Path]:
    """Return the files of hardwon that word a failure without raising it."""
    activities = sorted((_PACKAGE / "activities").rglob("*.py"))
    return [_PACKAGE / "agent/response.py", _PACKAGE / "workflows/agent.py", *activities]


@lru_cache(maxsize=256)
def templates_in(path: Path) -> frozenset[Template]:
    """Return what a file raises or asserts, and its f-strings. A file without readable source has none."""
    try:
        module = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return frozenset()
    reader = _Reader(module)
    found: set[Template] = set()
    for node in ast.walk(module):
        for message in _messages(node, own=path.is_relative_to(_PACKAGE)):
            found.update(islice(reader.read(message), _MOST_READINGS))
        if isinstance(node, ast.JoinedStr):  # one with a single word would fit many messages by chance
            found.update(template for template in reader.read(node) if len(" ".join(template).split()) > 2)
    return frozenset(template for template in found if any(map(str.isalpha, "".join(template))))


def values_in(message: str, template: Template) -> list[str] | None:
    """Return what stands between a template's parts, or None if the message does not fit it."""
    if len(template) == 1:
        return [] if message == template[0] else None
    first, *middle, last = template
    if not message.startswith(first) or not message[len(first) :].endswith(last):
        return None
    rest, values = message[len(first) : len(message) - len(last)], []
    for part in middle:
        if (at := rest.find(part)) < 0:
            return None
        values.append(rest[:at])
        rest = rest[at + len(part) :]
    return [*values, rest]


def _messages(node: ast.AST, *, own: bool) -> list[ast.expr]:
    match node:
        case ast.Raise(exc=ast.Call() as call):
            return [*call.args, *(keyword.value for keyword in call.keywords)]
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr="__init__")):
            return node.args
        case ast.Assert(msg=ast.expr() as message):
            return [message]
        case ast.Call() if own:  # hardwon's source holds no one's data
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


class _Reader:
    """Works out which templates an expression can stand for."""

    def __init__(self, module: ast.Module) -> None:
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        for node in ast.walk(module):
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ):
                    self._assigned[name].append(value)

    def read(self, node: ast.expr, names: int = 2) -> Iterator[Template]:
        """`names` is how many more variables may be followed to their assignments."""
        match node:
            case ast.Name(id=name) if names:
                for value in self._assigned[name][:_MOST_READINGS]:
                    yield from self.read(value, names - 1)
            case ast.IfExp():
                yield from self.read(node.body, names)
                yield from self.read(node.orelse, names)
            case ast.BinOp(op=ast.Mod()):
                yield from self._split(node.left, _PERCENT_FIELD, names)
            case ast.Call(func=ast.Attribute(value=text, attr="format")):
                yield from self._split(text, _FORMAT_FIELD, names)
            case _:
                yield self._joined(node)

    def _split(self, node: ast.expr, field: re.Pattern[str], names: int) -> Iterator[Template]:
        return (tuple(field.split(text[0])) for text in self.read(node, names) if len(text) == 1)

    def _joined(self, node: ast.expr, depth: int = 0) -> Template:
        """Inside a message a variable is a value, unless it is a constant number such as a limit."""
        match node:
            case ast.Constant(value=str(text)):
                return (text,)
            case ast.FormattedValue(value=ast.Name(id=name), format_spec=None) if name.isupper():
                match self._assigned[name]:
                    case [ast.Constant(value=int(number) | float(number))]:
                        return (str(number),)
                return _VALUE
            case ast.JoinedStr():
                parts = node.values
            case ast.BinOp(op=ast.Add()) if depth < _DEEPEST:
                parts = [node.left, node.right]
            case _:
                return _VALUE
        template: Template = ("",)
        for part in parts:
            first, *others = self._joined(part, depth + 1)
            template = (*template[:-1], template[-1] + first, *others)
        return template
