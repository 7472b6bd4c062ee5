"""Finds the message templates in Python source, and matches an error's message against them.

A template is the fixed parts of a message, such as ("Card of ", " declined"). An author wrote those parts, so they
are the same for every run. Other strings in a file may be records of people, and are not templates.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from hardwon.util.source import parse_module

Template = tuple[str, ...]
"""The fixed parts of a message. A value goes between each part and the next."""

MessageParameter = tuple[str, int, str]
"""A function that raises one of its parameters as the message: its name, and that parameter's index and name."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_PACKAGE = Path(__file__).parents[1]
_VALUE: Template = ("", "")
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}")
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-#0 +\d.]*[a-zA-Z]")
_MOST_TEMPLATES_PER_EXPRESSION = 20
_DEEPEST = 20
_TRANSLATORS = ("_", "gettext")


def own_files() -> list[Path]:
    """Return hardwon's own source files that build failure messages without raising an exception."""
    activities = sorted((_PACKAGE / "activities").rglob("*.py"))
    return [_PACKAGE / "agent/response.py", _PACKAGE / "workflows/agent.py", *activities]


def templates_in(paths: Collection[Path]) -> list[Template]:
    """Return the templates of the error messages in some files. A file whose source cannot be read has none."""
    helpers = frozenset(parameter for path in paths for parameter in _message_parameters(path))
    return [template for path in paths for template in _templates_in_file(path, helpers)]


def returned_by(path: Path, function: str) -> list[Template]:
    """Return the templates of the sentences that a reviewing tool returns as its reasons."""
    module = _parse(path)
    reader = _TemplateReader(module)
    functions = [node for node in ast.walk(module) if isinstance(node, _Function) and node.name == function]
    reasons = [reason for node in functions for value in _returned(node) for reason in _reasons(value)]
    return [template for reason in reasons for template in reader.read_some(reason) if _is_sentence(template)]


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


def _parse(path: Path) -> ast.Module:
    try:
        return parse_module(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@lru_cache(maxsize=256)
def _templates_in_file(path: Path, helpers: frozenset[MessageParameter]) -> frozenset[Template]:
    module = _parse(path)
    reader, own = _TemplateReader(module), path.is_relative_to(_PACKAGE)
    found: set[Template] = set()
    for node in ast.walk(module):
        for message in _messages(node, own=own):
            found.update(reader.read_some(message))
        for message in _possible_messages(node, helpers):
            found.update(filter(_is_sentence, reader.read_some(message)))
    return frozenset(template for template in found if any(map(str.isalpha, "".join(template))))


@lru_cache(maxsize=256)
def _message_parameters(path: Path) -> frozenset[MessageParameter]:
    """Find a file's helpers such as `require(condition, message)`, which raise a message that they are given."""
    found = set()
    for function in ast.walk(_parse(path)):
        if isinstance(function, _Function):
            messages = [message for node in ast.walk(function) for message in _messages(node, own=False)]
            raised = {message.id for message in messages if isinstance(message, ast.Name)}
            names = [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]
            names = [name for name in names if name not in ("self", "cls")]
            found |= {(function.name, index, name) for index, name in enumerate(names) if name in raised}
    return frozenset(found)


def _is_sentence(template: Template) -> bool:
    """Return whether a template has three words or more. A shorter one may be a name, or match by chance."""
    return len(" ".join(template).split()) > 2


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _returned(function: _Function) -> list[ast.expr]:
    return [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]


def _reasons(value: ast.expr) -> list[ast.expr]:
    """Return the reasons in a reviewer's result, which is a text, a list, or a dict with the key "reasons"."""
    match value:
        case ast.IfExp():
            inner = [value.body, value.orelse]
        case ast.BoolOp():
            inner = value.values
        case ast.List():
            inner = value.elts
        case ast.Dict():
            pairs = zip(value.keys, value.values, strict=True)
            inner = [item for key, item in pairs if isinstance(key, ast.Constant) and key.value == "reasons"]
        case _:
            return [value]
    return [reason for item in inner for reason in _reasons(item)]


def _built_and_raised(function: _Function) -> Iterator[ast.expr]:
    """Yield the arguments of the exceptions that a function assigns to a variable and then raises."""
    nodes = list(ast.walk(function))
    raised = {node.exc.id for node in nodes if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Name)}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if name in raised:
                yield from _arguments(call)


def _possible_messages(node: ast.AST, helpers: Collection[MessageParameter]) -> Iterator[ast.expr]:
    """Yield the expressions that count as messages only if they are sentences: f-strings, and helpers' arguments."""
    match node:
        case ast.JoinedStr():
            yield node
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)):
            for function, index, name in helpers:
                if function == called:
                    yield from node.args[index : index + 1]
                    yield from (keyword.value for keyword in node.keywords if keyword.arg == name)


def _messages(node: ast.AST, *, own: bool) -> list[ast.expr]:
    """Return the expressions in a syntax node that may be error messages. `own` says that the file is hardwon's."""
    match node:
        case ast.Raise(exc=ast.Call() as call):
            return _arguments(call)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return list(_built_and_raised(node))
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr="__init__")):
            return node.args
        case ast.Assert(msg=ast.expr() as message):
            return [message]
        case ast.Call() if own:  # hardwon's source holds no user data, so any argument may be a template
            return _arguments(node)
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

    def read_some(self, node: ast.expr) -> Iterator[Template]:
        """Yield a bounded number of an expression's templates."""
        return islice(self.read(node), _MOST_TEMPLATES_PER_EXPRESSION)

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
            case ast.Call(func=ast.Name(id=name), args=[text]) if name in _TRANSLATORS:
                yield from self.read(text, lookups_left)
            case _:
                # A constant may have been changed while the program ran, and then only the second template matches.
                yield from dict.fromkeys([self._joined(node, constants=True), self._joined(node, constants=False)])

    def _split(self, node: ast.expr, field: re.Pattern[str], lookups_left: int) -> Iterator[Template]:
        return (tuple(field.split(text[0])) for text in self.read(node, lookups_left) if len(text) == 1)

    def _joined(self, node: ast.expr, depth: int = 0, *, constants: bool) -> Template:
        """Return the template of a string, an f-string or a concatenation.

        A variable in it counts as a value. With `constants`, the file's constants are written out instead.
        """
        if constants and depth and (constant := self._constant_text(node)) is not None:
            return (constant,)
        match node:
            case ast.Constant(value=str(text)):
                return (text,)
            case ast.JoinedStr():
                parts = node.values
            case ast.BinOp(op=ast.Add()) if depth < _DEEPEST:
                parts = [node.left, node.right]
            case _:
                return _VALUE
        template: Template = ("",)
        for part in parts:
            first, *others = self._joined(part, depth + 1, constants=constants)
            template = (*template[:-1], template[-1] + first, *others)
        return template

    def _constant_text(self, node: ast.expr) -> str | None:
        """Return the text of a message's part if it is a formatted constant, and otherwise None."""
        try:
            if not isinstance(node, ast.FormattedValue):
                return str(self._constant(node))
            value = self._constant(node.value)
            if node.conversion == ord("r"):
                value = repr(value)
            (spec,) = self._joined(node.format_spec, constants=False) if node.format_spec else ("",)
            return format(value, spec)
        except (ValueError, TypeError):
            return None

    def _constant(self, node: ast.expr) -> Any:
        """Return the value of a constant, or of `", ".join(CONSTANT)`. Raise ValueError for anything else.

        A constant has an upper-case name and is assigned once, to a literal. A lookup such as `OWNERS[id]` is no
        constant, because the run chose which item it is.
        """
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name.isupper() and len(self._assigned[name]) == 1:
                value = ast.literal_eval(self._assigned[name][0])
                if not isinstance(value, dict):  # a dict may be a table of records
                    return value
            case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(separator)), attr="join"), args=[items]):
                return separator.join(self._constant(items))
            case ast.Call(func=ast.Name(id="sorted"), args=[items], keywords=[]):
                return sorted(self._constant(items))
        raise ValueError("not a constant")
