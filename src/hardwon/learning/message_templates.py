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
"""The fixed parts of a message. A value goes between each part and the next."""

_PACKAGE = Path(__file__).parents[1]
_VALUE: Template = ("", "")
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}")
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-#0 +\d.]*[a-zA-Z]")
_MOST_TEMPLATES_PER_EXPRESSION = 20
_DEEPEST = 20


def own_files() -> list[Path]:
    """Return hardwon's own source files that build failure messages without raising an exception."""
    activities = sorted((_PACKAGE / "activities").rglob("*.py"))
    return [_PACKAGE / "agent/response.py", _PACKAGE / "workflows/agent.py", *activities]


@lru_cache(maxsize=256)
def templates_in(path: Path) -> frozenset[Template]:
    """Return the templates of a file's `raise` and `assert` messages and of its f-strings.

    A file whose source cannot be read has none.
    """
    try:
        module = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return frozenset()
    reader = _TemplateReader(module)
    found: set[Template] = set()
    for node in ast.walk(module):
        for message in _messages(node, own=path.is_relative_to(_PACKAGE)):
            found.update(islice(reader.read(message), _MOST_TEMPLATES_PER_EXPRESSION))
        if isinstance(node, ast.JoinedStr):  # an f-string of one or two words would match many messages by chance
            found.update(template for template in reader.read(node) if len(" ".join(template).split()) > 2)
    return frozenset(template for template in found if any(map(str.isalpha, "".join(template))))


def values_in(message: str, template: Template) -> list[str] | None:
    """Return the values between a template's parts in a message, or None if the message does not match."""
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
    """Return the expressions in a syntax node that may be error messages. `own` says that the file is hardwon's."""
    match node:
        case ast.Raise(exc=ast.Call() as call):
            return [*call.args, *(keyword.value for keyword in call.keywords)]
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr="__init__")):
            return node.args
        case ast.Assert(msg=ast.expr() as message):
            return [message]
        case ast.Call() if own:  # hardwon's source holds no user data, so any argument may be a template
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


class _TemplateReader:
    """Finds the message templates that an expression can evaluate to."""

    def __init__(self, module: ast.Module) -> None:
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        for node in ast.walk(module):
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ):
                    self._assigned[name].append(value)

    def read(self, node: ast.expr, lookups_left: int = 2) -> Iterator[Template]:
        """Yield an expression's templates, following at most `lookups_left` variables to their assignments."""
        match node:
            case ast.Name(id=name) if lookups_left:
                for value in self._assigned[name][:_MOST_TEMPLATES_PER_EXPRESSION]:
                    yield from self.read(value, lookups_left - 1)
            case ast.IfExp():
                yield from self.read(node.body, lookups_left)
                yield from self.read(node.orelse, lookups_left)
            case ast.BinOp(op=ast.Mod()):
                yield from self._split(node.left, _PERCENT_FIELD, lookups_left)
            case ast.Call(func=ast.Attribute(value=text, attr="format")):
                yield from self._split(text, _FORMAT_FIELD, lookups_left)
            case _:
                yield self._joined(node)

    def _split(self, node: ast.expr, field: re.Pattern[str], lookups_left: int) -> Iterator[Template]:
        return (tuple(field.split(text[0])) for text in self.read(node, lookups_left) if len(text) == 1)

    def _joined(self, node: ast.expr, depth: int = 0) -> Template:
        """Return the template of a string, an f-string or a concatenation.

        A variable in it counts as a value, unless the variable is a numeric constant such as a limit.
        """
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
